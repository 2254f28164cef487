"""The RLS rules' state. It is saved and loaded with the weights."""

import math

import torch as th
from torch import nn

from sb3_mrlsq.common.maths import rls

# Inverting costs as much as dozens of updates, and P changes little over these.
UPDATES_PER_INVERSION = 64
# P may grow by this factor before it is bounded again.
GROWTH_BETWEEN_BOUNDS = 4.0


class RlsRule(nn.Module):
    """Trains the last layer. The arguments are the paper's alpha, lambda, k and eta."""

    def __init__(self, alpha: float, forgetting: float, k: float, l1: float) -> None:
        super().__init__()
        self.set_constants(alpha, forgetting, k, l1)

    def set_constants(self, alpha: float, forgetting: float, k: float, l1: float) -> None:
        self.alpha, self.forgetting, self.k, self.l1 = alpha, forgetting, k, l1

    def step_(self, head: th.Tensor, features: th.Tensor, gradient: th.Tensor, update: int) -> th.Tensor:
        """Change ``head`` for the run's ``update``-th batch, counting from 1. Returns the gain, for the log."""
        raise NotImplementedError

    def trace(self) -> th.Tensor:
        """P's trace."""
        raise NotImplementedError


class MeanFeatureRls(RlsRule):
    """The paper's rule: P learns from each batch's mean feature vector."""

    root: th.Tensor

    def __init__(self, n_features: int, alpha: float, forgetting: float, k: float, l1: float) -> None:
        super().__init__(alpha, forgetting, k, l1)
        self.register_buffer("root", th.eye(n_features, dtype=th.float64) * alpha**0.5)

    def step_(self, head: th.Tensor, features: th.Tensor, gradient: th.Tensor, update: int) -> th.Tensor:
        root = self.root
        gain = rls.mean_feature_step_(head, root, features, gradient, self.forgetting, self.k, self.l1)
        if self.forgetting < 1 and update % max(int(-math.log(GROWTH_BETWEEN_BOUNDS, self.forgetting)), 1) == 0:
            rls.bound_root_(root, self.alpha)
        return gain

    def trace(self) -> th.Tensor:
        return self.root.square().sum()


class FullCovarianceRls(RlsRule):
    """P learns from every sample's features: ``P^-1 <- lambda P^-1 + (1 - lambda) I / alpha + k Phi^T Phi / M``."""

    information: th.Tensor
    recent: th.Tensor
    p: th.Tensor

    def __init__(self, n_features: int, alpha: float, forgetting: float, k: float, l1: float) -> None:
        super().__init__(alpha, forgetting, k, l1)
        self.register_buffer("information", th.eye(n_features, dtype=th.float64) / alpha)
        # Only the sum since the last inversion is in float32, so no rounding builds up over a run.
        self.register_buffer("recent", th.zeros(n_features, n_features))
        self.register_buffer("p", th.eye(n_features) * alpha)

    def step_(self, head: th.Tensor, features: th.Tensor, gradient: th.Tensor, update: int) -> th.Tensor:
        self.recent.addmm_(features.T, features, beta=self.forgetting, alpha=self.k / len(features))
        # P moves fastest at the start, where it is inverted after updates 1, 2, 4 and so on.
        if update % UPDATES_PER_INVERSION == 0 or update.bit_count() == 1:
            elapsed = min(max(update // 2, 1), UPDATES_PER_INVERSION)
            rls.forget_information_(self.information, self.recent, self.forgetting**elapsed, self.alpha)
            self.recent.zero_()
            self.p.copy_(rls.invert_information(self.information))
        return rls.full_covariance_step_(head, self.p, features, gradient, self.l1)

    def trace(self) -> th.Tensor:
        return self.p.trace()


RLS_RULES = {"mean": MeanFeatureRls, "full": FullCovarianceRls}
