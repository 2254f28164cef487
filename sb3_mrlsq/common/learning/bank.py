"""Where bootstrap values come from: recent target networks and best-episode snapshots (Yu et al., 2018)."""

import math
from copy import deepcopy
from functools import reduce
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_mrlsq.common.networks.q_network import SplitQNetwork
from sb3_mrlsq.common.observations import map_parts

EMPTY = -1


class TargetBank(nn.Module):
    """
    The frozen networks, in numbered places: 0 is the policy's ``q_net_target``, then come the older targets, then the best.

    :param n_targets: T, the number of recent targets
    :param n_best: K, the number of snapshots kept for their episode's score
    """

    #: The step at which each place was filled.
    taken_at: th.Tensor
    scores: th.Tensor

    def __init__(self, online: SplitQNetwork, target: SplitQNetwork, n_targets: int, n_best: int) -> None:
        super().__init__()
        self.n_targets = n_targets
        self.snapshots = nn.ModuleList(deepcopy(target) for _ in range(n_targets - 1 + n_best))
        self.register_buffer("taken_at", th.tensor([0] + [EMPTY] * len(self.snapshots)))
        # From minus infinity: in many games no score is above zero for a long time.
        self.register_buffer("scores", th.full((n_best,), -math.inf, dtype=th.float64))
        # A plain list: the policy's networks are saved with the policy.
        self._networks: list[Any] = [target, *self.snapshots, online]
        self._tensors: list[list[th.Tensor]] = []
        self._n_parameters = len(list(online.parameters()))
        #: Places x slots x actions; NaN where a value is not known.
        self.cache: np.ndarray | None = None
        self._filled = [0]
        self._from_best: th.Tensor | int = 0
        self._n_evaluated = 0
        self.register_load_state_dict_post_hook(TargetBank._after_loading)

    def _after_loading(self, _keys: Any) -> None:
        self._filled = (self.taken_at != EMPTY).nonzero().flatten().tolist()
        self.forget(slice(None))

    @property
    def _filled_best(self) -> list[int]:
        return [place for place in self._filled if place >= self.n_targets]

    def prepare(self, cached_slots: int) -> None:
        """Call before training. With ``cached_slots``, each frozen network evaluates a stored observation only once."""
        self._tensors = [[*net.parameters(), *net.buffers()] for net in self._networks]
        shape = (len(self.taken_at), cached_slots, int(self._networks[0].action_space.n))
        if not cached_slots:
            self.cache = None
        elif self.cache is None or self.cache.shape != shape:
            self.cache = np.full(shape, np.nan, np.float32)

    def forget(self, slots: slice) -> None:
        """Drop the cached values of replay slots whose contents change."""
        if self.cache is not None:
            self.cache[:, slots] = np.nan

    @th.no_grad()
    def _copy(self, source: int, place: int) -> None:
        th._foreach_copy_(self._tensors[place], self._tensors[source])
        if self.cache is not None:
            self.cache[place] = self.cache[0] if source == 0 else np.nan
        self._filled = sorted({*self._filled, place})

    @th.no_grad()
    def refresh_target(self, step: int, tau: float, keep_previous: bool) -> None:
        """Move the newest target towards the online network. With ``keep_previous`` it first replaces the oldest one."""
        if self.n_targets > 1 and keep_previous:
            oldest = 1 + int(self.taken_at[1 : self.n_targets].argmin())
            self._copy(0, oldest)
            self.taken_at[oldest] = self.taken_at[0]
        if tau == 1:
            self._copy(-1, 0)
        else:
            # As in SB3, running statistics are copied and only weights are averaged.
            n, target, online = self._n_parameters, self._tensors[0], self._tensors[-1]
            th._foreach_lerp_(target[:n], online[:n], tau)
            for statistic, source in zip(target[n:], online[n:], strict=True):
                statistic.copy_(source)
            if self.cache is not None:
                self.cache[0] = np.nan
        if len(self._networks) > 2 and keep_previous:
            self.taken_at[0] = step

    def offer(self, score: float, step: int) -> None:
        """Keep the online network if its episode beat the lowest stored score."""
        if len(self.scores) and score > self.scores.min():
            lowest = int(self.scores.argmin())
            self._copy(-1, self.n_targets + lowest)
            self.scores[lowest] = score
            self.taken_at[self.n_targets + lowest] = step

    def drop_best_before(self, step: int) -> None:
        """Empty older best snapshots' places. Where values must fall, an early one would hold the maximum up for good."""
        for place in self._filled_best:
            if self.taken_at[place] < step:
                self.taken_at[place], self.scores[place - self.n_targets] = EMPTY, -math.inf
                self._filled.remove(place)

    def _evaluate(self, place: int, observations: Any, slots: np.ndarray | None, bfloat16: bool) -> th.Tensor:
        network = self._networks[place]
        if self.cache is None or slots is None:
            return network.frozen_values(observations, bfloat16)
        known = self.cache[place]
        missing = np.flatnonzero(np.isnan(known[slots, 0]))
        if len(missing):
            rows = th.from_numpy(missing)
            unseen = map_parts(lambda part: part.index_select(0, rows), observations)
            known[slots[missing]] = network.frozen_values(unseen, bfloat16).numpy()
        return th.from_numpy(known[slots])

    def _highest(self, places: list[int], *inputs: Any) -> th.Tensor:
        return reduce(th.maximum, (self._evaluate(place, *inputs) for place in places))

    def values(self, observations: Any, slots: np.ndarray | None, bfloat16: bool) -> list[th.Tensor]:
        """M x A values: the newest target's, then the highest of the older targets and of the best snapshots, if any."""
        inputs = (observations, slots, bfloat16)
        older = [place for place in self._filled[1:] if place < self.n_targets]
        groups = [self._highest(places, *inputs) for places in ([0], older, self._filled_best) if places]
        if self._filled_best:
            *recent, best = groups
            self._from_best = self._from_best + (best.amax(1) > reduce(th.maximum, recent).amax(1)).sum()
            self._n_evaluated += len(best)
        return groups

    def report(self, step: int) -> dict[str, float]:
        """Figures for the log. The share of targets that came from a best snapshot counts from the previous call."""
        best = self._filled_best
        if not best:
            return {}
        scores, ages = self.scores[self.scores.isfinite()], step - self.taken_at[best]
        figures = {"highest_score": scores.max(), "lowest_score": scores.min(), "oldest": ages.max(), "youngest": ages.min()}
        if self._n_evaluated:
            figures["auxiliary_share"] = th.as_tensor(self._from_best / self._n_evaluated)
        self._from_best, self._n_evaluated = 0, 0
        return {f"snapshots/{name}": float(value) for name, value in figures.items()}
