"""
Values as JSON that keeps their types.

JSON's own scalars and lists stand for themselves. Anything else is an object with one key, which names its type. Bulk data
and objects that only pickle can describe go to an :class:`Attachments`.
"""

import base64
import math
from collections import OrderedDict, deque
from importlib import import_module
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

# A file may name a class only from these packages, and only a layer, policy, optimiser or buffer.
_TRUSTED_PACKAGES = ("torch.nn.modules.", "torch.optim.", "stable_baselines3.", "sb3_mrlsq.common.")
_TRUSTED_BASES = (th.nn.Module, th.optim.Optimizer, BaseBuffer)
# Objects that their attributes describe in full.
_RECORDS = {
    "stable_baselines3.common.utils:ConstantSchedule",
    "stable_baselines3.common.utils:FloatSchedule",
    "stable_baselines3.common.utils:LinearSchedule",
    "stable_baselines3.common.running_mean_std:RunningMeanStd",
    "rl_zoo3.utils:SimpleLinearSchedule",
}
_SPACE_ARGUMENTS: dict[type, tuple[str, ...]] = {
    spaces.Box: ("low", "high", "shape", "dtype"),
    spaces.Discrete: ("n", "start", "dtype"),
    spaces.MultiDiscrete: ("nvec", "start", "dtype"),
    spaces.MultiBinary: ("n",),
}


class Attachments:
    """Where bulk data go. This class writes arrays and bytes into the JSON itself, and refuses anything else."""

    def put(self, kind: str, value: Any) -> Any:
        if kind == "array":
            return [value.dtype.str, list(value.shape), self.put("chunks", [value.tobytes()])]
        if kind == "chunks":
            return [base64.b64encode(chunk).decode() for chunk in value]
        raise TypeError(f"{value!r} cannot be stored as plain data.")

    def get(self, kind: str, reference: Any) -> Any:
        if kind == "array":
            dtype, shape, chunks = reference
            return np.frombuffer(self.get("chunks", chunks)[0], dtype).reshape(shape).copy()
        if kind == "chunks":
            return [base64.b64decode(chunk) for chunk in reference]
        raise ValueError(f"A stored value of type {kind!r} is not plain data.")


def _name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _find(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(import_module(module), attribute)


def _is_trusted_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, _TRUSTED_BASES) and value.__module__.startswith(_TRUSTED_PACKAGES)


def encode(value: Any, store: Attachments) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return value if math.isfinite(value) else {"float": repr(value)}
    if kind is list and value and all(type(item) is bytes for item in value):
        return {"chunks": store.put("chunks", value)}
    if kind is list:
        return [encode(item, store) for item in value]
    if kind is np.ndarray and not value.dtype.hasobject:
        return {"array": store.put("array", value)}
    if isinstance(value, th.Tensor):
        return {"tensor": store.put("tensor", value)}
    if kind in (dict, OrderedDict) and all(type(key) is str for key in value):
        return {"dict": {key: encode(item, store) for key, item in value.items()}}
    described = _describe(value)
    if described is None:
        return {"pickle": store.put("pickle", value)}
    return {described[0]: encode(described[1], store)}


def _describe(value: Any) -> tuple[str, Any] | None:
    """The value's type and the simpler data that ``_BUILDERS`` makes it from."""
    kind = type(value)
    if kind in (dict, OrderedDict):
        return "pairs", [list(pair) for pair in value.items()]
    if kind in (tuple, set):
        return kind.__name__, list(value)
    if kind is deque:
        return "deque", [list(value), value.maxlen]
    if kind is bytes:
        return "bytes", [value]
    if isinstance(value, (np.number, np.bool_)):
        return "scalar", [value.dtype.name, value.item()]
    if isinstance(value, np.dtype):
        return "dtype", value.name
    if kind is TrainFreq:
        return "train_freq", [value.frequency, value.unit.value]
    if kind is spaces.Dict:
        return "dict_space", [list(pair) for pair in value.items()]
    if kind in _SPACE_ARGUMENTS:
        return "space", [kind.__name__, {name: getattr(value, name) for name in _SPACE_ARGUMENTS[kind]}]
    if _name(kind) in _RECORDS:
        return "record", [_name(kind), vars(value)]
    if _is_trusted_class(value):
        return "class", _name(value)
    return None


def _build_record(data: list) -> Any:
    name, attributes = data
    if name not in _RECORDS:
        raise ValueError(f"{name} is not a type that a file may hold.")
    record = object.__new__(_find(name))
    vars(record).update(attributes)
    return record


def _build_class(name: str) -> type:
    if not (name.startswith(_TRUSTED_PACKAGES) and _is_trusted_class(_find(name))):
        raise ValueError(f"{name} is not a class that a file may name.")
    return _find(name)


_BUILDERS: dict[str, Any] = {
    "float": float,
    "pairs": dict,
    "tuple": tuple,
    "set": set,
    "deque": lambda data: deque(*data),
    "bytes": lambda data: data[0],
    "scalar": lambda data: np.dtype(data[0]).type(data[1]),
    "dtype": np.dtype,
    "train_freq": lambda data: TrainFreq(data[0], TrainFrequencyUnit(data[1])),
    "dict_space": lambda data: spaces.Dict([tuple(pair) for pair in data]),
    "space": lambda data: {kind.__name__: kind for kind in _SPACE_ARGUMENTS}[data[0]](**data[1]),
    "record": _build_record,
    "class": _build_class,
}


def decode(data: Any, store: Attachments) -> Any:
    if isinstance(data, list):
        return [decode(item, store) for item in data]
    if not isinstance(data, dict):
        return data
    ((kind, content),) = data.items()
    if kind == "dict":
        return {key: decode(item, store) for key, item in content.items()}
    if kind in _BUILDERS:
        return _BUILDERS[kind](decode(content, store))
    return store.get(kind, content)
