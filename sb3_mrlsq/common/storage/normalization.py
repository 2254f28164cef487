"""``VecNormalize`` as plain data."""

from copy import deepcopy
from typing import Any

from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

_SETTINGS = ("norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon", "norm_obs_keys")


def normalization_state(normalizer: VecNormalize) -> dict[str, Any]:
    statistics = {name: value for name, value in vars(normalizer).items() if name in ("obs_rms", "ret_rms")}
    return {"settings": {name: getattr(normalizer, name) for name in _SETTINGS}, "statistics": deepcopy(statistics)}


def restore_normalization(env: VecEnv, state: dict[str, Any]) -> VecEnv:
    """Put ``state`` into the environment's ``VecNormalize``, adding one on the outside if it has none."""
    settings = {name: state["settings"][name] for name in _SETTINGS}
    normalizer = unwrap_vec_normalize(env)
    if normalizer is None:
        env = normalizer = VecNormalize(env, **settings)
    vars(normalizer).update(settings)
    for name in {"obs_rms", "ret_rms"} & state["statistics"].keys():
        setattr(normalizer, name, deepcopy(state["statistics"][name]))
    return env
