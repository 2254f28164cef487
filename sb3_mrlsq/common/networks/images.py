"""Feature extractors for images."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space, preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from torch.nn import functional as F

SMALLEST_NATURE_INPUT = 36
# Each convolution's size and stride.
NATURE_KERNELS = ((8, 4), (4, 2), (3, 1))
SMALL_KERNEL = (3, 1)


def is_channels_last(space: Any) -> bool:
    """SB3 has already put the channels of 8-bit images first. Other grids, such as MinAtar's, come as they are."""
    shape = space.shape
    return not is_image_space(space) and (shape[0] == shape[1] or int(np.argmin(shape)) == 2)


def is_small_image(space: Any) -> bool:
    return min(space.shape[:2] if is_channels_last(space) else space.shape[1:]) < SMALLEST_NATURE_INPUT


def _stack_convolutions(
    shape: Sequence[int], layers: Iterable[tuple[int, tuple[int, int]]]
) -> tuple[nn.Sequential, list[int]]:
    """A convolution and a ReLU for each ``(filters, (size, stride))``, and the shape of their output. Channels come first."""
    stack = nn.Sequential()
    channels, *sides = shape
    for filters, (size, stride) in layers:
        kernel: Any = tuple(min(size, side) for side in sides)
        stack.extend([nn.Conv2d(channels, filters, kernel, stride), nn.ReLU()])
        channels, sides = filters, [max(side - size, 0) // stride + 1 for side in sides]
    return stack, [channels, *sides]


def _to_patches(frames: th.Tensor) -> th.Tensor:
    """8-bit frames as 4 x 4 patches, channels last. Moving a patch's rows as 32-bit words is the cheapest way there."""
    count, channels, height, width = frames.shape
    rows, columns = height // 4, width // 4
    words = frames[:, :, : 4 * rows, : 4 * columns].contiguous().view(th.int32)
    # Two copies with simple strides are quicker than one with five axes.
    words = words.view(count, channels, rows, 4 * columns).transpose(1, 2).reshape(-1, 4 * channels, columns)
    return words.transpose(1, 2).reshape(-1).view(th.uint8).view(count, rows, columns, 16 * channels).permute(0, 3, 1, 2)


class ByteNatureCNN(BaseFeaturesExtractor):
    """
    The Nature CNN, which also takes 8-bit frames as they are stored. Without options it has the weights of SB3's.

    :param features_dim: Width of the layer after the convolutions
    :param n_filters: Number of filters in each of up to three convolutions
    """

    background: th.Tensor | None

    def __init__(
        self, observation_space: spaces.Box, features_dim: int = 512, n_filters: Sequence[int] = (32, 64, 64)
    ) -> None:
        super().__init__(observation_space, features_dim)
        listed = isinstance(n_filters, Sequence) and all(isinstance(count, Integral) and count > 0 for count in n_filters)
        if not (listed and 1 <= len(n_filters) <= len(NATURE_KERNELS)):
            raise ValueError(f"n_filters must list the filters of one to three convolutions, not {n_filters!r}.")
        self.cnn, shape = _stack_convolutions(observation_space.shape, zip(n_filters, NATURE_KERNELS, strict=False))
        self.cnn.append(nn.Flatten())
        self.linear = nn.Sequential(nn.Linear(math.prod(shape), features_dim), nn.ReLU())
        self.register_buffer("background", None)

    def subtract_background_(self) -> None:
        """
        Make the layers answer to what differs from a background image, which starts black.

        Otherwise a static background and torch's initial biases drown small moving things, and most units die cancelling them.
        """
        self.background = th.zeros(1, *self._observation_space.shape, dtype=th.uint8)  # type: ignore[misc]
        for layer in self.modules():
            if isinstance(layer, (nn.Conv2d, nn.Linear)):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
                nn.init.zeros_(layer.bias)  # type: ignore[arg-type]

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.linear(self.cnn(observations if self.background is None else observations - self.background / 255))

    def read_bytes(self, frames: th.Tensor) -> th.Tensor:
        """Equal to ``self(frames / 255)``. The first layer's stride is 4, so it is a 2 x 2 convolution over patches."""
        channels, device = frames.shape[1], frames.device.type
        dtype = th.bfloat16 if device != "meta" and th.is_autocast_enabled(device) else th.float32
        patches = _to_patches(frames).to(dtype)
        if self.background is not None:
            patches -= _to_patches(self.background).to(dtype)

        layers: Any = self.cnn
        first, *others = layers
        kernel = first.weight.view(-1, channels, 2, 4, 2, 4).permute(0, 1, 3, 5, 2, 4).reshape(-1, 16 * channels, 2, 2)
        hidden = F.conv2d(patches, kernel / 255, first.bias)
        for layer in others:
            hidden = layer(hidden)
        return self.linear(hidden)


class SmallImageCNN(BaseFeaturesExtractor):
    """
    MinAtar's network (Young and Tian, 2019), for images too small for the Nature CNN.

    :param features_dim: Width of the layer after the convolution
    :param n_filters: Number of 3 x 3 filters
    :param pooled: Add a convolution with twice the filters, and keep only each one's highest response. What is learnt in one
        place then holds everywhere, but the network cannot tell where a pattern is, nor relate things over 4 cells apart
    """

    def __init__(
        self, observation_space: spaces.Box, features_dim: int = 128, n_filters: int = 16, pooled: bool = False
    ) -> None:
        super().__init__(observation_space, features_dim)
        self.channels_last = is_channels_last(observation_space)
        shape = np.roll(observation_space.shape, int(self.channels_last)).tolist()
        layers = [(filters, SMALL_KERNEL) for filters in ((n_filters, 2 * n_filters) if pooled else (n_filters,))]
        self.cnn, (channels, height, width) = _stack_convolutions(shape, layers)
        if pooled:
            # Before the last ReLU, which then has less to do.
            self.cnn.insert(-1, nn.MaxPool2d((height, width)))
        self.linear = nn.Sequential(nn.Linear(channels if pooled else channels * height * width, features_dim), nn.ReLU())

    def forward(self, observations: th.Tensor) -> th.Tensor:
        maps = self.cnn(observations.permute(0, 3, 1, 2) if self.channels_last else observations)
        # Flattening channels-last maps in their own order needs no copy.
        return self.linear(maps.permute(0, 2, 3, 1).flatten(1))


def make_image_extractor(space: spaces.Space, normalized_image: bool = False, **kwargs: Any) -> BaseFeaturesExtractor:
    if not isinstance(space, (spaces.Box, spaces.MultiBinary)) or len(space.shape) != 3:
        raise ValueError(f"policy: CnnPolicy needs images with three axes, not {space}. Use MlpPolicy.")
    if is_small_image(space):
        return SmallImageCNN(space, **kwargs)  # type: ignore[arg-type]
    if not is_image_space(space, normalized_image=normalized_image) or is_channels_last(space):
        raise ValueError(
            f"policy: CnnPolicy needs 8-bit images from 0 to 255, not {space}. For images that are already scaled, pass "
            "policy_kwargs=dict(normalize_images=False) and put the channels first (VecTransposeImage before VecNormalize)."
        )
    return ByteNatureCNN(space, **kwargs)  # type: ignore[arg-type]


class DictExtractor(BaseFeaturesExtractor):
    """SB3's ``CombinedExtractor``, with this module's networks for the images."""

    def __init__(self, observation_space: spaces.Dict, cnn_output_dim: int = 256, normalized_image: bool = False) -> None:
        super().__init__(observation_space, features_dim=1)
        self.spaces = dict(observation_space.spaces)
        self.extractors = nn.ModuleDict()
        self._features_dim = 0
        for key, space in self.spaces.items():
            if is_image_space(space, normalized_image=normalized_image):
                self.extractors[key] = make_image_extractor(space, normalized_image, features_dim=cnn_output_dim)
                self._features_dim += cnn_output_dim
            else:
                self.extractors[key] = nn.Flatten()
                self._features_dim += get_flattened_obs_dim(space)

    def forward(self, observations: dict[str, th.Tensor]) -> th.Tensor:
        return th.cat([extractor(observations[key]) for key, extractor in self.extractors.items()], dim=1)


def extract(extractor: nn.Module, observations: Any, space: Any, normalize_images: bool) -> th.Tensor:
    """SB3's preprocessing followed by ``extractor``, without making floats of frames that can be read as bytes."""
    if type(extractor) is DictExtractor:
        parts = [extract(part, observations[key], space[key], normalize_images) for key, part in extractor.extractors.items()]
        return th.cat(parts, dim=1)
    # Exported graphs cannot reinterpret bytes as words.
    if type(extractor) is ByteNatureCNN and normalize_images and observations.dtype == th.uint8 and not _exporting():
        return extractor.read_bytes(observations)
    if type(space) is spaces.Box and (space.dtype != np.uint8 or not normalize_images):
        return extractor(observations.float())
    return extractor(preprocess_obs(observations, space, normalize_images))


def fit_backgrounds_(extractor: nn.Module, observations: Any) -> None:
    """Set each background that is still black to the median of ``observations``."""
    if type(extractor) is DictExtractor:
        for key, part in extractor.extractors.items():
            fit_backgrounds_(part, observations[key])
    elif isinstance(extractor, ByteNatureCNN) and extractor.background is not None and not extractor.background.any():
        # CUDA has no deterministic median.
        extractor.background.copy_(observations.cpu().median(0).values)


def _exporting() -> bool:
    return th.jit.is_tracing() or th.compiler.is_compiling()
