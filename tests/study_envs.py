"""An environment whose returns are known in advance, and that can fail on request."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np


class Staircase(gym.Env):
    """
    Episode n lasts five steps and pays n on each, whatever the agent does.

    :param trouble: "raise", "crash" or "endless".
    :param trap: A folder. While it holds a file "armed", a run with seed 1 writes its process id there and hangs.
    """

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, trouble=None, trap=None):
        self.trouble, self.trap, self.episode, self.steps = trouble, trap, 0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.trouble == "raise":
            raise RuntimeError("the simulator fell over")
        if self.trouble == "crash":
            os._exit(1)
        self.episode, self.steps = self.episode + 1, 0
        if self.trap and self.np_random_seed == 1 and self.episode == 3 and Path(self.trap, "armed").exists():
            Path(self.trap, "armed").rename(Path(self.trap, f"{os.getpid()}.pid"))
            time.sleep(600)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.zeros(1, np.float32), float(self.episode), self.steps == 5 and self.trouble != "endless", False, {}


def wait_until(condition):
    """Give the first true result. The deadline only keeps a broken test from hanging."""
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def trapped_process(trap):
    return int(wait_until(lambda: next(trap.glob("*.pid"), None)).stem)


gym.register("Staircase-v0", Staircase)
