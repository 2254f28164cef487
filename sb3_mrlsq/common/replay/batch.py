"""What an update reads from replay."""

from typing import Any, NamedTuple

import numpy as np
import torch as th


class Batch(NamedTuple):
    """M transitions. Actions count from zero; they, the rewards and the discounts are M x 1."""

    observations: Any
    actions: th.Tensor
    rewards: th.Tensor
    next_observations: Any
    #: What the next observation's value is multiplied by: zero after a termination.
    discounts: th.Tensor
    #: Where each transition, and each next observation, is stored. A user's own buffer does not tell.
    slots: np.ndarray | None = None
    next_slots: np.ndarray | None = None
    #: Importance weights (M x 1) of prioritised replay.
    weights: th.Tensor | None = None


def to_device(array: np.ndarray, device: th.device) -> th.Tensor:
    tensor = th.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.to(device, non_blocking=True)
