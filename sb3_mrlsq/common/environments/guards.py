"""Stops a bad step before it reaches the replay buffer, the weights or ``VecNormalize``'s statistics."""

from collections.abc import Iterator
from contextlib import contextmanager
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


def _check_shape(values: Any, space: Any, batch: tuple[int, ...] = ()) -> None:
    shape = values.shape if type(values) is np.ndarray else np.shape(values)
    if shape != batch + space.shape:
        raise BadStepError(f"an observation of shape {shape[len(batch) :]}, where its space has {space.shape}")


def check_observations(observations: Any, space: Any, batch: tuple[int, ...]) -> None:
    def check(part_space: Any, part: Any) -> None:
        _check_shape(part, part_space, batch)
        _check_finite(part, "an observation")

    map_parts(check, space, observations)


@contextmanager
def guarded(env: VecEnv, normalizer: VecNormalize | None) -> Iterator[None]:
    """
    Check every step and reset of ``env``, below ``normalizer`` if there is one.

    The methods are replaced for the duration, as one more wrapper would break SB3's ``sync_envs_normalization``.
    """
    source = env if normalizer is None else normalizer.venv
    step_wait, reset, space, batch = source.step_wait, source.reset, source.observation_space, (source.num_envs,)

    def checked_step_wait() -> Any:
        observations, rewards, _, infos = result = step_wait()
        _check_finite(rewards, "a reward")
        check_observations(observations, space, batch)
        for info in infos:
            if (terminal := info.get("terminal_observation")) is not None:
                check_observations(terminal, space, ())
                if normalizer is not None:
                    # VecNormalize is about to replace it by a clipped one.
                    info[RAW_TERMINAL] = terminal
        return result

    def checked_reset() -> Any:
        observations = reset()
        check_observations(observations, space, batch)
        return observations

    with patch.multiple(source, step_wait=checked_step_wait, reset=checked_reset), _no_broadcasting(env.unwrapped):
        yield


@contextmanager
def _no_broadcasting(env: VecEnv) -> Iterator[None]:
    """``DummyVecEnv`` copies each observation into an array, which would stretch a scalar to any shape."""
    if not isinstance(env, DummyVecEnv):
        yield
        return
    save, space = env._save_obs, env.observation_space

    def checked_save(index: int, observation: Any) -> None:
        map_parts(lambda part_space, part: _check_shape(part, part_space), space, observation)
        save(index, observation)

    with patch.object(env, "_save_obs", checked_save):
        yield
