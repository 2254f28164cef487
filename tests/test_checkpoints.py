"""A resumed run equals an unbroken one, bit for bit."""

import os
import signal
import subprocess
import sys
import tracemalloc
from itertools import permutations
from pathlib import Path

import ale_py
import gymnasium as gym
import numpy as np
import pytest
import torch as th
from minatar.gym import BaseEnv
from rl_zoo3.gym_patches import PatchedTimeLimit
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecMonitor, VecNormalize

from sb3_mrlsq import MRLSDQN, HistoricalBestDQN, ResumableCheckpoint
from sb3_mrlsq.integrations.atari import make_atari_vec_env
from tests.test_contract import NoisyExtractor
from tests.toys import ALGORITHMS, IMAGE, AtStep, Noise, assert_same, small

gym.register_envs(ale_py)


def assert_resumes(path, algorithm, make_env, stops, steps, event="step", **settings):
    def saver(stop):
        return AtStep(stop, lambda model: model.save_checkpoint(path / str(stop)), event)

    unbroken = small(algorithm, env=make_env(), **settings).learn(steps, [saver(stop) for stop in stops])
    for stop in stops:
        np.random.seed(99)
        th.manual_seed(99)
        resumed = algorithm.load_checkpoint(path / str(stop), make_env()).learn(reset_num_timesteps=False)
        assert_same(unbroken, resumed)
        assert [info["r"] for info in resumed.ep_info_buffer] == [info["r"] for info in unbroken.ep_info_buffer]
        resumed.env.close()
    unbroken.env.close()


def test_in_the_middle_of_a_held_action(tmp_path):
    settings = {"exploration_hold": 50, "exploration_final_eps": 1}
    assert_resumes(tmp_path, MRLSDQN, lambda: make_vec_env("Acrobot-v1", 8), (40,), 160, **settings)
    assert MRLSDQN.load_checkpoint(tmp_path / "40", make_vec_env("Acrobot-v1", 8))._rollout["held"]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("n_envs", [1, 3])
def test_cartpole_before_and_after_the_buffer_wraps(algorithm, n_envs, tmp_path):
    schedule = LinearSchedule(1e-2, 0, 1)
    assert_resumes(tmp_path, algorithm, lambda: make_vec_env("CartPole-v1", n_envs), (5, 41, 150), 250, learning_rate=schedule)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("n_envs", [1, 2])
def test_pong_before_and_after_the_buffer_wraps(algorithm, n_envs, tmp_path):
    assert_resumes(tmp_path, algorithm, lambda: make_atari_vec_env("ALE/Pong-v5", n_envs), (30, 70), 90, kind="cnn")


@pytest.mark.parametrize("event", ["rollout_start", "rollout_end"])
def test_from_any_callback_event(event, tmp_path):
    assert_resumes(tmp_path, MRLSDQN, Noise, (30, 60), 60 if event == "rollout_end" else 64, event)


@pytest.mark.parametrize(
    ("make_env", "settings"),
    [
        (lambda: VecNormalize(VecFrameStack(VecMonitor(make_vec_env("Acrobot-v1", 2)), 2)), {}),
        (lambda: gym.wrappers.TimeLimit(BaseEnv("breakout"), 30), {"kind": "grid"}),
        (lambda: VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4"), 4), {"kind": "cnn", "compress_replay": True}),
        (lambda: make_vec_env("CartPole-v1", 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"}), {}),
        (lambda: Noise(IMAGE), {"kind": "cnn", "n_targets": 3, "n_best": 2}),
        (Noise, {"kind": "rbf", "prioritized_replay": True, "exploration_fraction": 0.9}),
        (Noise, {"replay_buffer_class": ReplayBuffer, "policy_kwargs": {"features_extractor_class": NoisyExtractor}}),
        (Noise, {"train_freq": (1, "episode"), "gradient_steps": -1}),
    ],
    ids=["wrappers", "minatar", "sb3-atari", "subprocess", "value-cache", "priorities", "custom", "episodic"],
)
@pytest.mark.filterwarnings("ignore:The environment is already wrapped", "ignore:.*fork")
def test_other_environments_and_options(make_env, settings, tmp_path):
    assert_resumes(tmp_path, MRLSDQN, make_env, (53,), 130, **settings)


def test_an_environment_that_cannot_be_captured_is_cut_cleanly(tmp_path):
    model = small(env="LunarLander-v3").learn(24)
    model.save_checkpoint(tmp_path / "run")
    with pytest.warns(UserWarning, match="episodes in progress are cut"):
        resumed = MRLSDQN.load_checkpoint(tmp_path / "run", "LunarLander-v3")
    assert_same(model, resumed)
    buffer = resumed.learn(8, reset_num_timesteps=False).replay_buffer
    assert buffer.episode_ends[:32, 0].nonzero()[0].tolist() == [23, 31]
    assert not np.array_equal(buffer.observations[24], buffer.observations[0])


@pytest.mark.filterwarnings("error:.*cannot be restored")
@pytest.mark.parametrize("time_limits", list(permutations([PatchedTimeLimit, PatchedTimeLimit.__base__])))
def test_importing_the_zoo_between_saving_and_resuming_changes_nothing(time_limits, tmp_path):
    envs = (time_limit(gym.make("CartPole-v1").unwrapped, 15) for time_limit in time_limits)
    assert_resumes(tmp_path, MRLSDQN, lambda: next(envs), (23,), 60)


def test_a_different_environment_is_not_taken_for_the_same(tmp_path):
    small(env="CartPole-v1").learn(8).save_checkpoint(tmp_path / "run")
    with pytest.warns(UserWarning, match="CartPole-v1, and is now .*CartPole-v0"):
        MRLSDQN.load_checkpoint(tmp_path / "run", "CartPole-v0")
    with pytest.raises(ValueError, match="did not have a VecNormalize"):
        MRLSDQN.load_checkpoint(tmp_path / "run", VecNormalize(make_vec_env("CartPole-v1")))
    with pytest.raises(ValueError, match="saved with 1 environments, and the model has 2"):
        MRLSDQN.load_checkpoint(tmp_path / "run", make_vec_env("CartPole-v1", 2))


def test_writing_a_checkpoint_does_not_copy_the_buffer(tmp_path):
    model = small(kind="cnn", buffer_size=4000, learning_starts=4000).learn(4000)
    tracemalloc.start()
    model.save_checkpoint(tmp_path / "run")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "run.zip").stat().st_size / 4


def test_the_callback_saves_periodically_and_stops_on_ctrl_c(tmp_path):
    path, handler = tmp_path / "run.zip", signal.getsignal(signal.SIGINT)
    small().learn(50, ResumableCheckpoint(path, every_steps=20))
    assert MRLSDQN.load(path).num_timesteps == 40
    callback = ResumableCheckpoint(path)
    model = small().learn(50, [AtStep(23, lambda _: signal.raise_signal(signal.SIGINT)), callback])
    assert (callback.stop_signal, model.num_timesteps, MRLSDQN.load(path).num_timesteps) == (signal.SIGINT, 23, 23)
    assert signal.getsignal(signal.SIGINT) is handler
    assert_same(model.learn(reset_num_timesteps=False), small().learn(50))


def two_workers():
    return make_vec_env("CartPole-v1", 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})


def run_until_the_group_is_signalled(path):
    signal_group = AtStep(70, lambda _: os.killpg(0, signal.SIGTERM))
    small(HistoricalBestDQN, env=two_workers()).learn(200, [ResumableCheckpoint(path), signal_group])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_sigterm_to_the_whole_group_resumes_exactly_in_another_process(tmp_path):
    code = f"from tests.test_checkpoints import *; run_until_the_group_is_signalled({str(tmp_path / 'run')!r})"
    subprocess.run(
        [sys.executable, "-c", code], check=True, start_new_session=True, cwd=Path(__file__).parents[1], timeout=120
    )
    resumed = HistoricalBestDQN.load_checkpoint(tmp_path / "run", two_workers())
    assert resumed.num_timesteps == 72
    unbroken = small(HistoricalBestDQN, env=make_vec_env("CartPole-v1", 2)).learn(200)
    assert_same(resumed.learn(reset_num_timesteps=False), unbroken)
    resumed.env.close()
