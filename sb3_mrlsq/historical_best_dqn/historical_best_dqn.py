from typing import Any, ClassVar

from sb3_mrlsq.common.algorithm import ModularDQN


class HistoricalBestDQN(ModularDQN):
    """
    DQN whose targets also come from the snapshots that played the best episodes.

    Paper: Yu, Wang, Li, Gao and Hu, "Historical Best Q-Networks for Deep Reinforcement Learning", ICTAI 2018

    It takes the arguments of :class:`~sb3_mrlsq.common.algorithm.ModularDQN`. Its own are ``n_targets``, ``n_best``,
    ``target_rule`` and ``max_snapshot_age``.
    """

    method_defaults: ClassVar[dict[str, Any]] = {"head": "adam", "n_targets": 2, "n_best": 2}
