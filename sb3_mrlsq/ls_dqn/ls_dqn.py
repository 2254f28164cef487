from typing import Any, ClassVar

from sb3_mrlsq.common.algorithm import ModularDQN


class LSDQN(ModularDQN):
    """
    DQN whose last layer is periodically solved for over the whole replay buffer (LS-DQN).

    Paper: https://arxiv.org/abs/1705.07461

    It takes the arguments of :class:`~sb3_mrlsq.common.algorithm.ModularDQN`. Its own begin with ``ls_``.
    """

    method_defaults: ClassVar[dict[str, Any]] = {"head": "ls", "n_targets": 1, "n_best": 0}
