"""The policies, shared by all three algorithms."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.common.utils import ConstantSchedule
from stable_baselines3.dqn.policies import DQNPolicy
from torch import nn

from sb3_mrlsq.common.networks.adam import FusedAdam
from sb3_mrlsq.common.networks.images import DictExtractor, make_image_extractor
from sb3_mrlsq.common.networks.q_network import SplitQNetwork
from sb3_mrlsq.common.networks.rbf import RbfExtractor
from sb3_mrlsq.common.replay.batch import to_device
from sb3_mrlsq.common.storage.modules import SavedAsArchive

_OWN_EXTRACTORS: dict[type, Any] = {NatureCNN: make_image_extractor, CombinedExtractor: DictExtractor}


class MlpPolicy(SavedAsArchive, DQNPolicy):
    """
    SB3's DQN policy on a network whose last layer can be trained apart. It takes the same arguments, and these:

    :param dueling: Give the last layer a state value and advantages in place of action values
    :param layer_norm: Normalise each fully connected hidden layer before its activation
    :param subtract_background: Give the Nature CNN each 8-bit image's difference from the median of those stored by the
        first update
    :param rls_head: Set by the algorithm, from its ``head``
    :param feature_norm: Set by the algorithm, from its ``feature_norm``
    """

    q_net: SplitQNetwork
    q_net_target: SplitQNetwork
    default_extractor: type[BaseFeaturesExtractor] = FlattenExtractor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        lr_schedule: Schedule,
        net_arch: list[int] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        dueling: bool = False,
        layer_norm: bool = False,
        subtract_background: bool = False,
        rls_head: bool = False,
        feature_norm: str = "none",
    ) -> None:
        self.network_options: dict[str, Any] = {
            "dueling": dueling,
            "layer_norm": layer_norm,
            "subtract_background": subtract_background,
            "rls_head": rls_head,
            "feature_norm": feature_norm,
        }
        extractor = features_extractor_class or self.default_extractor
        super().__init__(
            observation_space,
            action_space,
            lr_schedule,
            [] if net_arch is None and extractor is RbfExtractor else net_arch,
            activation_fn,
            extractor,
            dict(features_extractor_kwargs or {}),
            normalize_images,
            FusedAdam if optimizer_class is th.optim.Adam and FusedAdam.supports(optimizer_kwargs) else optimizer_class,
            optimizer_kwargs,
        )
        self.q_net_target.requires_grad_(False)

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        make = _OWN_EXTRACTORS.get(self.features_extractor_class, self.features_extractor_class)
        return make(self.observation_space, **self.features_extractor_kwargs)

    def make_q_net(self) -> SplitQNetwork:
        net_args = self._update_features_extractor(self.net_args, features_extractor=None)
        return SplitQNetwork(**net_args, **self.network_options).to(self.device)

    def set_training_mode(self, mode: bool) -> None:
        # A switch visits every module, which takes longer than a small network's forward pass.
        if self.training != mode or self._modules["q_net"].training != mode:  # type: ignore[union-attr]
            super().set_training_mode(mode)

    @property
    def device(self) -> th.device:
        network = self._modules.get("q_net")
        return super().device if network is None else network.device  # type: ignore[return-value]

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        if isinstance(observation, tuple):
            # SB3 explains the usual cause: passing on all that Gymnasium's reset returned.
            return super().predict(observation, state, episode_start, deterministic)
        self.set_training_mode(False)
        tensors, vectorized = self.obs_to_tensor(observation)
        # A layer of the user's own may keep a tensor for later, which one from inference mode cannot be.
        with th.no_grad() if self._modules["q_net"].has_custom_layers else th.inference_mode():  # type: ignore[union-attr]
            actions = self._predict(tensors, deterministic).cpu().numpy()
        return actions if vectorized else actions.squeeze(0), state

    def obs_to_tensor(self, observation: np.ndarray | dict[str, np.ndarray]) -> tuple[PyTorchObs, bool]:
        # SB3 compares every bound of an image space on each call. An array of the expected shape needs no such search.
        space = self.observation_space
        if type(space) is spaces.Box and type(observation) is np.ndarray:
            single = observation.shape == space.shape
            if single or observation.shape[1:] == space.shape:
                return to_device(np.array(observation[None] if single else observation, order="C"), self.device), not single
        return super().obs_to_tensor(observation)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), **self.network_options, "lr_schedule": ConstantSchedule(0.0)}


class CnnPolicy(MlpPolicy):
    """For images: the Nature CNN or, under 36 pixels a side, MinAtar's network. Arguments as :class:`MlpPolicy`."""

    default_extractor = NatureCNN


class MultiInputPolicy(MlpPolicy):
    """For dict observations. Arguments as :class:`MlpPolicy`."""

    default_extractor = CombinedExtractor


class RbfPolicy(MlpPolicy):
    """
    A linear head on fixed RBF features. Arguments as :class:`MlpPolicy`; ``features_extractor_kwargs`` takes ``gammas``
    (one kernel width for each block of features) and ``n_components`` (features in a block).
    """

    default_extractor = RbfExtractor
