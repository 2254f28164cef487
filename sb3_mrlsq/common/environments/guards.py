"""Stops a bad step before it reaches the replay buffer, the weights or ``VecNormalize``'s statistics."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from sb3_mrlsq.common.observations import map_parts

RAW_TERMINAL = "raw_terminal_observation"


class BadStepError(ValueError):
    """The environment returned something that cannot be learnt from."""


def _check_finite(values: Any, what: str) -> None:
    values = np.asarray(values)
    if values.dtype.kind == "f" and np.count_nonzero(np.isfinite(values)) != values.size:
        index = tuple(np.argwhere(~np.isfinite(values))[0].tolist())
        raise BadStepError(f"{what} of {values[index]}, at index {list(index)}")


def _check_shape(space: Any, values: Any, batch: tuple[int, ...] = ()) -> None:
    shape = values.shape if type(values) is np.ndarray else np.shape(values)
    if shape != batch + space.shape:
        raise BadStepError(f"an observation of shape {shape[len(batch) :]}, where its space has {space.shape}")


def check_observations(observations: Any, space: Any, batch: tuple[int, ...]) -> None:
    def check(part_space: Any, part: Any) -> None:
        _check_shape(part_space, part, batch)
        _check_finite(part, "an observation")

    map_parts(check, space, observations)


def _check_rewards(rewards: np.ndarray, batch: tuple[int, ...]) -> None:
    if rewards.shape != batch or rewards.dtype.kind not in "biuf":
        raise BadStepError(f"the rewards {rewards.tolist()}, where each environment must give one number")
    _check_finite(rewards, "a reward")


def _checked_step(step_wait: Callable, space: Any, batch: tuple[int, ...], keep_raw_terminal: bool) -> Any:
    observations, rewards, _, infos = result = step_wait()
    _check_rewards(np.asarray(rewards), batch)
    check_observations(observations, space, batch)
    for info in infos:
        if (terminal := info.get("terminal_observation")) is not None:
            check_observations(terminal, space, ())
            if keep_raw_terminal:
                # VecNormalize is about to replace it by a clipped one.
                info[RAW_TERMINAL] = terminal
    return result


def _checked_reset(reset: Callable, space: Any, batch: tuple[int, ...]) -> Any:
    observations = reset()
    check_observations(observations, space, batch)
    return observations


def _checked_save(save: Callable, space: Any, index: int, observation: Any) -> None:
    """``DummyVecEnv`` copies each observation into an array, which would stretch a scalar to any shape."""
    map_parts(_check_shape, space, observation)
    save(index, observation)


@contextmanager
def guarded(env: VecEnv, normalizer: VecNormalize | None) -> Iterator[None]:
    """
    Check every step and reset of ``env``, below ``normalizer`` if there is one.

    The methods are replaced for the duration, as one more wrapper would break SB3's ``sync_envs_normalization``. They are
    partials, not closures, so that a deep copy of the environment steps itself and not the original.
    """
    source, base = env if normalizer is None else normalizer.venv, env.unwrapped
    expected = (source.observation_space, (source.num_envs,))
    step_wait = partial(_checked_step, source.step_wait, *expected, normalizer is not None)
    with ExitStack() as stack:
        stack.enter_context(
            patch.multiple(source, step_wait=step_wait, reset=partial(_checked_reset, source.reset, *expected))
        )
        if isinstance(base, DummyVecEnv):
            stack.enter_context(
                patch.object(base, "_save_obs", partial(_checked_save, base._save_obs, base.observation_space))
            )
        yield
