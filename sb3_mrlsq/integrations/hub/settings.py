"""A run's settings as plain data that is fit to publish."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from rl_zoo3.utils import get_saved_hyperparams
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecFrameStack, unwrap_vec_wrapper

from sb3_mrlsq.integrations.hub.privacy import refuse_paths_in_settings
from sb3_mrlsq.integrations.zoo.run_folder import RunFolder
from sb3_mrlsq.integrations.zoo.settings import check_settings, setting_annotations

_NEEDED_TO_PLAY = ("env_wrapper", "vec_env_wrapper", "env_kwargs", "normalize", "frame_stack")
_OF_THE_PROCESS = {"tensorboard_log", "verbose", "device"}
_NAMED_CLASSES = ("env_wrapper", "vec_env_wrapper", "policy")


@dataclass(frozen=True)
class SharedSettings:
    """
    :param config: The run's hyperparameters, with its environment's arguments under ``env_kwargs``.
    :param arguments: The few command-line arguments that say nothing of the user's machine or accounts.
    :param left_out: Training settings that were objects with no text form.
    """

    config: dict[str, Any]
    arguments: dict[str, Any]
    left_out: list[str]


def shared_settings(run: RunFolder, env_kwargs: dict[str, Any]) -> SharedSettings:
    """:param env_kwargs: Environment arguments that replace the run's."""
    entry, arguments = run.read_settings("config.yml"), run.read_settings("args.yml")
    # Callbacks write to the user's folders and services, and do not change what is learnt.
    entry.pop("callback", None)
    if env_kwargs := (arguments.get("env_kwargs") or entry.get("env_kwargs") or {}) | env_kwargs:
        entry["env_kwargs"] = env_kwargs
    if isinstance(entry.get("normalize"), str):
        entry["normalize"] = get_saved_hyperparams(str(run.settings))[0]["normalize_kwargs"] or True
    config, left_out = {}, []
    for key, value in entry.items():
        try:
            config[key] = _as_text(key, value)
        except TypeError as error:
            if key in _NEEDED_TO_PLAY:
                raise ValueError(f"{key} cannot be shared: {error}") from None
            left_out.append(key)
    refuse_paths_in_settings(config)
    public = {key: arguments[key] for key in ("algo", "env", "seed", "gym_packages") if key in arguments}
    return SharedSettings(config, _plain(public) | {"env_kwargs": config.get("env_kwargs")}, left_out)


def model_entry(model: BaseAlgorithm, env_settings: dict[str, Any]) -> dict[str, Any]:
    """What ``config.yml`` would hold for a model that was trained from Python."""
    check_settings(type(model), env_settings)
    attributes = {name: getattr(model, name, None) for name in setting_annotations(type(model)).keys() - _OF_THE_PROCESS}
    entry: dict[str, Any] = {name: value for name, value in attributes.items() if isinstance(value, int | float | str)}
    entry |= env_settings
    if model.get_vec_normalize_env():
        entry["normalize"] = True
    if model.env and (stack := unwrap_vec_wrapper(model.env, VecFrameStack)):
        # The zoo's frame_stack would come after normalisation, where training cannot have had it.
        stacking = {"stable_baselines3.common.vec_env.VecFrameStack": {"n_stack": stack.stacked_obs.n_stack}}
        entry["vec_env_wrapper"] = [*wrapper_list(entry, "vec_env_wrapper"), stacking]
    return entry


def wrapper_list(entry: dict[str, Any], key: str) -> list[Any]:
    """The zoo takes one wrapper or a list of them."""
    wrappers = entry.get(key) or []
    return wrappers if isinstance(wrappers, list) else [wrappers]


def _as_text(key: str, value: Any) -> Any:
    try:
        return _plain(value, name_classes=key in _NAMED_CLASSES)
    except TypeError:
        if key != "policy_kwargs":
            raise
        return _expression(value)


def _plain(value: Any, name_classes: bool = False) -> Any:
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, name_classes) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str):
        return str(value)
    if value is None or type(value) in (bool, int, float):
        return value
    if name_classes and isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__}"
    raise TypeError(f"{value!r} is not a number, text, a list or a mapping.")


def _expression(value: Any) -> str:
    """The form in which hyperparameter files name classes, such as ``{'activation_fn': th.nn.modules.activation.Tanh}``."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_expression(item)}" for key, item in value.items()) + "}"
    if isinstance(value, type) and value.__module__.startswith("torch."):
        return f"th.{value.__module__.removeprefix('torch.')}.{value.__qualname__}"
    return repr(_plain(value))
