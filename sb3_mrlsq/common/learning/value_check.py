"""Predicted value against realised return: the measure of overestimation."""

import math

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecNormalize

from sb3_mrlsq.common.maths.temporal_difference import bootstrap_targets
from sb3_mrlsq.common.networks.q_network import SplitQNetwork
from sb3_mrlsq.common.replay.buffer import CompactReplayBuffer

N_STATES = 32
NEGLIGIBLE_DISCOUNT = 0.01
LONGEST_HORIZON = 1_000


@th.no_grad()
def compare_values(
    network: SplitQNetwork, buffer: CompactReplayBuffer, gamma: float, normalizer: VecNormalize | None
) -> dict[str, float]:
    """
    Mean Q(s, a) of recent transitions, and the mean discounted return that followed them.

    The network's own value stands in for what lies beyond a time limit, or beyond a discount of 1%.
    """
    horizon = min(math.ceil(math.log(NEGLIGIBLE_DISCOUNT) / math.log(min(max(gamma, 1e-9), 1 - 1e-9))), LONGEST_HORIZON)
    if buffer.size() <= horizon:
        return {}
    ages = np.linspace(horizon, min(2 * horizon + N_STATES, buffer.size()), N_STATES).astype(np.int64)
    slots = (buffer.pos - ages) % buffer.buffer_size * buffer.n_envs + np.arange(N_STATES) % buffer.n_envs
    batch = buffer.gather(slots, horizon, gamma, normalizer)
    predicted = network(batch.observations).gather(1, batch.actions)
    realised = bootstrap_targets(batch.rewards, batch.discounts, [network(batch.next_observations)])
    return {"value/predicted": float(predicted.mean()), "value/realised": float(realised.mean())}
