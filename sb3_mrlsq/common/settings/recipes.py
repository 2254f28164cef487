"""The value that each argument takes when it is left at ``None``. It depends on what the policy looks at."""

from copy import deepcopy
from typing import Any, NamedTuple

from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_mrlsq.common.networks.images import is_small_image
from sb3_mrlsq.common.networks.policies import CnnPolicy, RbfPolicy
from sb3_mrlsq.common.observations import list_parts
from sb3_mrlsq.common.replay.buffer import CompactReplayBuffer


class Recipe(NamedTuple):
    #: What ``learn()`` runs for when it is given no number.
    timesteps: int
    #: Environment steps between two calls to ``train``, and updates in each.
    rollout_steps: int
    rollout_updates: int
    arguments: dict[str, Any]
    #: For an RLS head only.
    rls: dict[str, Any]
    #: The network, unless the user describes one.
    policy_kwargs: dict[str, Any] = {}  # noqa: RUF012
    #: Further parts of it for ``CnnPolicy`` itself. A subclass may bring an extractor that does not take them.
    cnn_policy_kwargs: dict[str, Any] = {}  # noqa: RUF012


# The paper's rule and its linear settings.
_MEAN_RLS = {
    "rls_covariance": "mean",
    "rls_alpha": 0.5,
    "rls_forgetting": 1.0,
    "rls_k": 1 / 32,
    "rls_l1": 1e-5,
    "feature_norm": "none",
}
_FULL_RLS = {
    "rls_covariance": "full",
    "rls_alpha": 0.1,
    "rls_forgetting": 0.998,
    "rls_k": 0.2,
    "rls_l1": 0.0,
    "feature_norm": "running",
}
_UNLESS_A_RECIPE_SAYS: dict[str, Any] = {
    "prioritized_replay": False,
    "feature_norm": "none",
    "train_freq": 4,
    "gradient_steps": 1,
    "exploration_hold": 1,
}
_DEEP = {
    "buffer_size": 100_000,
    "batch_size": 32,
    "loss": "mse",
    "max_grad_norm": 10.0,
    "exploration_initial_eps": 1.0,
    "double_q": False,
}

RECIPES = {
    "linear": Recipe(
        20_000,
        1,
        1,
        {
            "learning_rate": 1e-3,
            "buffer_size": 10_000,
            "learning_starts": 32,
            "batch_size": 32,
            "n_steps": 1,
            "target_update_interval": 1,
            "exploration_steps": 1_000,
            "exploration_initial_eps": 0.95,
            "exploration_final_eps": 0.01,
            "max_grad_norm": 1.0,
            "loss": "mse",
            "double_q": False,
        },
        _MEAN_RLS,
    ),
    "vector": Recipe(
        100_000,
        16,
        8,
        dict(
            _DEEP,
            learning_rate=5e-4,
            learning_starts=1_000,
            batch_size=64,
            n_steps=5,
            # Rewards are not clipped here. A limit of 10 would shrink nearly every RLS step on LunarLander, which then stalls.
            max_grad_norm=1_000.0,
            target_update_interval=128,
            exploration_steps=8_000,
            exploration_final_eps=0.02,
        ),
        _FULL_RLS,
        {"net_arch": [128, 128], "layer_norm": True},
    ),
    "small_image": Recipe(
        500_000,
        8,
        2,
        dict(
            _DEEP,
            learning_rate=3e-3,
            learning_starts=2_000,
            batch_size=64,
            n_steps=1,
            target_update_interval=200,
            exploration_steps=20_000,
            exploration_final_eps=0.005,
            exploration_hold=100,
        ),
        _FULL_RLS,
        {"layer_norm": True, "dueling": True},
    ),
    "image": Recipe(
        1_000_000,
        4,
        1,
        dict(
            _DEEP,
            learning_rate=1.5e-4,
            learning_starts=5_000,
            n_steps=5,
            target_update_interval=1_000,
            prioritized_replay=True,
            exploration_steps=25_000,
            exploration_final_eps=0.01,
        ),
        # Over a batch of wide features, equation 44's mean is steady, and its gradient keeps the trunk's scale in place.
        # A larger k shortens the head's steps; docs/results.md has the comparison on Pong.
        {**_FULL_RLS, "feature_norm": "batch", "rls_k": 1.0},
        {"subtract_background": True, "layer_norm": True, "dueling": True},
        # The network of Mnih et al. (2013): a third of the Nature CNN's arithmetic, which is where a CPU's time goes.
        {"features_extractor_kwargs": {"n_filters": [16, 32], "features_dim": 256}},
    ),
}

# Levine et al. refit every 50 target updates.
TARGET_UPDATES_PER_REFIT = 50
SHORTEST_REFIT_INTERVAL = 1_000
# How long a best snapshot lives: for a few target updates, and for at least a short episode.
TARGET_UPDATES_PER_SNAPSHOT = 4
SHORTEST_SNAPSHOT_LIFE = 500


def choose_recipe(settings: dict[str, Any]) -> str:
    policy_class, observation_space = settings["policy_class"], settings["observation_space"]
    if issubclass(policy_class, RbfPolicy):
        return "linear"
    if isinstance(observation_space, spaces.Dict):
        # SB3's rule for which parts go through convolutions.
        options = settings["policy_kwargs"]
        declared = (options.get("features_extractor_kwargs") or {}).get("normalized_image", False)
        scaled = declared or not options.get("normalize_images", True)
        images = [part for part in list_parts(observation_space) if is_image_space(part, normalized_image=scaled)]
    else:
        images = [observation_space] * (issubclass(policy_class, CnnPolicy) and len(observation_space.shape or ()) == 3)
    if not images:
        return "vector"
    return "small_image" if all(map(is_small_image, images)) else "image"


def default_network(recipe: Recipe, policy_class: type) -> dict[str, Any]:
    return deepcopy(recipe.policy_kwargs | (recipe.cnn_policy_kwargs if policy_class is CnnPolicy else {}))


def default_pace(recipe: Recipe, n_envs: int) -> tuple[int, int]:
    """``train_freq`` and ``gradient_steps``. SB3 counts the first in steps of all environments at once."""
    train_freq = max(round(recipe.rollout_steps / n_envs), 1)
    return train_freq, max(round(train_freq * n_envs * recipe.rollout_updates / recipe.rollout_steps), 1)


def fill_defaults(settings: dict[str, Any], recipe: Recipe, n_envs: int) -> None:
    """Replace each ``None`` among ``settings`` that the chosen head uses."""
    defaults = _UNLESS_A_RECIPE_SAYS | recipe.arguments
    if settings["replay_buffer_class"] is not None:
        defaults["prioritized_replay"] = False
    if settings["exploration_fraction"] is not None:
        del defaults["exploration_steps"]
    if settings["train_freq"] is None and settings["gradient_steps"] is None:
        defaults["train_freq"], defaults["gradient_steps"] = default_pace(recipe, n_envs)
    if not issubclass(settings["replay_buffer_class"] or CompactReplayBuffer, CompactReplayBuffer):
        # A user's own buffer expects the steps as they happened.
        defaults["n_steps"] = 1
    if settings["head"] == "rls":
        defaults.update(recipe.rls)
    target_interval = settings["target_update_interval"] or defaults["target_update_interval"]
    if settings["n_best"]:
        defaults["max_snapshot_age"] = max(TARGET_UPDATES_PER_SNAPSHOT * target_interval, SHORTEST_SNAPSHOT_LIFE)
    if settings["head"] == "ls":
        interval = max(TARGET_UPDATES_PER_REFIT * target_interval, SHORTEST_REFIT_INTERVAL)
        defaults.update(ls_method="fqi", ls_regularization=1.0, ls_interval=interval)
    settings.update({name: value for name, value in defaults.items() if settings[name] is None})
