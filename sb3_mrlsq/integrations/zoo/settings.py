"""Check an entry's keys and values against the algorithm's constructor, before anything is built."""

import inspect
import math
from collections.abc import Callable
from types import UnionType
from typing import Any, Union, get_args, get_origin

from sb3_mrlsq.integrations.zoo.spelling import did_you_mean
from sb3_mrlsq.integrations.zoo.yaml_files import parse_number

_ZOO_COUNTS = ("n_timesteps", "n_envs", "frame_stack")
_ZOO_SETTINGS: dict[str, Any] = {
    "n_timesteps": int,
    "n_envs": int,
    "frame_stack": int,
    "env_kwargs": dict,
    "normalize": bool | dict | str,
    **dict.fromkeys(("monitor_kwargs", "env_wrapper", "vec_env_wrapper", "callback", "noise_type", "noise_std"), Any),
}
COMMAND_LINE_FLAGS = {
    "env": "--env",
    "seed": "--seed",
    "verbose": "--verbose",
    "device": "--device",
    "tensorboard_log": "--tensorboard-log",
}
_SCHEDULES = ("learning_rate", "clip_range", "clip_range_vf", "delta_std")


def check_settings(algorithm: type, entry: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of ``entry`` in which each value has the type that its key needs."""
    annotations = setting_annotations(algorithm)
    checked = {}
    for key, value in entry.items():
        if key in COMMAND_LINE_FLAGS:
            raise ValueError(f"{key!r} is not a hyperparameter: set it with {COMMAND_LINE_FLAGS[key]}.")
        if key not in annotations:
            raise ValueError(f"{algorithm.__name__} has no hyperparameter {key!r}.{did_you_mean(key, annotations)}")
        checked[key] = _convert(key, copy_containers(value), annotations[key])
        if key in _ZOO_COUNTS and checked[key] < 1:
            raise ValueError(f"{key} must be at least 1, not {value!r}.")
    if "policy" in checked:
        _check_policy(checked["policy"], getattr(algorithm, "policy_aliases", {}))
    return checked


def _check_policy(policy: Any, names: dict[str, type]) -> None:
    is_path = isinstance(policy, str) and "." in policy.strip(".")
    if not (is_path or isinstance(policy, type) or str(policy) in names):
        raise ValueError(f"policy must be {', '.join(names)} or module.Class, not {policy!r}.{did_you_mean(policy, names)}")


def copy_containers(value: Any) -> Any:
    """Copy nested lists and dicts, which the zoo and SB3 change in place, but not the objects in them."""
    if isinstance(value, dict):
        return {key: copy_containers(item) for key, item in value.items()}
    return [copy_containers(item) for item in value] if isinstance(value, list) else value


def setting_annotations(algorithm: type) -> dict[str, Any]:
    """Return the type of each key that an entry may hold, following ``**kwargs`` up to the base classes."""
    annotations = dict(_ZOO_SETTINGS)
    for base in algorithm.__mro__:
        if (constructor := vars(base).get("__init__")) is None:
            continue
        parameters = list(inspect.signature(constructor).parameters.values())[1:]
        named = [parameter for parameter in parameters if parameter.kind is not parameter.VAR_KEYWORD]
        annotations = {each.name: each.annotation for each in named if not each.name.startswith("_")} | annotations
        if len(named) == len(parameters):
            break
    return annotations


def _convert(key: str, value: Any, annotation: Any) -> Any:
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    types = {get_origin(member) or member for member in members}
    if value in (None, "None") and type(None) in types and (value is None or types & {int, float, bool}):
        return None
    if key in _SCHEDULES and isinstance(value, str) and value.startswith("lin_"):
        return f"lin_{_number(key, value.removeprefix('lin_'), whole=False)}"
    if (Callable in types and callable(value)) or (tuple in types and _is_frequency(value)):
        return value
    if types & {int, float} and not (str in types and isinstance(value, str)):
        return _number(key, value, whole=float not in types)
    if bool in types and isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    if types <= {bool, type(None)} and not isinstance(value, bool):
        raise ValueError(f"{key} must be true or false, not {value!r}.")
    if annotation is dict and not isinstance(value, dict):
        raise ValueError(f"{key} must be a mapping of names to values, not {value!r}.")
    return value


def _is_frequency(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[1], str)


def _number(key: str, value: Any, whole: bool) -> int | float:
    number = parse_number(value) if isinstance(value, str) else value
    if isinstance(number, bool) or not isinstance(number, int | float) or math.isnan(number):
        raise ValueError(f"{key} must be a number such as {'10000 or 1e4' if whole else '0.5, 1e-3 or 1/32'}, not {value!r}.")
    if whole and not float(number).is_integer():
        raise ValueError(f"{key} must be a whole number, not {value!r}.")
    return int(number) if whole else float(number)
