from sb3_mrlsq.common.networks.policies import CnnPolicy, MlpPolicy, MultiInputPolicy, RbfPolicy
from sb3_mrlsq.historical_best_dqn.historical_best_dqn import HistoricalBestDQN

__all__ = ["CnnPolicy", "HistoricalBestDQN", "MlpPolicy", "MultiInputPolicy", "RbfPolicy"]
