"""Lets a user's own ``replay_buffer_class`` serve the training loop."""

from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_mrlsq.common.observations import map_parts
from sb3_mrlsq.common.replay.batch import Batch
from sb3_mrlsq.common.replay.buffer import CompactReplayBuffer, require_memory


def require_room_for_arrays(buffer: ReplayBuffer) -> None:
    """New arrays take no memory until they are filled, so ones that are too large would end the run hours later."""
    parts = [part for value in vars(buffer).values() for part in (value.values() if isinstance(value, dict) else [value])]
    require_memory(buffer.buffer_size * buffer.n_envs, sum(part.nbytes for part in parts if type(part) is np.ndarray))


def make_return_window(buffer: ReplayBuffer, n_steps: int) -> CompactReplayBuffer:
    """Room for the steps whose n-step returns are not complete yet."""
    if np.asarray(buffer.dones).dtype.kind != "f":
        raise ValueError(f"n_steps={n_steps} needs a replay_buffer_class that stores dones as floats. Pass n_steps=1.")
    return CompactReplayBuffer(
        n_steps * buffer.n_envs,
        buffer.observation_space,
        buffer.action_space,
        "cpu",
        buffer.n_envs,
        handle_timeout_termination=buffer.handle_timeout_termination,
    )


def pass_on_oldest_return(window: CompactReplayBuffer, buffer: ReplayBuffer, gamma: float) -> None:
    """
    Add the full window's oldest row to ``buffer`` as n-step transitions.

    SB3's buffers have no column for a discount, so ``done`` carries it: ``gamma * (1 - done)`` is the return's discount.
    """
    slots = window.pos * window.n_envs + np.arange(window.n_envs)
    batch = window.gather(slots, window.buffer_size, gamma)
    buffer.add(
        map_parts(np.asarray, batch.observations),
        map_parts(np.asarray, batch.next_observations),
        window.actions[window.pos, :, 0],
        batch.rewards.numpy()[:, 0],
        1 - batch.discounts.numpy()[:, 0] / (gamma or 1),
        [{"TimeLimit.truncated": False} for _ in slots],
    )


def sample_custom(buffer: Any, count: int, gamma: float, normalizer: VecNormalize | None) -> Batch:
    samples = buffer.sample(count, env=normalizer)
    discounts = getattr(samples, "discounts", None)
    return Batch(
        samples.observations,
        samples.actions.long() - int(buffer.action_space.start),
        samples.rewards,
        samples.next_observations,
        (1 - samples.dones) * (gamma if discounts is None else discounts),
    )
