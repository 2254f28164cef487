"""Observations come as one array or as a dict of them."""

from collections.abc import Callable
from typing import Any

from gymnasium import spaces


def map_parts(function: Callable[..., Any], value: Any, *others: Any) -> Any:
    """Apply ``function`` to an observation or a space, or to each entry of a dict of them with the others' same entry."""
    if type(value) is dict or isinstance(value, (dict, spaces.Dict)):
        return {key: function(part, *(other[key] for other in others)) for key, part in value.items()}
    return function(value, *others)


def list_parts(value: Any) -> list[Any]:
    return list(value.values()) if isinstance(value, (dict, spaces.Dict)) else [value]
