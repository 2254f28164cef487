"""Small environments and models for the tests of the algorithms."""

from copy import deepcopy

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback

from sb3_mrlsq import LSDQN, MRLSDQN, HistoricalBestDQN

ALGORITHMS = [MRLSDQN, HistoricalBestDQN, LSDQN]
VECTOR = spaces.Box(-1, 1, (3,))
IMAGE = spaces.Box(0, 255, (2, 38, 41), np.uint8)
GRID = spaces.Box(0, 1, (6, 6, 3), bool)
MIXED = spaces.Dict({"image": IMAGE, "vector": VECTOR, "choice": spaces.Discrete(4)})
POLICY_SPACES = {
    "mlp": ("MlpPolicy", VECTOR),
    "rbf": ("RbfPolicy", VECTOR),
    "cnn": ("CnnPolicy", IMAGE),
    "grid": ("CnnPolicy", GRID),
    "dict": ("MultiInputPolicy", MIXED),
}


class Noise(gym.Env):
    """Random observations and rewards. Episodes end after 7 steps, by termination or by a time limit."""

    def __init__(self, observation_space=VECTOR, first_action=0):
        self.observation_space = deepcopy(observation_space)
        self.action_space = spaces.Discrete(3, start=first_action)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.age = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.age += 1
        ended, by_limit = self.age == 7, self.np_random.random() < 0.5
        return (
            self.observation_space.sample(),
            self.np_random.normal() + action,
            ended and not by_limit,
            ended and by_limit,
            {},
        )


def small(algorithm=MRLSDQN, kind="mlp", env=None, **settings):
    """A model that starts learning after 16 steps."""
    policy, space = POLICY_SPACES[kind]
    defaults = {"learning_starts": 16, "buffer_size": 64, "batch_size": 8, "train_freq": 4, "target_update_interval": 12}
    defaults |= {"seed": 0, "device": "cpu", "exploration_steps": None if "exploration_fraction" in settings else 40}
    defaults["policy_kwargs"] = {
        "mlp": {"net_arch": [16]},
        "rbf": {"features_extractor_kwargs": {"n_components": 4, "n_samples": 100}},
        "cnn": {"features_extractor_kwargs": {"features_dim": 16}},
        "grid": {"features_extractor_kwargs": {"features_dim": 16}},
        "dict": {"features_extractor_kwargs": {"cnn_output_dim": 8}, "net_arch": [16]},
    }[kind] | settings.pop("policy_kwargs", {})
    if algorithm is LSDQN:
        defaults["ls_interval"] = 24
    return algorithm(policy, Noise(space) if env is None else env, **defaults | settings)


def tensors(model):
    """A copy of everything that a model has learnt, by name."""

    def walk(prefix, value):
        if isinstance(value, th.Tensor):
            yield prefix, value.clone()
        elif isinstance(value, dict):
            for key, item in value.items():
                yield from walk(f"{prefix}/{key}", item)

    return dict(walk("", model.get_parameters()))


def assert_same(first, second):
    first, second = (value if isinstance(value, dict) else tensors(value) for value in (first, second))
    th.testing.assert_close(first, second, rtol=0, atol=0)


class AtStep(BaseCallback):
    """Calls ``action(model)`` once, at the first ``event`` from ``step`` on. Stops training if it returns ``False``."""

    def __init__(self, step, action, event="step"):
        super().__init__()
        self.step, self.action, self.event = step, action, event

    def fire(self, event):
        if event == self.event and self.model.num_timesteps >= self.step:
            self.event = None
            return self.action(self.model) is not False
        return True

    def _on_step(self):
        return self.fire("step")

    def _on_rollout_start(self):
        self.fire("rollout_start")

    def _on_rollout_end(self):
        self.fire("rollout_end")
