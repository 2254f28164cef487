"""Whole games' scores, where an episode may be one life."""

from typing import Any

import numpy as np


def finished_games(
    totals: np.ndarray, rewards: np.ndarray, dones: np.ndarray, infos: list[dict[str, Any]], vec_monitor: bool
) -> list[tuple[int, float]]:
    """
    The environments whose game ended at this step, each with its score.

    A ``Monitor`` sits below reward clipping and life-loss episodes, so its figure is used where there is one.

    :param totals: Each environment's sum of rewards so far, which is updated
    :param vec_monitor: Whether a ``VecMonitor`` is in use; it takes each life for an episode
    """
    totals += rewards
    games = []
    for index in dones.nonzero()[0].tolist():
        info = infos[index]
        is_atari = "episode_frame_number" in info
        lives_left = is_atari and info.get("lives", 0) > 0 and not info.get("TimeLimit.truncated")
        if "episode" in info and not (vec_monitor and is_atari):
            games.append((index, float(info["episode"]["r"])))
        elif not lives_left:
            games.append((index, float(totals[index])))
        else:
            continue
        totals[index] = 0
    return games
