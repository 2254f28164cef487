"""What the throughput benchmark runs. Within a case, every contender gets the same environment, network and schedule."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

SB3, QR_DQN, SBX = "SB3 DQN", "QR-DQN", "SBX DQN"
# From the start, as most of a run is: a random action would skip the network.
NEARLY_GREEDY = {"learning_starts": 256, "exploration_initial_eps": 0.05, "exploration_final_eps": 0.05}
AS_THE_PEERS = {"prioritized_replay": False, "exploration_hold": 1}


@dataclass
class Case:
    env: str
    policy: str
    settings: dict[str, Any]
    #: Steps in one timed round.
    steps: int
    #: Each of our contenders: its class and its own arguments.
    ours: dict[str, tuple[str, dict[str, Any]]]
    peers: tuple[str, ...] = (SB3,)
    n_envs: int = 1
    #: Time ``predict`` on this many observations in place of training.
    predict: int = 0
    policy_kwargs: dict[str, Any] = field(default_factory=dict)

    @property
    def shared_settings(self) -> dict[str, Any]:
        """With ``net_arch`` given, we build the peers' network too."""
        return {**self.settings, **NEARLY_GREEDY, "policy_kwargs": {"net_arch": [], **self.policy_kwargs}}


def _ours(*names: str, **arguments: Any) -> dict[str, tuple[str, dict[str, Any]]]:
    suffix = "".join(f", {key}={value}" for key, value in arguments.items())
    return {name + suffix: (name, arguments) for name in names}


_MRLS = _ours("MRLSDQN")
_ALL = _ours("MRLSDQN", "LSDQN", "HistoricalBestDQN")
_ATARI = {"batch_size": 32, "buffer_size": 10_000, "train_freq": 4, "gradient_steps": 1, "target_update_interval": 1_000}
_EACH_STEP = {"batch_size": 32, "buffer_size": 10_000, "train_freq": 1, "gradient_steps": 1, "target_update_interval": 250}
_ZOO_CARTPOLE = {**_EACH_STEP, "batch_size": 64, "train_freq": 256, "gradient_steps": 128, "target_update_interval": 10}
_PONG = "PongNoFrameskip-v4"
_ATARI_OURS = {
    **_MRLS,
    # One refit a round. In the middle round it reads 4 transitions for each step; by default it reads 2.
    "LSDQN": ("LSDQN", {"ls_interval": 600}),
    **_ours("MRLSDQN", precision="float32"),
    "MRLSDQN, its default network and replay": ("MRLSDQN", {"policy_kwargs": None, "prioritized_replay": None}),
}
# A buffer as small as a round's repeats transitions often, which flatters the cache of values. Equation 44 turns it off.
_SNAPSHOTS = {
    **_ours("HistoricalBestDQN"),
    **_ours("HistoricalBestDQN", feature_norm="batch"),
    **_ours("HistoricalBestDQN", n_targets=5, n_best=5),
}

CASES = {
    "pong": Case(_PONG, "CnnPolicy", _ATARI, 600, _ATARI_OURS, (SB3, QR_DQN)),
    "pong, compressed": Case(_PONG, "CnnPolicy", _ATARI, 600, {**_MRLS, **_ours("MRLSDQN", compress_replay=True)}),
    "pong, snapshots": Case(_PONG, "CnnPolicy", _ATARI, 600, _SNAPSHOTS),
    "pong, 4 environments": Case(_PONG, "CnnPolicy", {**_ATARI, "train_freq": 1}, 600, _MRLS, n_envs=4),
    "pong, 16 environments": Case(_PONG, "CnnPolicy", {**_ATARI, "train_freq": 1, "gradient_steps": 4}, 640, _MRLS, n_envs=16),
    "seaquest (18 actions), batch 256, width 1024": Case(
        "SeaquestNoFrameskip-v4",
        "CnnPolicy",
        {**_ATARI, "batch_size": 256},
        80,
        _MRLS,
        policy_kwargs={"features_extractor_kwargs": {"features_dim": 1024}},
    ),
    "cartpole, the zoo's settings": Case(
        "CartPole-v1", "MlpPolicy", _ZOO_CARTPOLE, 4096, _ALL, (SB3, QR_DQN, SBX), policy_kwargs={"net_arch": [256, 256]}
    ),
    "cartpole, an update each step": Case(
        "CartPole-v1", "MlpPolicy", _EACH_STEP, 2000, _ALL, (SB3, QR_DQN, SBX), policy_kwargs={"net_arch": [64, 64]}
    ),
    "dict observations": Case("dict", "MultiInputPolicy", _EACH_STEP, 2000, _MRLS, policy_kwargs={"net_arch": [64, 64]}),
    "minatar": Case("MinAtar/Breakout-v1", "CnnPolicy", _EACH_STEP, 1000, _MRLS),
    "rbf": Case("CartPole-v1", "RbfPolicy", _EACH_STEP, 2000, _MRLS),
    **{
        f"predict {count}, {name}": Case(
            env, policy, _ATARI, calls // min(count, 20), _MRLS, predict=count, policy_kwargs=kwargs
        )
        for name, env, policy, calls, kwargs in (
            ("cartpole", "CartPole-v1", "MlpPolicy", 20_000, {"net_arch": [64, 64]}),
            ("pong", _PONG, "CnnPolicy", 600, {}),
        )
        for count in (1, 256)
    },
}


def make_env(case: Case, ours: bool) -> Any:
    """Each side uses the Atari environment that its documentation recommends."""
    import gymnasium as gym
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    from sb3_mrlsq.integrations.atari import make_atari_vec_env
    from sb3_mrlsq.integrations.zoo.environments import register_environment

    source: str | Callable[[], Any] = case.env
    if case.env == "dict":
        source = lambda: gym.wrappers.TimeAwareObservation(gym.make("CartPole-v1"), flatten=False)  # noqa: E731
    else:
        register_environment(case.env)
    if "NoFrameskip" not in case.env:
        return make_vec_env(source, case.n_envs, seed=0)
    return make_atari_vec_env(case.env, case.n_envs, 0) if ours else VecFrameStack(make_atari_env(case.env, case.n_envs, 0), 4)


def make_model(case: Case, contender: str, device: str) -> Any:
    import sb3_mrlsq
    from sb3_mrlsq.common.networks.images import SmallImageCNN
    from sb3_mrlsq.common.networks.rbf import RbfExtractor

    settings = case.shared_settings | {"learning_rate": 1e-4, "seed": 0, "device": device}
    env, policy = make_env(case, contender in case.ours), case.policy
    if contender in case.ours:
        name, arguments = case.ours[contender]
        return getattr(sb3_mrlsq, name)(policy, env, **settings | AS_THE_PEERS | arguments)
    if policy == "RbfPolicy" or "MinAtar" in case.env:
        extractor = RbfExtractor if policy == "RbfPolicy" else SmallImageCNN
        policy, settings["policy_kwargs"] = "MlpPolicy", {"features_extractor_class": extractor, "net_arch": []}
    if contender == SBX:
        from sbx import DQN
    elif contender == QR_DQN:
        from sb3_contrib import QRDQN as DQN
    else:
        from stable_baselines3 import DQN
    return DQN(policy, env, **settings)
