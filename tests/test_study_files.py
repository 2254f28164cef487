import re

import pytest

from sb3_mrlsq.experiments.plan import plan_runs
from sb3_mrlsq.experiments.run import main
from sb3_mrlsq.experiments.study import curve_path, read_study

BASE = {"envs": "[CartPole-v1]", "seeds": "2", "arms": "{a: {algo: dqn}}"}


def write(folder, **lines):
    path = folder / "study.yml"
    path.write_text("".join(f"{key}: {value}\n" for key, value in (BASE | lines).items()))
    return path


def plan(folder, **lines):
    return plan_runs(read_study(write(folder, **lines)), folder, (), ())


@pytest.mark.parametrize(("typed", "seeds"), [("3", [0, 1, 2]), ("100..102", [100, 101, 102]), ("[7, 5]", [7, 5])])
def test_seeds(tmp_path, typed, seeds):
    assert [run.seed for run in plan(tmp_path, seeds=typed)] == seeds


def test_runs_come_seed_by_seed_and_can_be_selected(tmp_path):
    arms = "{a: {algo: dqn}, 500: {algo: qrdqn}}"
    assert [(run.seed, run.arm) for run in plan(tmp_path, arms=arms)] == [
        (0, "a"),
        (0, "500"),
        (1, "a"),
        (1, "500"),
    ]
    study = read_study(write(tmp_path, arms=arms, envs="[CartPole-v1, Acrobot-v1]"))
    assert {(run.arm, run.settings.env) for run in plan_runs(study, tmp_path, ["500"], ["Acrobot-v1"])} == {
        ("500", "Acrobot-v1")
    }


def test_an_arm_starts_from_the_shipped_file_a_named_one_or_nothing(tmp_path):
    (tmp_path / "mine.yml").write_text("CartPole-v1: {policy: MlpPolicy, n_timesteps: 7, gamma: 1/2}")
    arms = "{zoo: {algo: dqn}, named: {algo: dqn, config: mine.yml}, bare: {algo: dqn, config: bare}}"
    zoo, named, bare = (run.settings.hyperparams for run in plan(tmp_path, arms=arms)[:3])
    assert (zoo["learning_rate"], zoo["gradient_steps"], zoo["n_timesteps"]) == (2.3e-3, 128, 50_000)
    assert named == {"policy": "MlpPolicy", "n_timesteps": 7, "gamma": 0.5}
    assert bare == {"policy": "MlpPolicy", "n_timesteps": 50_000}


def test_the_narrower_setting_wins(tmp_path):
    path = write(
        tmp_path,
        steps="1e3",
        hyperparams="{gamma: 0.1, tau: 0.1, batch_size: 1, n_steps: 1}",
        envs="{CartPole-v1: {steps: 2e3, hyperparams: {tau: 0.2, batch_size: 2, n_steps: 2}}, Acrobot-v1: }",
        arms="{a: {algo: dqn, hyperparams: {batch_size: 3, n_steps: 3}, per_env: {CartPole-v1: {n_steps: 4}}}}",
    )
    keys = ("n_timesteps", "gamma", "tau", "batch_size", "n_steps")
    runs = plan_runs(read_study(path), tmp_path, (), ())[:2]
    assert [[run.settings.hyperparams[key] for key in keys] for run in runs] == [
        [2000, 0.1, 0.2, 3, 4],
        [1000, 0.1, 0.1, 3, 3],
    ]


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = write(tmp_path, steps="1e3")
    clean = read_study(path)
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_study(path) == clean


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ({"stpes": "10"}, "unknown key 'stpes'. Did you mean 'steps'?"),
        ({"steps": "1.5"}, "steps: Input should be a valid integer"),
        ({"steps": "yes"}, "steps: expected a number"),
        ({"steps": "0"}, "steps: Input should be greater than or equal to 1"),
        ({"seeds": "[1, 1]"}, "seed 1 appears twice"),
        ({"seeds": "1, 2"}, "seeds: expected a count"),
        ({"envs": "[Cartpole-v1]"}, "Did you mean 'CartPole-v1'?"),
        ({"baseline": "b"}, "unknown arm 'b'. Choose from: a."),
        ({"score_range": "[5, 1]"}, "score_range: the lower score comes first"),
        ({"evaluate_every": "100"}, "evaluate_every needs evaluation_episodes"),
        ({"arms": "{a: dqn}"}, "arms: a: expected lines of the form"),
        ({"arms": "{a: {algo: dqn}, A: {algo: dqn}}"}, "arm 'a' appears twice"),
        ({"arms": "{a: {algo: mrlsdqn}}"}, "Did you mean 'mrls_dqn'?"),
        ({"arms": "{a: {algo: ppo}}"}, "unknown algorithm 'ppo'. Choose from: mrls_dqn, hb_dqn, ls_dqn, dqn, qrdqn."),
        ({"arms": "{a: {algo: dqn, config: absent.yml}}"}, "no hyperparameter file absent.yml"),
        ({"envs": "Acrobot-v1", "arms": "{a: {algo: mrls_dqn, config: papers/mrls_q.yml}}"}, "mrls_q.yml has no entry"),
        ({"arms": "{a: {algo: dqn, hyperparams: {gama: 1}}}"}, "Arm 'a' on CartPole-v1: DQN has no hyperparameter 'gama'"),
        ({"arms": "{a: {algo: dqn, per_env: {Cartpole-v1: {gamma: 1}}}}"}, "under per_env 'Cartpole-v1'. Did you mean"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(tmp_path, lines, message):
    with pytest.raises(SystemExit, match=re.escape(message)):
        main([str(write(tmp_path, **lines))])
    assert [path.name for path in tmp_path.iterdir()] == ["study.yml"]


@pytest.mark.parametrize(("flags", "message"), [("-j 0", "at least 1"), ("--gpus 1", "--device"), ("--arms b", "unknown arm")])
def test_mistaken_flags(tmp_path, flags, message):
    with pytest.raises(SystemExit, match=message):
        main([str(write(tmp_path)), *flags.split()])


def test_every_arm_gets_its_own_file_inside_the_folder(tmp_path):
    paths = {
        curve_path(tmp_path, "ALE/Pong-v5", arm, 0).resolve() for arm in ("k=1/2", "k=1-2", "k=1%2F2", "..", "../x", "a:b")
    }
    assert len(paths) == 6
    assert {path.parent for path in paths} == {tmp_path / "curves" / "ALE-Pong-v5"}
