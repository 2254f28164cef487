"""Bad arguments and bad steps stop early, name their cause and damage nothing."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_mrlsq import LSDQN, MRLSDQN, HistoricalBestDQN
from tests.toys import ALGORITHMS, IMAGE, AtStep, Noise, assert_same, small, tensors


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        *((MRLSDQN, {"rls_forgetting": value}) for value in (0, 1.01, float("nan"), "1", True)),
        *((HistoricalBestDQN, {name: value}) for name, value in (("n_best", -1), ("n_targets", 0), ("n_best", 1.5))),
        *((MRLSDQN, {name: 0}) for name in ("rls_alpha", "rls_k", "batch_size", "n_steps", "train_freq", "buffer_size")),
        (MRLSDQN, {"exploration_hold": 0}),
        (MRLSDQN, {"gamma": 1.5}),
        (MRLSDQN, {"gamma": None}),
        (MRLSDQN, {"learning_rate": "1e-3"}),
        (MRLSDQN, {"head": "RLS"}),
        (MRLSDQN, {"target_rule": "mean"}),
        (MRLSDQN, {"double_q": "false"}),
        (MRLSDQN, {"buffer_size": 1e13}),
        (MRLSDQN, {"batch_size": 10**9}),
        (MRLSDQN, {"exploration_fraction": 0.1, "exploration_steps": 5}),
        (MRLSDQN, {"prioritized_replay": True, "replay_buffer_class": ReplayBuffer}),
        (MRLSDQN, {"n_steps": 3, "replay_buffer_class": NStepReplayBuffer}),
        (LSDQN, {"rls_k": 0.5}),
        (MRLSDQN, {"max_snapshot_age": 500}),
        (LSDQN, {"ls_method": "sgd"}),
    ],
)
def test_a_bad_argument_is_named(algorithm, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        algorithm("MlpPolicy", Noise(), **settings)


def test_whole_floats_count():
    model = small(buffer_size=1e2, batch_size=np.int64(4), train_freq=[2.0, "step"]).learn(2e1)
    assert (model.replay_buffer.buffer_size, model._n_updates) == (100, 2)


@pytest.mark.parametrize(
    ("policy", "env", "settings", "message"),
    [
        ("MlpPolicy", "Pendulum-v1", {}, "Discrete action_space"),
        ("RbfPolicy", Noise(IMAGE), {}, "RbfPolicy needs"),
        ("CnnPolicy", Noise(), {}, "MlpPolicy"),
        *(
            ("CnnPolicy", Noise(IMAGE), {"policy_kwargs": {"features_extractor_kwargs": {"n_filters": value}}}, "n_filters")
            for value in (16, [], [8] * 4, [16, 0], "16")
        ),
        ("CnnPolicy", Noise(spaces.Box(0, 1, (2, 40, 40))), {}, "normalize_images=False"),
        ("CnnPolicy", Noise(spaces.Box(0, 255, (4, 84, 84), np.uint8)), {"buffer_size": 10**9}, "GB"),
        ("MlpPolicy", VecFrameStack(VecNormalize(make_vec_env(Noise)), 2), {}, "VecNormalize must come after"),
        (
            "CnnPolicy",
            VecNormalize(make_vec_env(lambda: Noise(spaces.Box(0, 255, (40, 40, 3), np.uint8)))),
            {},
            "VecTransposeImage",
        ),
    ],
)
def test_an_unsuitable_environment_is_refused(policy, env, settings, message):
    with pytest.raises(ValueError, match=message):
        MRLSDQN(policy, env, **settings)


@pytest.mark.parametrize(
    "space", [spaces.Discrete(3, start=1), spaces.MultiDiscrete([[2, 2], [3, 3]]), spaces.Box(0, 1, ()), spaces.Tuple([IMAGE])]
)
def test_an_unreadable_observation_gets_a_wrapper_that_works(space):
    with pytest.raises(ValueError, match="FlattenObservation"):
        small(env=Noise(space))
    assert small(env=gym.wrappers.FlattenObservation(Noise(space))).learn(20)._n_updates == 1


class Faulty(Noise):
    def __init__(self, step, observation=None, reward=None):
        super().__init__()
        self.steps_left, self.observation, self.reward = step, observation, reward

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps_left -= 1
        if self.steps_left == 0:
            observation, reward = observation if self.observation is None else self.observation, self.reward or reward
        return observation, reward, *rest


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize(
    ("step", "fault", "message"),
    [
        (30, {"reward": np.nan}, "a reward of nan"),
        (30, {"observation": np.array([0, np.inf, 0])}, "an observation of inf"),
        (35, {"observation": np.array([np.nan, 0, 0])}, "an observation of nan"),
        (30, {"observation": np.zeros(1)}, r"an observation of shape \(1,\)"),
        (35, {"observation": np.zeros(4)}, r"an observation of shape \(4,\)"),
    ],
)
def test_a_bad_step_stops_the_run_untouched(step, fault, message, normalized):
    env = make_vec_env(lambda: Faulty(step, **fault))
    model, before = small(env=VecNormalize(env) if normalized else env), {}
    with pytest.raises(ValueError, match=f"At step {step} the environment returned {message}"):
        model.learn(60, AtStep(step - 1, lambda model: before.update(tensors(model))))
    assert_same(before, model)
    assert model.replay_buffer.size() == step - 1
    model.learn(20, reset_num_timesteps=False)
    assert all(tensor.isfinite().all() for tensor in tensors(model).values())


@pytest.mark.parametrize(("rewards", "shown"), [([[1], [2]], r"\[\[1\], \[2\]\]"), ([1, None], r"\[1, None\]"), (1, "1,")])
def test_each_environment_must_give_one_number_as_its_reward(rewards, shown):
    env = make_vec_env(Noise, 2)
    step_wait = env.step_wait

    def faulty_step():
        observations, _, *rest = step_wait()
        return observations, np.array(rewards), *rest

    env.step_wait = faulty_step
    model = small(env=env)
    with pytest.raises(ValueError, match=f"At step 1 the environment returned the rewards {shown}"):
        model.learn(20)
    assert model.replay_buffer.size() == 0


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("loss", ["mse", "huber"])
def test_divergence_stops_before_the_weights_change(algorithm, loss):
    model = small(algorithm, loss=loss).learn(40)
    model.replay_buffer.rewards[:] = 3e38
    before = tensors(model)
    with pytest.raises(ValueError, match="diverged by update 7"), np.errstate(over="ignore"):
        model.train(1, 8)
    assert_same(before, model)


def test_frames_that_turn_out_not_to_fit_are_refused_early(monkeypatch):
    model = small(kind="cnn", buffer_size=10_000, learning_starts=10_000)
    # Enough for one frame a step, but these images share nothing and take two.
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 10_000 * 38 * 41 * 1.5}))
    with pytest.raises(ValueError, match="buffer_size=10,000 needs"):
        model.learn(1000)
    assert model.num_timesteps == 257
