"""Adam without the bookkeeping that outweighs a small network's arithmetic."""

from typing import Any

import torch as th


def _laid_out_as(parameter: th.Tensor, tensor: th.Tensor) -> th.Tensor:
    """The fused kernel pairs elements by their place in memory."""
    return tensor if tensor.stride() == parameter.stride() else th.empty_like(parameter).copy_(tensor)


class FusedAdam(th.optim.Adam):
    """torch's fused Adam. :meth:`apply_gradients` calls the same kernel as ``step`` with tensor lists that are kept."""

    _tensors: tuple[list[th.Tensor], ...] | None = None

    def __init__(self, params: Any, **kwargs: Any) -> None:
        super().__init__(params, fused=True, **kwargs)

    @staticmethod
    def supports(optimizer_kwargs: dict[str, Any] | None) -> bool:
        return set(optimizer_kwargs or ()) <= {"betas", "eps", "weight_decay"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._tensors = None

    def apply_gradients(self, parameters: list[th.Tensor], gradients: list[th.Tensor]) -> None:
        """One step for ``parameters``. Pass the same list object for as long as its contents stay the same."""
        if self._tensors is None or self._tensors[0] is not parameters:
            for parameter in parameters:
                state = self.state[parameter]
                state.setdefault("step", parameter.new_zeros(()))
                for key in ("exp_avg", "exp_avg_sq"):
                    state[key] = _laid_out_as(parameter, state[key]) if key in state else th.zeros_like(parameter)
            states = [self.state[parameter] for parameter in parameters]
            self._tensors = (parameters, *([state[key] for state in states] for key in ("exp_avg", "exp_avg_sq", "step")))
        _, means, squares, steps = self._tensors
        group = self.param_groups[0]
        th._foreach_add_(steps, 1)
        th._fused_adam_(
            parameters,
            list(map(_laid_out_as, parameters, gradients, strict=True)),
            means,
            squares,
            [],
            steps,
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            amsgrad=False,
            maximize=False,
        )
