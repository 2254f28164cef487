from sb3_mrlsq.common.networks.policies import CnnPolicy, MlpPolicy, MultiInputPolicy, RbfPolicy
from sb3_mrlsq.mrls_dqn.mrls_dqn import MRLSDQN

__all__ = ["MRLSDQN", "CnnPolicy", "MlpPolicy", "MultiInputPolicy", "RbfPolicy"]
