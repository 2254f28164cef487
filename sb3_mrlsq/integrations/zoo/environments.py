"""Make an environment id known to Gymnasium, or say why it is not."""

from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec

import gymnasium as gym
import rl_zoo3.import_envs  # noqa: F401  (registers Atari and the other families that the zoo knows)
from gymnasium.envs.registration import load_env_creator

from sb3_mrlsq.integrations.zoo.spelling import did_you_mean


def register_environment(env_id: str, packages: Iterable[str] = ()) -> None:
    """
    Import what registers ``env_id``.

    :param env_id: A Gymnasium id
    :param packages: Modules that register environments when imported: the zoo's ``--gym-packages``
    """
    for package in packages:
        try:
            import_module(package)
        except ModuleNotFoundError as error:
            raise ValueError(f"Cannot import {package!r} for --gym-packages: {error}.") from None
    if env_id in gym.registry:
        return
    if not register_minatar() and env_id.lower().startswith("minatar"):
        raise ValueError(f"{env_id} needs MinAtar: pip install minatar")
    if env_id not in gym.registry:
        raise ValueError(
            f"There is no environment {env_id!r}.{did_you_mean(env_id, gym.registry, cutoff=0.7)} "
            "For one of your own, name the module that registers it with --gym-packages."
        )


def can_render(env_id: str) -> bool:
    """Whether an environment might draw itself. Only one that declares no way to is known not to."""
    creator = gym.spec(env_id).entry_point
    metadata = getattr(load_env_creator(creator) if isinstance(creator, str) else creator, "metadata", None)
    return not isinstance(metadata, dict) or bool(metadata.get("render_modes"))


def register_minatar() -> bool:
    """Register MinAtar's games and return whether it is installed."""
    if find_spec("minatar") is None:
        return False
    import_module("sb3_mrlsq.integrations.zoo.minatar_games")
    return True
