"""A study's runs go on from their checkpoints."""

from contextlib import contextmanager
from unittest.mock import Mock

import pytest
from stable_baselines3.common.logger import Logger

from sb3_mrlsq.common.environments import episodes
from sb3_mrlsq.common.environments.state import UncapturableError
from sb3_mrlsq.common.storage.archive import open_archive
from sb3_mrlsq.experiments import recorder, run, training
from sb3_mrlsq.experiments.checkpoint import curve_so_far, load_model
from sb3_mrlsq.experiments.curve import read_curve
from sb3_mrlsq.experiments.report import write_report
from sb3_mrlsq.experiments.run import run_study
from sb3_mrlsq.integrations.zoo.manager import Manager

SMALL = "buffer_size: 100, learning_starts: 20, train_freq: 4, gradient_steps: 1, batch_size: 4, target_update_interval: 24"
STAIRCASE = "envs: Staircase-v0\ngym_packages: tests.study_envs\nsteps: 40\nseeds: 1\n"


@pytest.fixture
def study(tmp_path, monkeypatch):
    """Its runs stay in this process, on a clock that counts steps as seconds."""
    now = [0]
    on_step = recorder.Recorder._on_step

    def tick(self):
        now[0] += self.model.n_envs
        return on_step(self)

    monkeypatch.setattr(run, "map_in_processes", lambda job, runs, _: ((item, job(item)) for item in runs))
    monkeypatch.setattr(recorder, "perf_counter", lambda: now[0])
    monkeypatch.setattr(recorder.Recorder, "_on_step", tick)
    path = tmp_path / "study.yml"
    path.write_text(STAIRCASE + f"arms: {{a: {{algo: dqn, config: bare, hyperparams: {{gamma: 0.5, {SMALL}}}}}}}")
    return path


@contextmanager
def interrupted_at(step):
    on_step = recorder.Recorder._on_step

    def interrupt(self):
        if self.num_timesteps >= step:
            raise KeyboardInterrupt
        return on_step(self)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(recorder.Recorder, "_on_step", interrupt)
        yield


def interrupt(study, step=30, every=8, **options):
    with interrupted_at(step):
        run_study(study, workers=1, checkpoint_every=every, **options)
    (checkpoint,) = study.with_suffix("").rglob("*.zip")
    return checkpoint


def only_curve(folder):
    (path,) = folder.rglob("*.gz")
    return read_curve(path)


@pytest.mark.parametrize(
    ("algo", "env", "extra"),
    [
        ("dqn", "CartPole-v1", "learning_rate: lin_1e-2, exploration_fraction: 0.9"),
        ("dqn", "CartPole-v1", "n_envs: 2, normalize: true, n_steps: 3, exploration_final_eps: 0.5"),
        ("qrdqn", "CartPole-v1", "optimize_memory_usage: true, replay_buffer_kwargs: {handle_timeout_termination: false}"),
        ("dqn", "BreakoutNoFrameskip-v4", "exploration_final_eps: 0.5"),
        ("mrls_dqn", "CartPole-v1", "learning_rate: lin_1e-2, normalize: true, exploration_fraction: 0.9"),
        ("hb_dqn", "CartPole-v1", "n_envs: 2"),
    ],
)
def test_a_run_interrupted_twice_gives_the_unbroken_curve(study, tmp_path, algo, env, extra):
    evaluations = "evaluation_episodes: 1\nevaluate_every: 40\n" * (env == "CartPole-v1")
    study.write_text(
        f"envs: {env}\nsteps: 240\nseeds: [3]\nlog: [train/loss, rollout/ep_rew_mean]\n{evaluations}"
        f"arms: {{a: {{algo: {algo}, config: bare, hyperparams: {{{SMALL}, {extra}}}}}}}"
    )
    run_study(study, tmp_path / "unbroken", workers=1, checkpoint_every=0)
    assert [curve_so_far(interrupt(study, step, every=80)).steps for step in (100, 200)] == [80, 160]
    run_study(study, workers=1)
    unbroken, resumed = only_curve(tmp_path / "unbroken"), only_curve(tmp_path / "study")
    assert (len(resumed.resumed_with), resumed.seconds, resumed.logged["train/loss"].steps[-1]) == (2, 240, 240)
    assert resumed.model_dump(exclude={"resumed_with"}) == unbroken.model_dump(exclude={"resumed_with"})
    assert not list(tmp_path.rglob("*.zip"))


def test_the_report_says_that_a_run_was_resumed(study):
    interrupt(study)
    run_study(study, workers=1)
    assert write_report(study).read_text().count("Resumed with commit") == 1


def test_saving_is_off_the_clock(study, tmp_path, monkeypatch):
    clock, lost = recorder.perf_counter, []
    monkeypatch.setattr(recorder, "perf_counter", lambda: clock() + sum(lost))
    monkeypatch.setattr("sb3_mrlsq.experiments.checkpoint.save_run", lambda *_: lost.append(1000))
    run_study(study, workers=1, checkpoint_every=8)
    assert (len(lost), only_curve(tmp_path).seconds) == (4, 40)


def test_a_checkpoint_with_other_settings_is_dropped_only_on_request(study, tmp_path):
    checkpoint = interrupt(study)
    study.write_text(study.read_text().replace("0.5", "0.6"))
    with pytest.raises(ValueError, match=r"interrupted run of a on Staircase-v0, seed 0 had other settings: gamma: 0.5 ->"):
        run_study(study, workers=1)
    assert curve_so_far(checkpoint).steps == 24
    run_study(study, workers=1, redo="changed")
    assert only_curve(tmp_path).resumed_with == []


def test_an_interrupted_repeat_mixes_in_no_old_curve_and_loses_none(study, tmp_path):
    study.write_text(study.read_text().replace("seeds: 1", "seeds: 2"))
    run_study(study, workers=1)
    for redo, resumes in ((None, [1, 0]), ("all", [0, 0])):
        old = [path.read_bytes() for path in sorted(tmp_path.rglob("*.gz"))]
        interrupt(study, redo="all")
        assert [path.read_bytes() for path in sorted(tmp_path.rglob("*.old"))] == old
        assert len(run_study(study, workers=1, redo=redo).finished) == 2
        assert [len(read_curve(path).resumed_with) for path in sorted(tmp_path.rglob("*seed*"))] == resumes


def test_a_time_limit_can_change_unless_it_has_passed(study, tmp_path):
    text = study.read_text()
    study.write_text(f"{text}\nseconds: 31")
    interrupt(study)
    study.write_text(f"{text}\nseconds: 20")
    with pytest.raises(ValueError, match="seconds: 31 -> 20"):
        run_study(study, workers=1)
    study.write_text(f"{text}\nseconds: 35")
    run_study(study, workers=1)
    curve = only_curve(tmp_path)
    assert (curve.steps, curve.settings.seconds, len(curve.resumed_with)) == (35, 35, 1)
    study.write_text(f"{text}\nseconds: 36")
    with pytest.raises(ValueError, match="seconds: 35 -> 36"):
        run_study(study, workers=1)


def test_a_time_limit_that_passes_during_an_update_can_still_be_raised(study, tmp_path, monkeypatch):
    def take_a_second(self):
        self._origin -= 1

    # Each rollout of 4 steps then takes 5 seconds, so the limit passes after step 24, where a checkpoint is due.
    monkeypatch.setattr(recorder.Recorder, "_on_rollout_end", take_a_second)
    text = study.read_text()
    study.write_text(f"{text}\nseconds: 30")
    interrupt(study, step=25, every=10)
    study.write_text(f"{text}\nseconds: 100")
    run_study(study, workers=1)
    assert (only_curve(tmp_path).steps, len(only_curve(tmp_path).resumed_with)) == (40, 1)


def test_a_time_limit_that_a_finished_run_never_met_can_change(study):
    text = study.read_text()
    for seconds, trained in ((100, 1), (200, 0), (50, 0)):
        study.write_text(f"{text}\nseconds: {seconds}")
        assert len(run_study(study, workers=1).finished) == trained


def test_a_curve_with_other_settings_is_set_aside_when_its_repeat_starts(study, tmp_path):
    run_study(study, workers=1)
    study.write_text(study.read_text().replace("0.5", "0.6"))
    interrupt(study, redo="changed")
    assert (len(list(tmp_path.rglob("*.gz"))), len(list(tmp_path.rglob("*.old")))) == (0, 1)


def test_a_run_outlives_a_checkpoint_that_cannot_be_written(study, tmp_path, monkeypatch):
    monkeypatch.setattr("zipfile.ZipFile.writestr", Mock(side_effect=OSError("No space left on device")))
    with pytest.warns(UserWarning, match=r"a\.seed0\.zip could not be saved: No space"):
        run_study(study, workers=1, checkpoint_every=8)
    assert only_curve(tmp_path).steps == 40


def test_only_stored_observations_are_saved_and_drafts_go_with_the_checkpoint(study):
    study.write_text(study.read_text().replace("buffer_size: 100", "buffer_size: 1000"))
    checkpoint = interrupt(study)
    with open_archive(checkpoint, ["checkpoint of an SB3 algorithm"]) as reader:
        assert len(reader.read("replay", "observations")) == 25
    checkpoint.with_name(f".{checkpoint.name}.0.99999999.part").touch()
    run_study(study, workers=1)
    assert not list(checkpoint.parent.iterdir())


def test_a_damaged_checkpoint_is_named_and_kept(study):
    checkpoint = interrupt(study)
    checkpoint.write_bytes(checkpoint.read_bytes()[:-40])
    with pytest.raises(ValueError, match=r"is truncated.*To start that run again, delete .*a\.seed0\.zip"):
        run_study(study, workers=1)
    assert checkpoint.exists()


@pytest.mark.parametrize(("step", "timeout"), [(30, 1), (23, 0)])
def test_no_return_of_sb3_s_reaches_across_an_episode_that_was_cut(study, monkeypatch, step, timeout):
    def refuse(_):
        raise UncapturableError("a simulator")

    monkeypatch.setattr(episodes, "capture_environment", refuse)
    checkpoint = interrupt(study, step, every=4)
    saved = curve_so_far(checkpoint)
    manager = Manager.from_entry("dqn", "Staircase-v0", saved.settings.hyperparams, 0)
    with pytest.warns(UserWarning, match="a simulator"):
        buffer = load_model(checkpoint, manager, manager.create_envs(1, no_log=True), Logger(None, [])).replay_buffer
    # Step 28 is within an episode, and step 20 ends one.
    assert (buffer.pos, buffer.dones[buffer.pos - 1, 0], buffer.timeouts[buffer.pos - 1, 0]) == (saved.steps, 1, timeout)


@pytest.mark.parametrize(("options", "seconds"), [({}, 600), ({"ray_address": "auto"}, 0), ({"checkpoint_every": 5}, 5)])
def test_a_cluster_saves_no_checkpoints_by_default(study, monkeypatch, options, seconds):
    asked = []
    monkeypatch.setattr(run, "map_on_ray", lambda job, runs, *_: run.map_in_processes(job, runs, 1))
    monkeypatch.setattr(run, "train", lambda item, **kwargs: asked.append(kwargs) or training.train(item, **kwargs))
    run_study(study, workers=1, **options)
    assert [kwargs["checkpoint_every"] for kwargs in asked] == [seconds]
