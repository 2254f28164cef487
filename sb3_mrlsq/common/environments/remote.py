"""Running a function on each Gymnasium environment of a ``VecEnv``, in whichever process it lives."""

from collections.abc import Callable
from functools import partial
from typing import Any

from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

_ENTRY = "sb3_mrlsq_call"


def _call(env: Any, function: Callable[..., Any], *args: Any) -> Any:
    return function(env, *args)


class _AddsEntry(type):
    def __instancecheck__(cls, env: Any) -> bool:
        setattr(env, _ENTRY, partial(_call, env))
        return True


class _Entry(metaclass=_AddsEntry):
    """Of SB3's worker commands, only ``is_wrapped`` hands the environment to a caller's code: to ``isinstance``."""


def can_reach(env: VecEnv) -> bool:
    if isinstance(env, SubprocVecEnv):
        return all(env.env_is_wrapped(_Entry))  # type: ignore[arg-type]
    return isinstance(env, DummyVecEnv)


def call_on(env: VecEnv, index: int, function: Callable[..., Any], *args: Any) -> Any:
    """``function(environment, *args)``, for an ``env`` that :func:`can_reach` accepted. It must not raise."""
    if isinstance(env, DummyVecEnv):
        return function(env.envs[index], *args)
    return env.env_method(_ENTRY, function, *args, indices=[index])[0]
