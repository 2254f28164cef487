"""
LS-DQN's batch solutions (Levine et al., 2017; equations 7 and 8 of the MRLS-Q paper), accumulated batch by batch.

Shapes: M samples, N features, A actions. All sums are float64.
"""

import torch as th


def add_fqi_terms_(gram: th.Tensor, moment: th.Tensor, features: th.Tensor, actions: th.Tensor, targets: th.Tensor) -> None:
    """
    Add a batch to each action's sums of ``phi phi^T`` and ``phi y``.

    :param gram: A x N x N
    :param moment: A x N
    :param features: M x N
    :param actions: M
    :param targets: M
    """
    moment.index_add_(0, actions, features * targets[:, None])
    for action, block in enumerate(gram):
        rows = features[actions == action]
        block.addmm_(rows.T, rows)


def subtract_successor_terms_(
    system: th.Tensor, features: th.Tensor, actions: th.Tensor, next_features: th.Tensor, next_actions: th.Tensor
) -> None:
    """
    Subtract a batch's ``phi(s, a) phi(s', a')^T`` from LSPI's matrix.

    :param system: A x N x A x N
    :param next_features: M x N, already multiplied by each sample's discount
    """
    n_actions = len(system)
    pairs = actions * n_actions + next_actions
    for pair in pairs.unique().tolist():
        rows = pairs == pair
        system[pair // n_actions, :, pair % n_actions] -= features[rows].T @ next_features[rows]


def solve_towards_prior(system: th.Tensor, moment: th.Tensor, prior: th.Tensor, strength: float) -> th.Tensor:
    """Solve ``(system + strength I) w = moment + strength prior``. Overwrites ``system``."""
    system.diagonal().add_(strength)
    return th.linalg.solve(system, moment + strength * prior)
