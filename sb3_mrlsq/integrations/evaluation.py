"""Play whole episodes with a trained agent."""

import gymnasium as gym
import numpy as np
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv

# The usual limit on Atari: 30 minutes of play at 4 frames a step.
MAX_EPISODE_STEPS = 27_000


def time_limit_kwargs(env_id: str) -> dict[str, int]:
    """Environment arguments that end an episode in which a greedy agent would otherwise loop for ever."""
    has_limit = gym.spec(env_id).max_episode_steps or ExperimentManager.is_atari(env_id)
    return {} if has_limit else {"max_episode_steps": MAX_EPISODE_STEPS}


def play_episodes(model: BaseAlgorithm, env: VecEnv, episodes: int, deterministic: bool) -> np.ndarray:
    """The unclipped return of each episode."""
    returns, _ = evaluate_policy(model, env, episodes, deterministic, return_episode_rewards=True)
    return np.array(returns)
