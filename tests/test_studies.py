import gzip
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import psutil
import pytest
import torch as th
from filelock import FileLock
from stable_baselines3 import DQN
from stable_baselines3.common.monitor import Monitor

from sb3_mrlsq.common.settings.recipes import RECIPES
from sb3_mrlsq.experiments import recorder, run
from sb3_mrlsq.experiments.curve import Curve, Settings, read_curve
from sb3_mrlsq.experiments.plan import Run
from sb3_mrlsq.experiments.provenance import describe_process, source_commit
from sb3_mrlsq.experiments.report import write_report
from sb3_mrlsq.experiments.run import main, run_study
from sb3_mrlsq.experiments.study import curve_path
from sb3_mrlsq.experiments.training import train
from sb3_mrlsq.integrations import evaluation
from tests.study_envs import trapped_process, wait_until

STAIRCASE = "envs: Staircase-v0\ngym_packages: tests.study_envs\nsteps: 20\nseeds: 2\n"


def train_here(algo="dqn", env="Staircase-v0", seed=0, hyperparams=None, **settings):
    entry = {"policy": "MlpPolicy", "n_timesteps": 20, "buffer_size": 1000} | (hyperparams or {})
    return train(Run("arm", seed, Settings(algo=algo, env=env, hyperparams=entry, **settings)), None, "cpu")


@pytest.fixture
def study(tmp_path, monkeypatch):
    """A study whose runs stay in this process, as starting a worker takes seconds."""
    monkeypatch.setattr(run, "map_in_processes", lambda job, runs, _: ((item, job(item)) for item in runs))
    path = tmp_path / "study.yml"
    path.write_text(STAIRCASE + "arms: {a: {algo: dqn}, b: {algo: dqn, hyperparams: {gamma: 0.5}}}")
    return path


@pytest.mark.parametrize("algo", ["mrls_dqn", "hb_dqn", "ls_dqn", "dqn", "qrdqn"])
def test_a_curve_holds_every_whole_episode(algo):
    curve = train_here(algo, hyperparams={"n_timesteps": 24, "train_freq": 1})
    assert (curve.returns.values, curve.returns.steps.tolist(), curve.steps) == ([5, 10, 15, 20], [5, 10, 15, 20], 24)


def test_a_curve_holds_the_arguments_in_effect():
    typed = {"learning_rate": "lin_0.01", "policy_kwargs": "dict(activation_fn=nn.Tanh)", "max_grad_norm": float("inf")}
    first, second = (Curve.model_validate_json(train_here(seed=seed, hyperparams=typed).model_dump_json()) for seed in (0, 1))
    assert first.in_effect == second.in_effect
    # The last two are SB3's defaults.
    expected = {"max_grad_norm": float("inf"), "buffer_size": 1000, "batch_size": 32, "train_freq": [4, "step"]}
    assert first.in_effect.items() >= (expected | {"policy_kwargs": {"activation_fn": "Tanh"}}).items()


def test_seeds_from_before_and_after_a_default_changed_are_not_pooled(study, monkeypatch):
    study.write_text(STAIRCASE + "arms: {a: {algo: mrls_dqn}}")
    for seed, rls_k in enumerate((0.25, 0.5)):
        monkeypatch.setitem(RECIPES["vector"].rls, "rls_k", rls_k)
        run_study(study, seeds=[seed])
    with pytest.raises(ValueError, match=r"Seeds 0 and 1 of a .* different defaults: rls_k: 0.25 -> 0.5\. Repeat"):
        write_report(study)
    run_study(study, seeds=[0], redo="all")
    assert "2 runs: commit" in write_report(study).read_text()


def test_a_run_equals_plain_sb3_with_the_same_seed_whether_or_not_it_evaluates():
    hyperparams = {"learning_starts": 50, "buffer_size": 1000}
    env = Monitor(gym.make("CartPole-v1"))
    DQN("MlpPolicy", env, seed=3, device="cpu", **hyperparams).learn(400)
    curve = train_here(
        env="CartPole-v1", seed=3, hyperparams=hyperparams | {"n_timesteps": 400}, evaluation_episodes=1, evaluate_every=100
    )
    assert curve.returns.values == env.get_episode_rewards()
    assert curve.evaluations.steps.tolist() == [0, 100, 200, 300, 400]


def test_returns_are_raw_under_normalisation_and_an_episode_budget_is_exact():
    hyperparams = {"n_timesteps": 1000, "n_envs": 2, "normalize": True}
    curve = train_here(hyperparams=hyperparams, episodes=5, evaluation_episodes=2)
    assert (curve.returns.values, curve.returns.steps.tolist()) == ([5, 5, 10, 10, 15], [10, 10, 20, 20, 30])
    assert curve.evaluations.values == [7.5]


def test_evaluations_are_off_the_clock_and_outside_a_budget_in_seconds(monkeypatch):
    now = [0]
    monkeypatch.setattr(recorder, "perf_counter", lambda: now[0])
    settings = Settings(algo="dqn", env="", hyperparams={}, seconds=20, evaluation_episodes=1, evaluate_every=8)

    def tick(seconds):
        now[0] += seconds
        return True

    record = recorder.Recorder(Curve.empty(settings, 0, describe_process(th.device("cpu"))), lambda: tick(1000))
    env = gym.wrappers.TransformReward(gym.make("Staircase-v0"), lambda _: tick(1))
    DQN("MlpPolicy", env, buffer_size=100).learn(100, record)
    assert [seconds for _, seconds, _ in record.returns] == [5, 10, 15, 20]
    assert [(step, seconds) for step, seconds, _ in record.evaluations] == [(0, 0), (8, 8), (16, 16), (20, 20)]


def test_an_evaluation_ends_in_an_environment_without_a_time_limit(monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_EPISODE_STEPS", 30)
    curve = train_here(hyperparams={"env_kwargs": {"trouble": "endless"}}, evaluation_episodes=1)
    assert (curve.returns.values, curve.evaluations.values) == ([], [30])


def test_only_the_chosen_logger_keys_are_kept(monkeypatch):
    monkeypatch.setattr("sb3_mrlsq.common.algorithm.STEPS_PER_VALUE_CHECK", 1)
    keys = ["rollout/ep_rew_mean", "value/predicted", "value/realised"]
    curve = train_here(
        "mrls_dqn", hyperparams={"n_timesteps": 42, "train_freq": 1, "learning_starts": 5, "gamma": 0.5}, log=[*keys, "absent"]
    )
    assert list(curve.logged) == keys
    means = curve.logged["rollout/ep_rew_mean"]
    assert (means.steps.tolist(), means.values) == ([20, 40, 42], [12.5, 22.5, 22.5])


def test_failed_and_crashed_runs_stop_no_other(tmp_path, capsys):
    path = tmp_path / "study.yml"
    arms = "".join(
        f"\n  {name}: {{algo: dqn, hyperparams: {{env_kwargs: {{trouble: {name}}}}}}}" for name in ("crash", "raise", "ok")
    )
    path.write_text(STAIRCASE.replace("seeds: 2", "seeds: 1") + f"arms:{arms}")
    with pytest.raises(SystemExit, match="2 runs failed"):
        main([str(path), "--workers", "2"])
    printed = capsys.readouterr().out
    assert "raise on Staircase-v0, seed 0: FAILED: RuntimeError: the simulator fell over" in printed
    assert "crash on Staircase-v0, seed 0: FAILED: ChildProcessError: its process died" in printed
    (file,) = tmp_path.rglob("*.gz")
    curve = read_curve(file)
    assert (file.name, curve.returns.values, curve.provenance.threads) == ("ok.seed0.json.gz", [5, 10, 15, 20], 1)
    stored = gzip.decompress(file.read_bytes()).decode()
    assert not [private for private in (str(tmp_path), str(Path.cwd()), f'"{socket.gethostname()}"') if private in stored]


def test_a_killed_study_leaves_no_worker_and_resumes(study, tmp_path):
    (tmp_path / "armed").touch()
    study.write_text(STAIRCASE + f"arms: {{a: {{algo: dqn, hyperparams: {{env_kwargs: {{trap: '{tmp_path}'}}}}}}}}")
    command = [sys.executable, "-m", "sb3_mrlsq", "experiment", str(study), "-j", "1"]
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}) as process:
        try:
            worker = psutil.Process(trapped_process(tmp_path))
        finally:
            process.send_signal(signal.SIGKILL)
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    first = curve_path(tmp_path / "study", "Staircase-v0", "a", 0)
    before = first.read_bytes()
    outcome = run_study(study, workers=1)
    assert ([item.seed for item in outcome.skipped], [item.seed for item in outcome.finished]) == ([0], [1])
    assert first.read_bytes() == before


def test_changed_settings_replace_curves_only_on_request(study):
    run_study(study, workers=1)
    study.write_text(study.read_text().replace("0.5", "0.6"))
    with pytest.raises(ValueError, match=r"b on Staircase-v0, seed 0 had other settings: gamma: 0.5 -> 0.6"):
        run_study(study, workers=1)
    with pytest.raises(ValueError, match="redo must be"):
        run_study(study, workers=1, redo=False)
    assert [item.arm for item in run_study(study, workers=1, redo="changed").finished] == ["b", "b"]
    assert run_study(study, workers=1).finished == []
    assert [item.arm for item in run_study(study, workers=1, redo="all", arms=["a"]).finished] == ["a", "a"]


def test_an_arm_can_end_at_the_threshold_or_on_its_own_time_limit(study, tmp_path):
    arms = "arms: {a: {algo: dqn, until_threshold: true}, b: {algo: dqn, seconds: 7}}\n"
    study.write_text(STAIRCASE + arms)
    with pytest.raises(ValueError, match="until_threshold needs a threshold"):
        run_study(study, workers=1)
    # The returns are 5, 10, 15, 20. The first is enough, but fills no window.
    for threshold, returns in ((5, [5, 10]), (12.5, [5, 10, 15]), (99, [5, 10, 15, 20])):
        study.write_text(STAIRCASE + arms + f"window: 2\nthreshold: {threshold}\nseconds: 1000")
        run_study(study, workers=1, redo="changed")
        a, b = (read_curve(curve_path(tmp_path / "study", "Staircase-v0", arm, 0)) for arm in "ab")
        assert (a.returns.values, a.settings.seconds, b.settings.seconds, b.steps) == (returns, 1000, 7, 20)
    study.write_text(STAIRCASE + arms + "window: 2\nthreshold: 98\nseconds: 1000")
    with pytest.raises(ValueError, match=r"had other settings: until_threshold: .*99.* -> .*98"):
        run_study(study, workers=1)


def test_chosen_seeds_must_be_the_study_s(study):
    assert [(item.arm, item.seed) for item in run_study(study, workers=1, seeds=[1]).finished] == [("a", 1), ("b", 1)]
    with pytest.raises(ValueError, match="unknown seed '7'"):
        run_study(study, workers=1, seeds=[7])


def test_a_damaged_curve_is_named(study, tmp_path):
    run_study(study, workers=1, arms=["a"])
    path = curve_path(tmp_path / "study", "Staircase-v0", "a", 1)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match=r"a\.seed1\.json\.gz is damaged"):
        run_study(study, workers=1)


def test_two_studies_cannot_write_one_folder(study, tmp_path):
    with FileLock(tmp_path / "study" / ".lock"), pytest.raises(ValueError, match="Another process"):
        run_study(study, workers=1)


def test_the_commit_is_the_package_s_own(tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", "-C", tmp_path, *identity, *arguments], text=True).strip()

    clean, edited, installed = packages = [tmp_path / name for name in ("clean", "edited", "installed")]
    for package in packages:
        package.mkdir()
        (package / "__init__.py").touch()
    git("init", "-q")
    git("add", "clean", "edited")
    git("commit", "-qm", "Start")
    (edited / "__init__.py").write_text("x = 1")
    commit = git("rev-parse", "HEAD")
    assert [source_commit(package) for package in (clean, edited, installed)] == [
        (commit, False),
        (commit, True),
        (None, False),
    ]
