"""Importing this registers MinAtar's games, with frames that a video can hold."""

from typing import Any

import gymnasium as gym
import numpy as np
from minatar.gym import BaseEnv, register_envs

_PIXELS_PER_CELL = 32


class MinAtarGame(BaseEnv):
    """MinAtar renders 10x10 floats between 0 and 1, which video encoders take for black."""

    metadata = BaseEnv.metadata | {"render_fps": 20}

    def render(self) -> Any:
        frame = super().render()
        if self.render_mode != "rgb_array":
            return frame
        return (frame * 255).astype(np.uint8).repeat(_PIXELS_PER_CELL, axis=0).repeat(_PIXELS_PER_CELL, axis=1)


if "MinAtar/Breakout-v1" not in gym.registry:
    register_envs()
for spec in gym.registry.values():
    if spec.entry_point == "minatar.gym:BaseEnv":
        spec.entry_point = f"{__name__}:{MinAtarGame.__name__}"
