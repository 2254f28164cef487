"""A model's episodes in progress: its environments, and what it last saw of them."""

import warnings
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_mrlsq.common.environments.state import UncapturableError, capture_environment, restore_environment

# What only the same environments can go on from. SB3's own algorithms lack the last.
EPISODE_ATTRIBUTES = ("_last_obs", "_last_original_obs", "_rollout")


def episode_state(model: BaseAlgorithm) -> dict[str, Any]:
    if model.env is None or model._last_obs is None:
        return {}
    try:
        return {"environment": capture_environment(model.env), **_episode_attributes(vars(model))}
    except UncapturableError as error:
        return {"uncapturable": str(error)}


def resume_episodes(model: BaseAlgorithm, state: dict[str, Any]) -> None:
    """For a model that has seen no observation: where the state cannot be restored, its ``learn`` starts new episodes."""
    assert model.env is not None
    try:
        if "uncapturable" in state:
            raise UncapturableError(state["uncapturable"])
        if state:
            restore_environment(model.env, state["environment"])
            vars(model).update(_episode_attributes(state))
    except UncapturableError as error:
        warnings.warn(
            f"The environment's state cannot be restored ({error}). The episodes in progress are cut and new ones "
            "begin, so the run will differ from an unbroken one. Nothing else is lost.",
            stacklevel=3,
        )
        if model.seed is not None:
            # The run's own seed would repeat its first episodes.
            model.env.seed((model.seed + model.num_timesteps) % 2**31)


def _episode_attributes(values: dict[str, Any]) -> dict[str, Any]:
    return {name: values[name] for name in EPISODE_ATTRIBUTES if name in values}
