"""Proportional prioritised replay (Schaul et al., 2016)."""

from numbers import Real
from typing import Any

import numpy as np
import torch as th

from sb3_mrlsq.common.replay.batch import to_device
from sb3_mrlsq.common.replay.buffer import CompactReplayBuffer

SMALLEST_ERROR = 1e-6


class SumTree:
    """Draws indices in proportion to their weights. Wide nodes keep the number of NumPy calls small."""

    WIDTH = 32

    def __init__(self, size: int) -> None:
        self.levels: list[np.ndarray] = []
        while not self.levels or size > 1:
            size = -(-size // self.WIDTH)
            self.levels.append(np.zeros((size, self.WIDTH)))

    def get(self, indices: np.ndarray) -> np.ndarray:
        return self.levels[0].take(indices)

    def set(self, indices: np.ndarray, weights: np.ndarray | float) -> None:
        for level in self.levels:
            level.put(indices, weights)
            indices = indices // self.WIDTH
            # Summed afresh, so that rounding errors do not build up.
            weights = level.take(indices, 0).sum(1)

    def find(self, quantiles: np.ndarray) -> np.ndarray:
        """The indices at these points, in [0, 1), of the cumulative weight."""
        remaining = quantiles * self.levels[-1].sum()
        nodes, rows = np.zeros(len(quantiles), np.int64), np.arange(len(quantiles))
        for level in reversed(self.levels):
            weights = level.take(nodes, 0)
            cumulative = weights.cumsum(1)
            # Rounding must not carry a draw past the last child that has any weight.
            remaining = np.clip(remaining, 0, np.nextafter(cumulative[:, -1], 0))
            children = (cumulative > remaining[:, None]).argmax(1)
            remaining -= cumulative[rows, children] - weights[rows, children]
            nodes = nodes * self.WIDTH + children
        return nodes


class PrioritizedReplayBuffer(CompactReplayBuffer):
    """
    Draws transitions in proportion to a power of their last TD error.

    :param alpha: That power
    :param beta: Power of the importance weights at the start
    :param beta_steps: Steps over which that rises to 1. Left out, it gets there for the run's last sixth
    """

    def __init__(
        self, *args: Any, alpha: float = 0.6, beta: float = 0.0, beta_steps: int | None = None, **kwargs: Any
    ) -> None:
        for name, value in (("alpha", alpha), ("beta", beta)):
            if not 0 <= value <= 1:
                raise ValueError(f"replay_buffer_kwargs: {name} must be between 0 and 1, not {value!r}.")
        if beta_steps is not None and not (isinstance(beta_steps, Real) and beta_steps >= 1):
            raise ValueError(f"replay_buffer_kwargs: beta_steps must be a number of 1 or more, not {beta_steps!r}.")
        super().__init__(*args, **kwargs)
        self.alpha, self.beta, self.beta_steps = alpha, beta, beta_steps
        self.priorities = SumTree(self.capacity)
        self.highest_priority = 1.0

    def add(self, *args: Any, **kwargs: Any) -> None:
        slots = self.pos * self.n_envs + np.arange(self.n_envs)
        super().add(*args, **kwargs)
        self.priorities.set(slots, self.highest_priority)

    def reset(self) -> None:
        super().reset()
        self.priorities = SumTree(self.capacity)

    def draw(self, count: int, rng: np.random.Generator, progress: float) -> tuple[np.ndarray, th.Tensor]:
        slots = self.priorities.find((np.arange(count) + rng.random(count)) / count)
        priorities = self.priorities.get(slots)
        weights = (priorities.min() / priorities) ** (self.beta + (1 - self.beta) * min(progress, 1))
        return slots, to_device(weights.astype(np.float32)[:, None], self.device)

    def update_priorities(self, slots: np.ndarray, errors: np.ndarray) -> None:
        priorities = (np.abs(errors.astype(np.float64)) + SMALLEST_ERROR) ** self.alpha
        self.priorities.set(slots, priorities)
        self.highest_priority = max(self.highest_priority, float(priorities.max()))

    def get_state(self) -> dict[str, Any]:
        priorities = self.priorities.get(np.arange(self.size() * self.n_envs))
        return {**super().get_state(), "priorities": priorities, "highest_priority": self.highest_priority}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        # A uniform buffer's transitions all start level.
        self.highest_priority = state.get("highest_priority", 1.0)
        slots = np.arange(self.size() * self.n_envs)
        priorities = state.get("priorities", np.ones(len(slots)))
        for start in range(0, len(slots), 2**16):
            self.priorities.set(slots[start : start + 2**16], priorities[start : start + 2**16])
