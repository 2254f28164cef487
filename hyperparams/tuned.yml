# For mrls_dqn, hb_dqn and ls_dqn alike: each skips the settings of another head. In a copy given to -conf, remove those.
# A setting that an entry leaves out takes the policy's default.

default:
  policy: MlpPolicy
  n_timesteps: 100000

atari:
  policy: CnnPolicy
  vec_env_wrapper: sb3_mrlsq.integrations.atari.native_atari
  n_envs: 4
  n_timesteps: 1000000

CartPole-v0:
  policy: RbfPolicy
  n_timesteps: 20000

CartPole-v1:
  policy: MlpPolicy
  n_timesteps: 25000
  learning_rate: lin_1e-3

Acrobot-v1:
  policy: MlpPolicy
  n_envs: 4
  n_timesteps: 50000
  learning_rate: lin_1e-3
  n_steps: 3
  exploration_hold: 100

MountainCar-v0:
  policy: MlpPolicy
  n_timesteps: 50000
  learning_rate: lin_1e-3
  # The car explores only while values are still falling, which leaves unvisited states looking better. These prolong that.
  n_steps: 2
  gamma: 0.998

LunarLander-v3:
  policy: MlpPolicy
  n_timesteps: 50000
  learning_rate: lin_2e-3
  n_steps: 3
  target_update_interval: 64
  # With less random play at the start, more runs hover without ever finding the pad.
  learning_starts: 6000
  exploration_steps: 12000
  exploration_final_eps: 0.1
  rls_k: 1
  policy_kwargs: dict(dueling=True)

MinAtar/Asterix-v1: &minatar
  policy: CnnPolicy
  n_envs: 8
  n_timesteps: 150000
  learning_rate: lin_3e-3
  gamma: 0.98
  policy_kwargs: dict(features_extractor_kwargs=dict(pooled=True))

MinAtar/Breakout-v1: *minatar
MinAtar/Freeway-v1: *minatar
MinAtar/Seaquest-v1: *minatar
MinAtar/SpaceInvaders-v1: *minatar
