import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import optuna
import pytest
import torch
import yaml
from filelock import FileLock
from gymnasium.envs.classic_control import CartPoleEnv
from moviepy import VideoFileClip
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import load_results
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.summary.writer import event_file_writer

from sb3_mrlsq import MRLSDQN
from sb3_mrlsq.cli import main
from sb3_mrlsq.integrations.zoo.algorithms import ALGORITHMS

SMALL = {"policy": "MlpPolicy", "n_timesteps": 400, "learning_starts": 50, "train_freq": 8, "gradient_steps": 1}
SMALL |= {"policy_kwargs": {"net_arch": [16]}, "batch_size": 8, "buffer_size": 1000}
RUN = Path("logs/mrls_dqn/CartPole-v1_1")
TRAIN = "train -conf small.yml --seed 0 --eval-freq 100 --eval-episodes 2 --verbose 0"


class Accident(BaseCallback):
    """Does what the variable ACCIDENT says, such as "SIGTERM 120", at that step. A "checkpoint" is followed by a crash."""

    def _on_step(self):
        name, step = os.environ.get("ACCIDENT", "none 0").split()
        if self.num_timesteps == int(step):
            if name == "crash":
                raise RuntimeError("power cut")
            if name == "checkpoint":
                os.environ["ACCIDENT"] = f"crash {int(step) + 150}"
                self.locals["callback"].callbacks[-1].save()
            elif name == "Ctrl-C":
                os.killpg(0, signal.SIGINT)
            else:
                signal.raise_signal(signal.Signals[name])
        return True


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    write_config()


def write_config(**settings):
    Path("small.yml").write_text(yaml.dump({"default": SMALL | {"callback": "test_zoo.Accident"} | settings}))


def run(command):
    main(command.split())


def fails(command):
    with pytest.raises(SystemExit) as stop:
        run(command)
    return stop.value.code


def python(arguments, **kwargs):
    return subprocess.run([sys.executable, *arguments.split()], capture_output=True, text=True, timeout=300, **kwargs)


def settings(name, folder=RUN):
    return yaml.unsafe_load(next(folder.glob(f"*/{name}")).read_text())


def assert_same_runs(folder, reference):
    models = [MRLSDQN.load(path / f"{path.name[:-2]}.zip") for path in (folder, reference)]
    torch.testing.assert_close(*(model.policy.state_dict() for model in models), rtol=0, atol=0)
    episodes = [load_results(str(path)).sort_values(["r", "l"])[["r", "l"]].values.tolist() for path in (folder, reference)]
    assert episodes[0] == episodes[1] != []
    for file in folder.glob("*monitor.csv"):
        assert (np.diff(np.loadtxt(file, delimiter=",", skiprows=2, ndmin=2)[:, 2]) > 0).all()
    np.testing.assert_equal(*(dict(np.load(path / "evaluations.npz")) for path in (folder, reference)))
    assert not list(folder.glob("checkpoint*"))


def test_help_imports_nothing_heavy():
    result = python("-X importtime -m sb3_mrlsq --help")
    assert "push-to-hub" in result.stdout
    assert "argparse" in result.stderr
    assert "numpy" not in result.stderr


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_run_has_the_zoos_layout_and_plays(algo, capsys):
    run(f"{TRAIN} --algo {algo} -n 3e2 -P --save-freq 200 --save-replay-buffer -params gamma:9/10 loss:mse normalize:true")
    folder = Path("logs", algo, "CartPole-v1_1")
    assert {path.relative_to(folder).as_posix() for path in folder.rglob("*.*")} - {".lock"} == {
        *("CartPole-v1.zip", "best_model.zip", "rl_model_200_steps.zip", "replay_buffer.pkl", "0.monitor.csv"),
        *(f"CartPole-v1/{name}" for name in ("args.yml", "config.yml", "command.txt", "vecnormalize.pkl")),
        "evaluations.npz",
    }
    assert settings("config.yml", folder)["n_timesteps"] == 300
    assert np.load(folder / "evaluations.npz")["timesteps"].tolist() == [100, 200, 300]
    assert ALGORITHMS[algo].load(folder / "CartPole-v1.zip", allow_pickle=False).gamma == 0.9
    for choice in ("", "--load-best", "--load-last-checkpoint"):
        run(f"enjoy --algo {algo} --no-render -n 501 {choice}")
        assert "Mean reward" in capsys.readouterr().out


def test_a_linear_schedule_needs_no_pickle():
    run(f"{TRAIN} -n 60 -params learning_rate:lin_1e-3")
    assert MRLSDQN.load(RUN / "CartPole-v1.zip", allow_pickle=False).lr_schedule(0.25) == pytest.approx(0.00025)


def test_a_pretrained_agent_goes_on_from_its_step_and_buffer():
    run(f"{TRAIN} -n 200 --save-replay-buffer")
    run(f"{TRAIN} -n 200 --save-replay-buffer -i {RUN}/CartPole-v1.zip")
    second = RUN.with_name("CartPole-v1_2")
    model = MRLSDQN.load(second / "CartPole-v1.zip")
    model.load_replay_buffer(second / "replay_buffer.pkl")
    assert model.num_timesteps == model.replay_buffer.size() == 400
    assert np.load(second / "evaluations.npz")["timesteps"].tolist() == [300, 400]


def test_env_kwargs_in_a_file_reach_evaluation():
    write_config(env_kwargs={"sutton_barto_reward": True})
    run(f"{TRAIN} -n 100")
    assert np.load(RUN / "evaluations.npz")["results"].tolist() == [[-1, -1]]
    assert settings("args.yml")["env_kwargs"] == {"sutton_barto_reward": True}


def test_an_environment_without_an_entry_gets_the_policy_that_suits_it(capsys, monkeypatch):
    def make():
        env = gym.make("CartPole-v1")
        return gym.wrappers.TransformObservation(env, lambda x: {"x": x}, gym.spaces.Dict(x=env.observation_space))

    monkeypatch.setitem(gym.registry, "Keyed-v0", gym.envs.registration.EnvSpec("Keyed-v0", make))
    run("train --env Keyed-v0 -n 20")
    assert "no entry for Keyed-v0: training on the defaults" in capsys.readouterr().out
    assert settings("config.yml", Path("logs/mrls_dqn/Keyed-v0_1"))["policy"] == "MultiInputPolicy"


def test_an_environment_that_cannot_render_still_plays(capsys, monkeypatch):
    class Unseen(CartPoleEnv):
        metadata = gym.Env.metadata

        def __init__(self):
            super().__init__()

    monkeypatch.setitem(gym.registry, "Unseen-v0", gym.envs.registration.EnvSpec("Unseen-v0", Unseen, max_episode_steps=3))
    run("train --env Unseen-v0 -n 5")
    run("enjoy --env Unseen-v0 -n 3")
    assert "Mean reward: 3.00" in capsys.readouterr().out
    assert "a video needs 'rgb_array'" in fails("record-video --env Unseen-v0")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --env Cartpole-v1", "Did you mean 'CartPole-v1'?"),
        ("train -params gama:0.9", "Did you mean 'gamma'?"),
        ("train -params buffer_size:10,000", "buffer_size must be a number"),
        ("train -params rls_forgetting:2", "rls_forgetting"),
        ("train --env-kwargs gravty:1", "gravty"),
        ("train --env Pendulum-v1", "Discrete"),
        ("train --resume nowhere", "nowhere is not a run's folder"),
        ("train --algo dqn --resume", "--resume works with mrls_dqn"),
        ("enjoy", "no run of CartPole-v1 in logs"),
    ],
)
def test_mistakes_get_one_line_and_leave_no_run(arguments, message):
    assert message in fails(arguments)
    assert not list(Path("logs").glob("*/*"))


def logged_steps(folder):
    events = EventAccumulator(f"{folder}/CartPole-v1/MRLSDQN_1").Reload()
    return [(event.step, event.value) for event in events.Scalars("rollout/ep_rew_mean")]


@pytest.mark.parametrize("accident", ["SIGTERM 200", "SIGINT 130", "checkpoint 130", "crash 130"])
def test_a_resumed_run_equals_an_unbroken_one(accident, monkeypatch):
    command = f"{TRAIN} --log-interval 1 -params normalize:True n_envs:2"
    run(f"{command} -f reference -tb reference_tb")
    monkeypatch.setenv("ACCIDENT", accident)
    with pytest.raises((SystemExit, RuntimeError), match=r"143|130|power cut"):
        run(f"{command} -tb tb --resume")
    assert (RUN / "checkpoint.zip").exists() == (accident != "crash 130")
    if "SIG" not in accident:
        assert "is unfinished" in fails("enjoy")
    monkeypatch.delenv("ACCIDENT")
    Path("small.yml").unlink()
    # TensorBoard orders its files by name: the second, and then a count in which 10 comes before 9.
    time.sleep(1)
    monkeypatch.setattr(event_file_writer, "_global_uid", event_file_writer.AtomicCounter(9))
    run(f"{command} -tb tb --resume")
    assert_same_runs(RUN, Path("reference", *RUN.parts[1:]))
    assert list(RUN.parent.iterdir()) == [RUN]
    if accident != "crash 130":
        assert logged_steps("tb") == logged_steps("reference_tb")


def test_ctrl_c_during_an_evaluation_with_subprocess_environments():
    command = f"{TRAIN} -params n_envs:2"
    run(f"{command} -f reference")
    stopped = python(
        f"-m sb3_mrlsq {command} --vec-env subproc", env=os.environ | {"ACCIDENT": "Ctrl-C 200"}, start_new_session=True
    )
    assert stopped.returncode == 130, stopped.stderr
    assert np.load(RUN / "evaluations.npz")["timesteps"].tolist() == [100]
    main(stopped.stdout.splitlines()[-1].split()[1:])
    assert_same_runs(RUN, Path("reference", *RUN.parts[1:]))


def test_resume_chooses_by_arguments_and_keeps_them(monkeypatch, capsys):
    monkeypatch.setenv("ACCIDENT", "SIGTERM 60")
    for seed in (1, 2):
        assert fails(f"{TRAIN} -n 120 --seed {seed}") == 143
    monkeypatch.delenv("ACCIDENT")
    assert "n_timesteps=120, not 500" in fails(f"train --resume {RUN} -n 500")
    with FileLock(RUN / ".lock"):
        assert "Another process is training" in fails(f"train --resume {RUN}")
    run("train --resume -conf small.yml -n 120 --seed 1")
    assert [path.parent.name for path in RUN.parent.glob("*/checkpoint.zip")] == ["CartPole-v1_2"]
    assert fails("train --resume -conf small.yml -n 120 --seed 1") == 0
    assert "has finished" in capsys.readouterr().out


@pytest.mark.parametrize("extra", ["-params head:adam", "--env-kwargs max_episode_steps:9", "-n 48"])
def test_resume_does_not_take_another_arm_s_run_for_the_default_s(extra):
    write_config(n_timesteps=40, env_kwargs={"max_episode_steps": 5})
    commands = [f"{TRAIN} --resume {extra}", f"{TRAIN} --resume"]
    for command in commands:
        run(command)
    assert len(list(RUN.parent.glob("*/CartPole-v1.zip"))) == 2
    assert [fails(command) for command in commands] == [0, 0]


def test_atari_resumes_plays_and_records(monkeypatch, capsys):
    game = "--env ALE/Breakout-v5"
    command = (
        f"train {game} -n 200 --seed 0 --eval-freq 80 --eval-episodes 1 --env-kwargs max_num_frames_per_episode:240 "
        "-params buffer_size:500 learning_starts:60 batch_size:4 train_freq:16 n_envs:1 callback:test_zoo.Accident"
    )
    run(f"{command} -f reference")
    monkeypatch.setenv("ACCIDENT", "SIGTERM 80")
    assert fails(command) == 143
    monkeypatch.delenv("ACCIDENT")
    run(f"{command} --resume")
    folder = Path("logs/mrls_dqn/ALE-Breakout-v5_1")
    assert_same_runs(folder, Path("reference", *folder.parts[1:]))
    run(f"enjoy {game} -n 60 --no-render")
    assert "Atari Episode Length 60" in capsys.readouterr().out
    run(f"enjoy {game} -n 2 --n-envs 2")
    run(f"record-video {game} -n 10")
    with VideoFileClip(next(folder.glob("videos/*.mp4"))) as video:
        assert (video.size, video.fps) == ([160, 210], 15)
        assert video.get_frame(0).std() > 10


@pytest.mark.parametrize(("algo", "own"), [("mrls_dqn", "rls_k"), ("hb_dqn", "n_best"), ("ls_dqn", "ls_regularization")])
def test_a_search_tunes_the_algorithms_own_settings_and_its_trials_can_be_trained(algo, own):
    write_config(exploration_steps=50)
    command = f"{TRAIN} --algo {algo} -n 100 --storage study.log --study-name search"
    run(f"{command} -optimize --n-trials 2 --n-evaluations 1 --no-optim-plots")
    assert not any(path.is_dir() for path in Path("logs", algo).iterdir())
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("study.log"))
    trials = optuna.load_study(study_name="search", storage=storage).trials
    assert [trial.state.name for trial in trials] == ["COMPLETE"] * 2
    run(f"{command} --trial-id 0")
    config = settings("config.yml", Path("logs", algo, "CartPole-v1_1"))
    assert (config[own], config["gamma"]) == (trials[0].params[own], 1 - trials[0].params["one_minus_gamma"])
    assert config["policy_kwargs"] == SMALL["policy_kwargs"]


def test_the_zoos_own_algorithms_run_as_before():
    run("train --algo dqn -n 20 --verbose 0")
    assert settings("config.yml", Path("logs/dqn/CartPole-v1_1"))["n_timesteps"] == 5e4


def test_stock_commands_play_the_same_actions_or_fail_clearly(capsys):
    module = "sb3_mrlsq.integrations.zoo.stock.mrls_dqn"
    trained = python(f"-m rl_zoo3.train --algo dqn -conf {module} -n 300 -params learning_starts:100")
    assert trained.returncode == 0, trained.stderr
    play = "-f logs --no-render -n 600"
    stock = python(f"-m rl_zoo3.enjoy --algo dqn {play} --gym-packages {module}")
    plain = python(f"-m rl_zoo3.enjoy --algo dqn {play}")
    assert plain.returncode != 0
    assert "MRLSDQN" in plain.stderr
    Path("logs/dqn").rename("logs/mrls_dqn")
    run(f"enjoy {play}")
    ours, theirs = (
        [line for line in out.splitlines() if "Episode" in line] for out in (capsys.readouterr().out, stock.stdout)
    )
    assert ours == theirs != []


def test_the_zoos_plots_read_our_logs(monkeypatch, capsys):
    import matplotlib.pyplot as plt
    from rl_zoo3.plots import all_plots, plot_train

    plt.switch_backend("agg")
    plt.close("all")
    run(TRAIN)
    arguments = ["plot", "-a", "mrls_dqn", "-e", "CartPole-v1", "-f", "logs"]
    monkeypatch.setattr(sys, "argv", [*arguments, "-w", "1"])
    plot_train()
    np.testing.assert_array_equal(plt.gca().lines[0].get_ydata(), load_results(str(RUN))["r"])
    monkeypatch.setattr(sys, "argv", [*arguments, "-l", "ours", "--no-display"])
    all_plots()
    assert f"{np.load(RUN / 'evaluations.npz')['results'][-1].mean():.0f} +/-" in capsys.readouterr().out
    plt.close("all")
