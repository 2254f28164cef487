"""A Q-network split into a trunk and a linear head."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, FlattenExtractor, create_mlp
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.dqn.policies import QNetwork
from torch import nn

from sb3_mrlsq.common.maths.rls import normalize_by_batch_mean
from sb3_mrlsq.common.networks.cuda_graphs import CudaGraphs
from sb3_mrlsq.common.networks.images import ByteNatureCNN, DictExtractor, SmallImageCNN, extract
from sb3_mrlsq.common.networks.rbf import RbfExtractor
from sb3_mrlsq.common.storage.modules import SavedAsArchive

# Normalised features have a mean of 1, so torch's usual initial head gives large random values, which the maximum in the
# target turns into a lasting bias.
RLS_HEAD_SCALE = 0.01
UPDATES_PER_SCALE = 4
SCALE_MOMENTUM = 0.04
# Dividing by a small scale magnifies each of Adam's steps below, which kills units and so shrinks the scale again.
# A layer with LayerNorm has a size near 0.4.
SMALLEST_SCALE = 0.25

_SAME_IN_BOTH_MODES = (
    *(nn.Sequential, nn.ModuleDict, nn.Flatten, nn.Linear, nn.Conv2d, nn.MaxPool2d, nn.LayerNorm, nn.ReLU, nn.Tanh),
    *(FlattenExtractor, RbfExtractor, ByteNatureCNN, SmallImageCNN, DictExtractor),
)


class SplitQNetwork(SavedAsArchive, QNetwork):
    """
    SB3's ``QNetwork`` with access to the features that its last layer sees. Without options it has the same weights.

    :param rls_head: Make the last layer as RLS needs it: without a bias, and starting near zero
    :param feature_norm: ``"batch"`` for the paper's equation 44, ``"running"`` to divide by a running mean, or ``"none"``
    :param dueling: Give the last layer a state value and advantages in place of action values
    :param layer_norm: Normalise each fully connected hidden layer before its activation
    :param subtract_background: Give the Nature CNN each 8-bit image's difference from a background
    """

    running_scale: th.Tensor
    dueling_mix: th.Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        features_extractor: BaseFeaturesExtractor,
        features_dim: int,
        net_arch: list[int] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        normalize_images: bool = True,
        rls_head: bool = False,
        feature_norm: str = "none",
        dueling: bool = False,
        layer_norm: bool = False,
        subtract_background: bool = False,
    ) -> None:
        super().__init__(
            observation_space, action_space, features_extractor, features_dim, net_arch, activation_fn, normalize_images
        )
        self.rls_head, self.feature_norm, self.dueling, self.layer_norm = rls_head, feature_norm, dueling, layer_norm
        self.first_action = int(action_space.start)
        n_actions = int(action_space.n)
        if layer_norm:
            self.q_net = nn.Sequential(
                *create_mlp(features_dim, n_actions, self.net_arch, activation_fn, post_linear_modules=[nn.LayerNorm])
            )
            for module in features_extractor.modules():
                if isinstance(module, (ByteNatureCNN, SmallImageCNN)) and len(module.linear) == 2:
                    module.linear.insert(1, nn.LayerNorm(module.features_dim))
        self.subtract_background = subtract_background
        for module in features_extractor.modules():
            if subtract_background and normalize_images and isinstance(module, ByteNatureCNN):
                module.subtract_background_()
        if rls_head or dueling:
            self.q_net[-1] = nn.Linear(self.head.in_features, n_actions + dueling, bias=not rls_head)
        if rls_head:
            self.head.weight.data *= RLS_HEAD_SCALE
        if dueling:
            # Q = V + A - mean(A), as a matrix from the head's outputs to the action values.
            mix = th.cat((th.eye(n_actions) - 1 / n_actions, th.ones(1, n_actions)))
            self.register_buffer("dueling_mix", mix, persistent=False)
        if feature_norm == "running":
            self.register_buffer("running_scale", th.ones(()))
        self.has_custom_layers = any(type(module) not in _SAME_IN_BOTH_MODES for module in list(self.modules())[1:])
        self.cuda_graphs = CudaGraphs(frozenset((SplitQNetwork, *_SAME_IN_BOTH_MODES)))

    @property
    def head(self) -> nn.Linear:
        return self.q_net[-1]  # type: ignore[return-value]

    @property
    def device(self) -> th.device:
        # SB3 searches the module tree for a parameter on each call.
        *_, head = self._modules["q_net"]  # type: ignore[misc]
        return head.weight.device

    def hidden(self, obs: PyTorchObs) -> th.Tensor:
        """The last hidden layer, before any normalisation."""
        modules: Any = self._modules
        hidden = extract(modules["features_extractor"], obs, self.observation_space, self.normalize_images)
        *layers, _ = modules["q_net"]
        for layer in layers:
            hidden = layer(hidden)
        return hidden

    def features(self, obs: PyTorchObs, bfloat16: bool = False) -> th.Tensor:
        """What the head sees, always in float32."""
        if bfloat16:
            with th.autocast(self.device.type, th.bfloat16):
                hidden = self.hidden(obs).float()
        else:
            hidden = self.hidden(obs)
        if self.feature_norm == "running":
            return hidden / self._buffers["running_scale"]  # type: ignore[operator]
        return normalize_by_batch_mean(hidden) if self.feature_norm == "batch" else hidden

    def values(self, features: th.Tensor) -> th.Tensor:
        *_, head = self._modules["q_net"]  # type: ignore[misc]
        outputs = head(features)
        return outputs @ self.dueling_mix if self.dueling else outputs

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        return self.values(self.features(obs))

    def frozen_values(self, obs: PyTorchObs, bfloat16: bool) -> th.Tensor:
        """Action values for a target. Call this with gradients off."""
        return self.cuda_graphs.run(self, ("value", bfloat16), lambda obs: [self.values(self.features(obs, bfloat16))], obs)[0]

    def _predict(self, observation: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        (actions,) = self.cuda_graphs.run(self, "act", lambda obs: [self(obs).argmax(dim=1)], observation)
        return actions + self.first_action if self.first_action else actions

    def track_scale_(self, features: th.Tensor, update: int) -> None:
        """Move the running scale towards the one that gives ``features`` a mean size of 1. Early on it is a plain average."""
        earlier, skipped = divmod(update - 1, UPDATES_PER_SCALE)
        if not skipped:
            scale = self.running_scale
            scale.lerp_(features.abs().mean() * scale, max(SCALE_MOMENTUM, 1 / (earlier + 1))).clamp_(min=SMALLEST_SCALE)

    def action_weights(self) -> th.Tensor:
        """The head as one row for each action, with the bias last."""
        weights = th.cat((self.head.weight, self.head.bias[:, None]), dim=1).detach()
        return self.dueling_mix.T @ weights if self.dueling else weights

    def set_action_weights_(self, weights: th.Tensor) -> None:
        if self.dueling:
            state_value = weights.mean(0, keepdim=True)
            weights = th.cat((weights - state_value, state_value))
        self.head.weight.detach().copy_(weights[:, :-1])
        self.head.bias.detach().copy_(weights[:, -1])

    def _get_constructor_parameters(self) -> dict[str, Any]:
        options = ("rls_head", "feature_norm", "dueling", "layer_norm", "subtract_background")
        return {**super()._get_constructor_parameters(), **{name: getattr(self, name) for name in options}}
