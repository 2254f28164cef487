"""Suggestions for misspelt names."""

from collections.abc import Iterable
from difflib import get_close_matches


def closest(word: object, choices: Iterable[object], cutoff: float = 0.6) -> str | None:
    """Return the choice most like ``word``, ignoring case, if any is alike."""
    by_lower_case = {str(choice).lower(): str(choice) for choice in choices}
    matches = get_close_matches(str(word).lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def did_you_mean(word: object, choices: Iterable[object], cutoff: float = 0.6) -> str:
    """Return a sentence to append to an error message, or nothing."""
    match = closest(word, choices, cutoff)
    return "" if match is None else f" Did you mean {match!r}?"
