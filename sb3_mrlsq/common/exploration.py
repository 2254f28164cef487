"""Which environments act at random, and how: epsilon-greedy, with random actions that may last (Dabney et al., 2021)."""

from functools import cache

import numpy as np
from gymnasium import spaces

#: For each exploring environment's index, its action and the steps that are left of it.
Held = dict[int, tuple[int, int]]


@cache
def _durations(longest: int) -> tuple[np.ndarray, float]:
    """The cumulative distribution and the mean of a duration n, whose chance goes as 1 / n^2 up to ``longest``."""
    steps = np.arange(1.0, longest + 1)
    chances = steps**-2 / np.sum(steps**-2)
    return np.cumsum(chances)[:-1], float(chances @ steps)


def draw_random_actions(coins: list[float], rate: float, space: spaces.Discrete, longest: int, held: Held) -> dict[int, int]:
    """
    This step's random actions, by environment. ``held`` is updated in place.

    :param coins: One uniform number for each environment. Where it starts an action, its further digits choose which and for
        how long
    :param rate: The share of steps that are random, if no held action is cut short
    :param longest: The most steps that an action lasts
    """
    cumulative, mean = _durations(longest)
    starting = rate / (rate + mean * (1 - rate))
    actions = {}
    for index, coin in enumerate(coins):
        if index in held:
            action, steps = held.pop(index)
        elif coin < starting:
            choice, rest = divmod(coin / starting * int(space.n), 1)
            action, steps = int(space.start + choice), 1 + int(cumulative.searchsorted(rest))
        else:
            continue
        actions[index] = action
        if steps > 1:
            held[index] = (action, steps - 1)
    return actions
