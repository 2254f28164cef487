"""LS-DQN: solving for the last layer over the whole of replay."""

from collections.abc import Callable, Iterable
from typing import Any

import torch as th
from torch.nn import functional as F

from sb3_mrlsq.common.learning.update import DivergenceError
from sb3_mrlsq.common.maths.least_squares import add_fqi_terms_, solve_towards_prior, subtract_successor_terms_
from sb3_mrlsq.common.networks.q_network import SplitQNetwork
from sb3_mrlsq.common.replay.batch import Batch


@th.no_grad()
def refit_head_(
    network: SplitQNetwork,
    batches: Iterable[Batch],
    targets_of: Callable[[Batch], th.Tensor],
    method: str,
    strength: float,
    bfloat16: bool,
) -> float:
    """
    Replace the head by the regularised least-squares solution, and return how far it moved relative to its size.

    Memory does not depend on the number of batches.

    :param targets_of: The usual Q-learning targets of a batch, which FQI fits
    :param strength: Pull towards the current head
    """

    def with_bias(features: Any) -> th.Tensor:
        return F.pad(features.double(), (0, 1), value=1)

    prior = network.action_weights().double()
    n_actions, width = prior.shape
    gram, moment = prior.new_zeros(n_actions, width, width), th.zeros_like(prior)
    coupled = prior.new_zeros(n_actions, width, n_actions, width) if method == "lspi" else None
    count = 0
    for batch in batches:
        features, actions = with_bias(network.features(batch.observations, bfloat16)), batch.actions[:, 0]
        targets = targets_of(batch) if coupled is None else batch.rewards
        add_fqi_terms_(gram, moment, features, actions, targets[:, 0].double())
        if coupled is not None:
            following = network.features(batch.next_observations, bfloat16)
            greedy = network.values(following).argmax(1)
            subtract_successor_terms_(coupled, features, actions, with_bias(following) * batch.discounts, greedy)
        count += len(actions)

    if coupled is None:
        # One action at a time: with several threads, torch's batched solver can fail or hang (its issue 142815).
        systems = zip(gram / count, moment / count, prior, strict=True)
        solution = th.stack([solve_towards_prior(*system, strength) for system in systems])
    else:
        coupled.diagonal(dim1=0, dim2=2).add_(gram.permute(1, 2, 0))
        system = coupled.view(prior.numel(), -1).div_(count)
        solution = solve_towards_prior(system, moment.flatten() / count, prior.flatten(), strength).view_as(prior)
    if not solution.float().isfinite().all():
        raise DivergenceError("The least-squares refit diverged. The head is unchanged. Raise ls_regularization.")
    network.set_action_weights_(solution)
    return float((solution - prior).norm() / prior.norm())
