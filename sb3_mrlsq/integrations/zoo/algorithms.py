"""The names that the zoo knows these algorithms by."""

from rl_zoo3 import ALGOS
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_mrlsq import LSDQN, MRLSDQN, HistoricalBestDQN
from sb3_mrlsq.integrations.zoo.spelling import did_you_mean

ALGORITHMS = {"mrls_dqn": MRLSDQN, "hb_dqn": HistoricalBestDQN, "ls_dqn": LSDQN}


def algorithm_class(algo: str) -> type[BaseAlgorithm]:
    """Return one of our algorithms or one of the zoo's."""
    known = ALGOS | ALGORITHMS
    if algo not in known:
        raise ValueError(f"There is no algorithm {algo!r}.{did_you_mean(algo, known)}")
    return known[algo]
