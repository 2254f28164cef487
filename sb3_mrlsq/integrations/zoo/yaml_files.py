"""YAML as people type it."""

import os
import re
from pathlib import Path
from typing import Any

import yaml

_DECIMAL = r"(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NUMBER = re.compile(rf"[-+]?{_DECIMAL}(?:\s*/\s*{_DECIMAL})?$")
_PLACEHOLDER_NAME = re.compile(r'in "<(byte|unicode) string>",')
_MERGE = "tag:yaml.org,2002:merge"


def read_yaml(path: str | os.PathLike) -> Any:
    """Read a file without running code. ``1e-3`` and ``1/32`` are numbers, and a repeated key is an error."""
    return parse_yaml(Path(path).read_bytes(), name=os.fspath(path))


def parse_yaml(source: str | bytes, name: str = "the text") -> Any:
    """Parse text as ``read_yaml`` does."""
    try:
        return yaml.load(source, Loader=_Loader)
    except yaml.YAMLError as error:
        raise ValueError(f"Invalid YAML in {name}: {_PLACEHOLDER_NAME.sub('at', str(error))}") from None


def parse_number(text: str) -> int | float | None:
    """Read ``32``, ``1e6``, ``1e-3`` or ``1/32``. The result is ``None`` for anything else."""
    if not _NUMBER.match(text := text.strip().replace("_", "")):
        return None
    if text.lstrip("+-").isdecimal():
        return int(text)
    numerator, _, denominator = text.partition("/")
    if float(denominator or 1) == 0:
        return None
    number = float(numerator) / float(denominator or 1)
    # 1e6 is as often a count as not, and an int serves wherever a float does.
    return int(number) if "e" in text.lower() and number.is_integer() else number


class _Loader(yaml.SafeLoader):
    def resolve(self, kind: type, value: Any, implicit: Any) -> str:
        if kind is yaml.ScalarNode and implicit[0] and _NUMBER.match(value) and parse_number(value) is not None:
            return "!number"
        return super().resolve(kind, value, implicit)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE:
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return node

    def construct_number(self, node: yaml.ScalarNode) -> int | float | str:
        # A tagged value that is no number stays text, for the check that knows its key to report.
        number = parse_number(node.value)
        if number is None:
            return float(node.value.replace(".", "")) if node.value.lower().lstrip("+-") == ".inf" else node.value
        return float(number) if node.tag.endswith("float") else number


_Loader.add_constructor("!number", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)
