"""The default replay buffer."""

from functools import lru_cache
from typing import Any

import numpy as np
import psutil
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from sb3_mrlsq.common.observations import list_parts, map_parts
from sb3_mrlsq.common.replay.batch import Batch, to_device
from sb3_mrlsq.common.replay.frames import FrameArray, FramePool, export_frames, has_large_frames, import_frames

# How much frames share or compress shows only in use, so the memory check is repeated after this many rows.
ROWS_BEFORE_MEASURING = 256
_COLUMNS = ("actions", "rewards", "dones", "timeouts", "episode_ends")
_COLUMN_BYTES = 21


@lru_cache(maxsize=8)
def _discount_tables(gamma: float, n_steps: int) -> tuple[np.ndarray, np.ndarray]:
    """By the offset of a return's last step: the weights of its rewards, and the discount of what follows."""
    powers = (gamma ** np.arange(n_steps + 1.0)).astype(np.float32)
    return np.tril(np.tile(powers[:-1], (n_steps, 1))), powers[1:]


def require_memory(capacity: int, needed: float) -> None:
    available = psutil.virtual_memory().available
    if needed > available:
        raise ValueError(
            f"buffer_size={capacity:,} needs {needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB is free. "
            "Lower buffer_size or, for images, set compress_replay=True."
        )


def _as_row(values: Any, shape: tuple[int, ...]) -> np.ndarray:
    if np.shape(values) == shape:
        return values
    # Discrete observations arrive without their last axis.
    return np.broadcast_to(np.reshape(values, (-1, 1)) if shape[1:] == (1,) else values, shape)


def _differ(first: Any, first_row: int, second: Any, second_row: int) -> np.ndarray:
    """For each environment, whether two stores hold different observations in these rows."""
    if isinstance(first, FrameArray):
        first, second = first.references, second.references
    unequal = first[first_row] != second[second_row]
    return unequal.reshape(len(unequal), -1).any(1)


class CompactReplayBuffer(ReplayBuffer):
    """
    SB3's replay buffer, with each image frame stored once, dict observations, and n-step returns of any length.

    Returns are summed when they are sampled, so stored data do not depend on the discount. A transition's *slot* is
    ``row * n_envs + environment``.

    :param buffer_size: Most transitions kept, over all environments
    :param optimize_memory_usage: Accepted as in SB3; frames are stored once either way
    :param handle_timeout_termination: Bootstrap through time limits
    :param compress: Compress image frames losslessly
    """

    observations: Any
    next_observations: Any

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: th.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        compress: bool = False,
    ) -> None:
        BaseBuffer.__init__(self, max(buffer_size // n_envs, 1), observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = False
        self.handle_timeout_termination = handle_timeout_termination
        self.compress = compress
        self.first_action = int(action_space.start)  # type: ignore[attr-defined]
        self._pools = map_parts(self._make_pool, observation_space)

        self.observations = map_parts(self._allocate, observation_space, self._pools)
        self.next_observations = map_parts(self._allocate, observation_space, self._pools)
        shape = (self.buffer_size, n_envs)
        self.actions = np.zeros((*shape, 1), np.int64)
        self.rewards = np.zeros(shape, np.float32)
        self.dones = np.zeros(shape, np.float32)
        self.timeouts = np.zeros(shape, np.float32)
        # Also set where an environment was reset from outside, and on the newest row, which has no successor yet.
        self.episode_ends = np.zeros(shape, bool)
        self._newest_row_continues = False

    @property
    def capacity(self) -> int:
        return self.buffer_size * self.n_envs

    @property
    def _parts(self) -> list[tuple[str | None, tuple[int, ...], Any, Any]]:
        """For each part of an observation: its key, the shape of one row, and the two stores."""
        shapes, first, second = self.obs_shape, self.observations, self.next_observations
        if isinstance(shapes, dict):
            return [(key, (self.n_envs, *shape), first[key], second[key]) for key, shape in shapes.items()]
        return [(None, (self.n_envs, *shapes), first, second)]

    def _make_pool(self, space: Any) -> FramePool | None:
        if has_large_frames(space.shape, space.dtype):
            return FramePool(space.shape, space.dtype, self.n_envs, self.compress)
        return None

    def _allocate(self, space: Any, pool: FramePool | None) -> FrameArray | np.ndarray:
        if pool is not None:
            return FrameArray(pool, self.buffer_size, self.n_envs)
        return np.zeros((self.buffer_size, self.n_envs, *get_obs_shape(space)), space.dtype)

    def require_room_for(self, capacity: int) -> None:
        """Refuse a buffer like this one, of ``capacity`` transitions, that cannot fit even if every stack slides."""

        def cost(space: Any, pool: FramePool | None) -> int:
            if pool is None:
                return 2 * int(np.prod(space.shape)) * space.dtype.itemsize
            return 2 * 8 * space.shape[0] + (0 if self.compress else pool.frame_bytes)

        each = _COLUMN_BYTES + sum(list_parts(map_parts(cost, self.observation_space, self._pools)))
        require_memory(capacity, capacity * each)

    def add(self, obs: Any, next_obs: Any, action: np.ndarray, reward: np.ndarray, done: np.ndarray, infos: list) -> None:
        row = self.pos
        if row == ROWS_BEFORE_MEASURING and not self.full:
            created = sum(pool.bytes_created for pool in list_parts(self._pools) if pool is not None)
            require_memory(self.capacity, created / row * (self.buffer_size - row))
        breaks = self.dones[row - 1] != 0
        for key, shape, first, second in self._parts:
            first[row] = _as_row(obs if key is None else obs[key], shape)
            # Transitions that are added by hand need not follow on from each other.
            breaks |= _differ(first, row, second, row - 1)
            second[row] = _as_row(next_obs if key is None else next_obs[key], shape)
        self.actions[row, :, 0] = np.ravel(action)
        self.rewards[row] = reward
        self.dones[row] = done
        if self.handle_timeout_termination:
            self.timeouts[row] = [info.get("TimeLimit.truncated", False) for info in infos]
        if self._newest_row_continues:
            self.episode_ends[row - 1] = breaks
        self.episode_ends[row] = True
        self._newest_row_continues = True
        self.pos = (row + 1) % self.buffer_size
        self.full = self.full or self.pos == 0

    def cut_episodes(self) -> None:
        """Say that the environments were reset, so that no return runs from the stored steps into the next ones."""
        self._newest_row_continues = False

    def reset(self) -> None:
        super().reset()
        for pool in filter(None, list_parts(self._pools)):
            pool.bytes_created = 0
        self.cut_episodes()

    def draw(self, count: int, rng: np.random.Generator, progress: float) -> tuple[np.ndarray, th.Tensor | None]:
        """Slots to learn from, and their importance weights if they are not drawn uniformly."""
        # Several times quicker than Generator.integers for a small batch.
        return (rng.random(count) * (self.size() * self.n_envs)).astype(np.int64), None

    def gather(self, slots: np.ndarray, n_steps: int, gamma: float, normalizer: VecNormalize | None = None) -> Batch:
        """The transitions that start at ``slots`` and run for ``n_steps``, or to the end of their episode."""
        reward_weights, discounts = _discount_tables(gamma, n_steps)
        if n_steps == 1:
            last_slots, discount = slots, discounts[0]
            rewards = self._normalize_reward(self.rewards.take(slots), normalizer)
        else:
            paths = (slots[:, None] + np.arange(0, n_steps * self.n_envs, self.n_envs)) % self.capacity
            ends = self.episode_ends.take(paths)
            ends[:, -1] = True
            last = ends.argmax(1)
            last_slots, discount = (slots + last * self.n_envs) % self.capacity, discounts.take(last)
            rewards = (self._normalize_reward(self.rewards.take(paths), normalizer) * reward_weights.take(last, 0)).sum(1)
        continues = self.dones.take(last_slots) <= self.timeouts.take(last_slots)
        return Batch(
            self._read(self.observations, slots, normalizer),
            to_device((self.actions.take(slots) - self.first_action)[:, None], self.device),
            to_device(rewards[:, None], self.device),
            self._read(self.next_observations, last_slots, normalizer),
            to_device((discount * continues)[:, None], self.device),
            slots,
            last_slots,
        )

    def _read(self, store: Any, slots: np.ndarray, normalizer: VecNormalize | None) -> Any:
        def take(part: Any) -> np.ndarray:
            if isinstance(part, FrameArray):
                return part[np.divmod(slots, self.n_envs)]
            return part.reshape(-1, *part.shape[2:]).take(slots, 0)

        values = self._normalize_obs(map_parts(take, store), normalizer)
        return map_parts(lambda part: to_device(part, self.device), values)

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> Any:
        """One-step samples for SB3's ``sample``, with the same use of NumPy's global generator."""
        slots = batch_inds * self.n_envs + np.random.randint(0, self.n_envs, size=len(batch_inds))
        batch = self.gather(slots, 1, 1.0, env)
        samples: Any = DictReplayBufferSamples if isinstance(self.observations, dict) else ReplayBufferSamples
        actions = batch.actions + self.first_action
        return samples(batch.observations, actions, batch.next_observations, 1 - batch.discounts, batch.rewards)

    def get_state(self) -> dict[str, Any]:
        """The filled rows, as views."""
        n_rows = self.size()

        def export(first: Any, second: Any) -> Any:
            return (
                export_frames([first, second], n_rows) if isinstance(first, FrameArray) else [first[:n_rows], second[:n_rows]]
            )

        return {
            "pos": self.pos,
            "full": self.full,
            "newest_row_continues": self._newest_row_continues,
            "observations": map_parts(export, self.observations, self.next_observations),
            **{name: getattr(self, name)[:n_rows] for name in _COLUMNS},
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.pos, self.full, self._newest_row_continues = state["pos"], state["full"], state["newest_row_continues"]
        n_rows = self.size()

        def restore(first: Any, second: Any, exported: Any) -> None:
            if isinstance(first, FrameArray):
                import_frames([first, second], exported)
            else:
                first[:n_rows], second[:n_rows] = exported

        map_parts(restore, self.observations, self.next_observations, state["observations"])
        for name in _COLUMNS:
            getattr(self, name)[:n_rows] = state[name]
