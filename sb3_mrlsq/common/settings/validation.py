"""Checks that turn a bad argument into a message that names it, before anything is built."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.type_aliases import TrainFreq
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize

from sb3_mrlsq.common.observations import list_parts

_COUNTS = {
    "buffer_size": (1, math.inf),
    "learning_starts": (0, math.inf),
    "batch_size": (1, 2**20),
    "gradient_steps": (-1, math.inf),
    "n_steps": (1, 1_000),
    "target_update_interval": (1, math.inf),
    "exploration_steps": (0, math.inf),
    "exploration_hold": (1, 10_000),
    "n_targets": (1, 1_000),
    "n_best": (0, 1_000),
    "max_snapshot_age": (0, math.inf),
    "ls_interval": (1, math.inf),
    "seed": (0, 2**32 - 1),
}
_Rule = tuple[str, Callable[[Any], bool]]
_POSITIVE: _Rule = ("a positive number", lambda value: 0 < value < math.inf)
_NON_NEGATIVE: _Rule = ("a number that is not negative", lambda value: 0 <= value < math.inf)
_SHARE: _Rule = ("a number from 0 to 1", lambda value: 0 <= value <= 1)
_NUMBERS: dict[str, _Rule] = {
    "learning_rate": _NON_NEGATIVE,
    "tau": _SHARE,
    "gamma": _SHARE,
    "exploration_fraction": _NON_NEGATIVE,
    "exploration_initial_eps": _SHARE,
    "exploration_final_eps": _SHARE,
    "max_grad_norm": ("a positive number", lambda value: value > 0),
    "rls_alpha": _POSITIVE,
    "rls_forgetting": ("a number above 0 and at most 1", lambda value: 0 < value <= 1),
    "rls_k": _POSITIVE,
    "rls_l1": _NON_NEGATIVE,
    "ls_regularization": _POSITIVE,
}
_CHOICES: dict[str, tuple] = {
    "head": ("adam", "rls", "ls"),
    "loss": ("huber", "mse"),
    "feature_norm": ("none", "batch", "running"),
    "precision": ("auto", "float32", "bfloat16"),
    "rls_covariance": ("mean", "full"),
    "ls_method": ("fqi", "lspi"),
    "target_rule": ("choose", "max"),
    "double_q": (False, True),
    "prioritized_replay": (False, True),
    "compress_replay": (False, True),
}
# SB3's own default is not None for these, and no recipe fills them.
_REQUIRED = ("tau", "gamma", "precision", "target_rule")
_ALTERNATIVES = {"exploration_fraction": "exploration_steps", "exploration_steps": "exploration_fraction"}


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def as_count(name: str, value: Any, lowest: float, highest: float = math.inf) -> int:
    """``value`` as an integer. A whole float such as ``1e6`` counts as one."""
    if not (_is_number(value) and math.isfinite(value) and value == int(value) and lowest <= value <= highest):
        limits = f"of at least {lowest}" if highest == math.inf else f"from {lowest} to {highest:,}"
        raise ValueError(f"{name} must be a whole number {limits}, not {value!r}.")
    return int(value)


def find_conflict(name: str, value: Any, others: dict[str, Any]) -> str | None:
    """Why a setting cannot stand beside ``others``, which need not be complete."""
    prefix = name.partition("_")[0]
    if prefix in ("rls", "ls") and others.get("head", prefix) != prefix:
        return f"{name} belongs to head={prefix!r}, and would do nothing with head={others['head']!r}."
    if name in _ALTERNATIVES and others.get(_ALTERNATIVES[name]) is not None:
        return "Give exploration_fraction or exploration_steps, not both."
    if name == "max_snapshot_age" and value and others.get("n_best") == 0:
        return "max_snapshot_age limits the best snapshots, and would do nothing with n_best=0."
    if name in ("prioritized_replay", "compress_replay") and value and others.get("replay_buffer_class") is not None:
        return f"{name} needs the default buffer: leave replay_buffer_class out."
    return None


def check_settings(settings: dict[str, Any]) -> None:
    """Check each value that was given, and turn whole floats and NumPy scalars into Python's own numbers."""
    for name in (*_COUNTS, *_NUMBERS, *_CHOICES):
        value = settings[name]
        if (value is None and name not in _REQUIRED) or (name == "learning_rate" and callable(value)):
            continue
        if name in _COUNTS:
            settings[name] = as_count(name, value, *_COUNTS[name])
        elif name in _NUMBERS:
            description, holds = _NUMBERS[name]
            if not (_is_number(value) and holds(value)):
                raise ValueError(f"{name} must be {description}, not {value!r}.")
            settings[name] = float(value)
        elif value not in _CHOICES[name]:
            raise ValueError(f"{name} must be one of {', '.join(map(repr, _CHOICES[name]))}, not {value!r}.")
        if conflict := find_conflict(name, value, settings):
            raise ValueError(conflict)

    train_freq = settings["train_freq"]
    if train_freq is not None and not isinstance(train_freq, TrainFreq):
        count, *unit = train_freq if isinstance(train_freq, (tuple, list)) and len(train_freq) == 2 else (train_freq, "step")
        settings["train_freq"] = (as_count("train_freq", count, 1), *unit)
    for name, argument in (("feature_norm", "feature_norm"), ("rls_head", "head")):
        if name in settings["policy_kwargs"]:
            raise ValueError(f"policy_kwargs cannot set {name}: pass {argument} to the algorithm itself.")


def check_spaces(observation_space: spaces.Space, action_space: spaces.Space) -> None:
    if not isinstance(action_space, spaces.Discrete):
        raise ValueError(f"env: Q-learning needs a Discrete action_space, not {action_space}.")
    for part in list_parts(observation_space):
        if isinstance(part, spaces.Discrete):
            readable = part.start == 0
        elif isinstance(part, spaces.MultiDiscrete):
            readable = part.nvec.ndim == 1 and not np.any(part.start)
        else:
            readable = isinstance(part, (spaces.Box, spaces.MultiBinary)) and len(part.shape) > 0
        if not readable:
            raise ValueError(
                f"env: the networks cannot read the observation_space {part}. "
                "Wrap the environment in gymnasium.wrappers.FlattenObservation."
            )


def check_wrapper_order(env: VecEnv) -> None:
    """Replay stores what ``VecNormalize`` receives, so nothing above it may change the observations."""
    layer = env
    while isinstance(layer, VecEnvWrapper):
        inner = layer.venv
        if isinstance(layer, VecNormalize) and _shapes(layer) != _shapes(env):
            raise ValueError(
                "env: VecNormalize must come after the wrappers that reshape observations. The order is "
                "VecNormalize(VecTransposeImage(VecFrameStack(env))), leaving out those that you do not need."
            )
        layer = inner


def _shapes(env: VecEnv) -> list:
    return [part.shape for part in list_parts(env.observation_space)]
