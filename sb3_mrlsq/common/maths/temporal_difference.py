"""Targets and losses of Q-learning. Shapes: M samples, A actions."""

from functools import reduce

import torch as th


def bootstrap_targets(
    rewards: th.Tensor, discounts: th.Tensor, frozen: list[th.Tensor], rule: str = "max", online: th.Tensor | None = None
) -> th.Tensor:
    """
    M x 1 targets. With one frozen network and no ``online``, they are ``r + discount * max_a Q(s', a)``.

    :param rewards: M x 1
    :param discounts: M x 1, zero where the episode terminated
    :param frozen: M x A values from the frozen networks, the newest target's first
    :param rule: ``"max"`` takes the highest of them all, which adds up every network's errors. ``"choose"`` takes only the
        action from it, and the value from the newest target
    :param online: M x A values for double Q-learning. Under ``"max"`` they choose alone, and under ``"choose"`` in place
        of the newest target's
    """
    newest, *others = [reduce(th.maximum, frozen)] if rule == "max" else frozen
    if online is None and not others:
        values = newest.amax(1, keepdim=True)
    else:
        choosing = reduce(th.maximum, others, newest if online is None else online)
        values = newest.gather(1, choosing.argmax(1, keepdim=True))
    return th.addcmul(rewards, discounts, values)


def loss_slope(errors: th.Tensor, loss: str) -> th.Tensor:
    """Derivative of each sample's loss: half the squared error (the paper's equation 4), or Huber's with SB3's threshold."""
    return errors.clamp(-1, 1) if loss == "huber" else errors


def mean_loss(errors: th.Tensor, loss: str) -> th.Tensor:
    slope = loss_slope(errors, loss)
    return (slope * (errors - slope / 2)).mean()
