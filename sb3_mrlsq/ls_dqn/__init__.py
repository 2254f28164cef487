from sb3_mrlsq.common.networks.policies import CnnPolicy, MlpPolicy, MultiInputPolicy, RbfPolicy
from sb3_mrlsq.ls_dqn.ls_dqn import LSDQN

__all__ = ["LSDQN", "CnnPolicy", "MlpPolicy", "MultiInputPolicy", "RbfPolicy"]
