"""The state of the process's random generators."""

import random
from typing import Any

import numpy as np
import torch as th


def generator_states(device: th.device) -> dict[str, Any]:
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state(),
        "torch": th.get_rng_state(),
        "cuda": th.cuda.get_rng_state(device) if device.type == "cuda" else None,
    }


def restore_generators(states: dict[str, Any], device: th.device) -> None:
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    th.set_rng_state(states["torch"])
    if device.type == "cuda" and states["cuda"] is not None:
        th.cuda.set_rng_state(states["cuda"], device)
