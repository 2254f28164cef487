# The constructors with no arguments. The last three tasks played no part in tuning.
envs:
  CartPole-v1: {threshold: 475, score_range: [22, 500]}
  Acrobot-v1: {threshold: -100, score_range: [-500, -77]}
  MountainCar-v0: {threshold: -110, score_range: [-200, -101]}
  LunarLander-v3: {threshold: 154, score_range: [-180, 154]}
  FrozenLake-v1: {threshold: 0.6, score_range: [0, 0.74], window: 100, evaluation_episodes: 200}
  Taxi-v4: {threshold: 0, score_range: [-770, 8]}
  CliffWalking-v1: {threshold: -20, score_range: [-200, -13], hyperparams: {env_kwargs: {max_episode_steps: 200}}}
  CliffWalkingSlippery-v1: {threshold: -100, score_range: [-200, -60], hyperparams: {env_kwargs: {max_episode_steps: 200}}}
seeds: 105..107
steps: 50000
evaluation_episodes: 20
arms:
  SB3 DQN: {algo: dqn, config: bare}
  MRLSDQN: {algo: mrls_dqn, config: bare}
