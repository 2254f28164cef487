"""Targets and losses of Q-learning. Shapes: M samples, A actions."""

import torch as th


def bootstrap_targets(
    rewards: th.Tensor, discounts: th.Tensor, next_values: th.Tensor, choosing_values: th.Tensor | None = None
) -> th.Tensor:
    """
    ``r + discount * max_a Q(s', a)``, as M x 1.

    :param rewards: M x 1
    :param discounts: M x 1, zero where the episode terminated
    :param next_values: M x A
    :param choosing_values: M x A, values that pick the action in place of ``next_values`` (double Q-learning)
    """
    if choosing_values is None:
        best = next_values.amax(1, keepdim=True)
    else:
        best = next_values.gather(1, choosing_values.argmax(1, keepdim=True))
    return th.addcmul(rewards, discounts, best)


def loss_slope(errors: th.Tensor, loss: str) -> th.Tensor:
    """Derivative of each sample's loss: half the squared error (the paper's equation 4), or Huber's with SB3's threshold."""
    return errors.clamp(-1, 1) if loss == "huber" else errors


def mean_loss(errors: th.Tensor, loss: str) -> th.Tensor:
    slope = loss_slope(errors, loss)
    return (slope * (errors - slope / 2)).mean()
