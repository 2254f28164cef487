from typing import Any, ClassVar

from sb3_mrlsq.common.algorithm import ModularDQN


class MRLSDQN(ModularDQN):
    """
    DQN whose last layer learns by minibatch recursive least squares (MRLS-Q).

    Paper: https://doi.org/10.1155/2021/5370281

    It takes the arguments of :class:`~sb3_mrlsq.common.algorithm.ModularDQN`. Its own begin with ``rls_``.
    """

    method_defaults: ClassVar[dict[str, Any]] = {"head": "rls", "n_targets": 1, "n_best": 0}
