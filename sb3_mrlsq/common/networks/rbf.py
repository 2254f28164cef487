"""Fixed random Fourier features, as in the MRLS-Q paper's CartPole experiment."""

from collections.abc import Sequence

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

PAPER_GAMMAS = (0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5, 4.0)
# Environments often write "unbounded" as float32's largest number.
LARGEST_REAL_BOUND = 1e30


class RbfExtractor(BaseFeaturesExtractor):
    """
    Blocks of scikit-learn's ``RBFSampler`` on states standardised by the spread of ``observation_space.sample()``.

    The random draws are buffers, so they are saved with the weights and copied to the target networks.

    :param gammas: Kernel width of each block
    :param n_components: Features in each block
    :param n_samples: States drawn to measure the spread
    """

    weight: th.Tensor
    offset: th.Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        gammas: Sequence[float] = PAPER_GAMMAS,
        n_components: int = 50,
        n_samples: int = 10_000,
    ) -> None:
        # scikit-learn takes most of a second to import, and only this policy needs it.
        from sklearn.kernel_approximation import RBFSampler
        from sklearn.preprocessing import StandardScaler

        if (
            not isinstance(observation_space, spaces.Box)
            or len(observation_space.shape) > 2
            or is_image_space(observation_space)
        ):
            raise ValueError(
                f"policy: RbfPolicy needs a Box of state variables, not {observation_space}. Use CnnPolicy for images, "
                "MultiInputPolicy for dicts and MlpPolicy for the rest."
            )
        if len(gammas) == 0 or min(gammas) <= 0 or n_components < 1:
            raise ValueError(f"RbfPolicy needs positive gammas and n_components, not {gammas!r} and {n_components!r}.")
        super().__init__(observation_space, len(gammas) * n_components)

        seeds = th.randint(2**31, (len(gammas) + 1,)).tolist()
        low, high = (bound.astype(np.float64).ravel() for bound in (observation_space.low, observation_space.high))
        low[low < -LARGEST_REAL_BOUND], high[high > LARGEST_REAL_BOUND] = -np.inf, np.inf
        states = spaces.Box(np.tile(low, (n_samples, 1)), np.tile(high, (n_samples, 1)), dtype=np.float64, seed=seeds.pop())
        scaler = StandardScaler().fit(states.sample())
        samplers = [
            RBFSampler(gamma=gamma, n_components=n_components, random_state=seed).fit(low[None].clip(0, 0))
            for gamma, seed in zip(gammas, seeds, strict=True)
        ]
        weight = np.hstack([sampler.random_weights_ for sampler in samplers]) / scaler.scale_[:, None]
        offset = np.hstack([sampler.random_offset_ for sampler in samplers]) - scaler.mean_ @ weight
        self.register_buffer("weight", th.tensor(weight, dtype=th.float32))
        self.register_buffer("offset", th.tensor(offset, dtype=th.float32))
        self.amplitude = (2 / n_components) ** 0.5

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return th.addmm(self.offset, observations.flatten(1), self.weight).cos_().mul_(self.amplitude)
