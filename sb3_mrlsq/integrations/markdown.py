"""Markdown in which names and values from users stay text."""

import re
from collections.abc import Mapping, Sequence

# An underscore inside a word has no meaning in Markdown.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#{}]|(?<![^\W_])_|_(?![^\W_])")


def text(value: str) -> str:
    """One line that renders as ``value``."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(value.split()))


def code_block(code: str, language: str) -> str:
    """A block whose fence is longer than any that it holds."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code.strip()}\n{fence}"


def table(rows: Sequence[Mapping[str, str]]) -> str:
    """A table of rows that share their keys; no rows give no text."""
    if not rows:
        return ""
    header = [text(name) for name in rows[0]]
    lines = [header, ["---"] * len(header), *([text(cell) for cell in row.values()] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
