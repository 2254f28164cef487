"""One gradient step, for every kind of head."""

import math
from functools import partial
from typing import Any

import torch as th

from sb3_mrlsq.common.learning.heads import RlsRule
from sb3_mrlsq.common.maths.temporal_difference import loss_slope, mean_loss
from sb3_mrlsq.common.networks.adam import FusedAdam
from sb3_mrlsq.common.networks.policies import MlpPolicy

# Reading a number from a GPU makes the host wait for it, so there divergence is looked for only this often.
UPDATES_PER_DEVICE_CHECK = 256
# An update needs only the slope of the loss. The loss itself is for the log.
UPDATES_PER_LOSS = 8


class DivergenceError(ValueError):
    """The loss or its gradient is no longer finite. The weights are those from before."""


class Updater:
    """
    Fits the online network to given targets: by the optimiser alone, or by the optimiser below and ``rule`` in the head.

    It holds nothing that a resumed run needs.
    """

    def __init__(self, policy: MlpPolicy, rule: RlsRule | None, bfloat16: bool) -> None:
        self.policy, self.network, self.rule, self.bfloat16 = policy, policy.q_net, rule, bfloat16
        self.head = self.network.head.weight
        self._parameters = list(self.network.parameters())
        self._chosen_for: list[Any] = []
        self.on_host = self.head.device.type == "cpu"
        self._largest_norm = th.zeros((), device=self.head.device)
        self._loss: th.Tensor | float | None = None
        self._gain: th.Tensor | None = None
        self.figures: dict[str, float] = {}

    def _choose_parameters(self) -> None:
        """A callback may freeze a layer or replace the optimiser at any time."""
        optimizer = self.policy.optimizer
        choice = [optimizer, len(optimizer.param_groups), *[parameter.requires_grad for parameter in self._parameters]]
        if choice == self._chosen_for:
            return
        self._chosen_for = choice
        self._steps_head = self.rule is not None and self.head.requires_grad
        listed = {parameter for group in optimizer.param_groups for parameter in group["params"]}
        trainable = [p for p in self._parameters if p.requires_grad and (self.rule is None or p is not self.head)]
        self.optimized: list[Any] = [parameter for parameter in trainable if parameter in listed]
        self.differentiated = [*self.optimized, self.head] if self._steps_head else self.optimized
        if not self.differentiated:
            raise ValueError("Every layer of the network is frozen or outside the optimiser, so nothing can learn.")
        optimizer.zero_grad()

    def step(
        self,
        observations: Any,
        actions: th.Tensor,
        targets: th.Tensor,
        weights: th.Tensor | None,
        loss: str,
        max_norm: float,
        update: int,
    ) -> th.Tensor:
        """Make the run's ``update``-th step, counting from 1, and return the TD errors. Tensors are M x 1."""
        network = self.network
        self._choose_parameters()
        for parameter in self.differentiated:
            parameter.grad = None
        batch = (observations, actions, targets, weights)
        if self.on_host:
            errors, features, norm, *gradients = self._differentiate(loss, *batch)
            self._clip(gradients, norm.item(), max_norm, update)
        else:
            name = ("update", loss, max_norm, self.bfloat16, *map(id, self.differentiated))
            compute = partial(self._differentiate_and_clip, loss, max_norm)
            errors, features, self._largest_norm, *gradients = network.cuda_graphs.run(
                network, name, compute, *batch, self._largest_norm
            )
            if update % UPDATES_PER_DEVICE_CHECK == 0:
                self.raise_if_diverged(update)
        with th.inference_mode():
            for parameter, gradient in zip(self.differentiated, gradients, strict=True):
                parameter.grad = gradient
            if self.rule is not None and self._steps_head:
                self._gain = self.rule.step_(self.head, features, gradients.pop(), update)
            if network.feature_norm == "running":
                network.track_scale_(features, update)
        if gradients:
            self._optimize(gradients)
        if self._loss is None or update % (UPDATES_PER_LOSS if self.on_host else UPDATES_PER_DEVICE_CHECK) == 0:
            self._loss = mean_loss(errors, loss)
        return errors

    def _differentiate(
        self, loss: str, observations: Any, actions: th.Tensor, targets: th.Tensor, weights: th.Tensor | None
    ) -> list[th.Tensor]:
        """The errors, the features, the gradient's norm and then each gradient."""
        features = self.network.features(observations, self.bfloat16)
        values = self.network.values(features)
        # Only the network is differentiated. For a small one, autograd's bookkeeping of the rest would outweigh the sums.
        with th.inference_mode():
            errors = values.gather(1, actions).sub_(targets)
            slopes = loss_slope(errors, loss) * (1 / len(errors) if weights is None else weights / len(errors))
            value_gradient = th.zeros_like(values).scatter_(1, actions, slopes)
        # They stay on the parameters, where a user's backward() could not add to tensors from inference mode.
        gradients = th.autograd.grad(values, self.differentiated, value_gradient, materialize_grads=True)
        with th.inference_mode():
            norm = th.linalg.vector_norm(th.stack(th._foreach_norm(gradients)))
            if loss == "huber":
                # Its slope stays finite when an error does not, and zero times infinity is NaN.
                norm.add_(errors.sum(), alpha=0)
        return [errors, features, norm, *gradients]

    def _clip(self, gradients: list[th.Tensor], norm: float, max_norm: float, update: int) -> None:
        if not math.isfinite(norm):
            raise _diverged(update)
        if norm > max_norm:
            with th.inference_mode():
                th._foreach_mul_(gradients, max_norm / (norm + 1e-6))

    def _differentiate_and_clip(self, loss: str, max_norm: float, *inputs: Any) -> list[th.Tensor]:
        """
        Clip without waiting for the device. The last input is the largest norm so far, and the norm returned is its successor.

        From the first bad batch on, gradients are zero and features harmless, until that is seen.
        """
        errors, features, norm, *gradients = self._differentiate(loss, *inputs[:-1])
        # Laid out as its parameter, each can go straight to the fused optimiser.
        cleaned = [th.empty_like(parameter) for parameter in self.differentiated]
        with th.inference_mode():
            largest_norm = th.maximum(inputs[-1], norm)
            finite = largest_norm < math.inf
            th._foreach_mul_(gradients, (max_norm / (norm + 1e-6)).clamp_(max=1).mul_(finite))
            for gradient, out in zip(gradients, cleaned, strict=True):
                th.nan_to_num(gradient, 0, 0, 0, out=out)
            return [errors, th.where(finite, features, 1), largest_norm, *cleaned]

    def raise_if_diverged(self, update: int) -> None:
        if not self._largest_norm.isfinite():
            raise _diverged(update)

    def _optimize(self, gradients: list[th.Tensor]) -> None:
        optimizer = self.policy.optimizer
        if type(optimizer) is FusedAdam and len(optimizer.param_groups) == 1:
            optimizer.apply_gradients(self.optimized, gradients)
            return
        optimizer.zero_grad()
        for parameter, gradient in zip(self.optimized, gradients, strict=True):
            parameter.grad = th.empty_like(parameter).copy_(gradient)
        optimizer.step()

    @property
    def recent_loss(self) -> float | None:
        self._loss = None if self._loss is None else float(self._loss)
        return self._loss

    def report(self) -> dict[str, float]:
        """Figures of the latest step, for the log."""
        figures = dict(self.figures)
        if self.rule is not None and self._gain is not None:
            figures.update({"rls/gain": float(self._gain), "rls/p_trace": float(self.rule.trace())})
        return figures


def _diverged(update: int) -> DivergenceError:
    return DivergenceError(
        f"The loss had diverged by update {update:,}: it or its gradient is not finite. The weights are still finite. "
        "Scale the rewards and observations (VecNormalize does both), or lower learning_rate."
    )
