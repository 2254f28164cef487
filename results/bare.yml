# The constructors with no arguments, on classic control.
envs:
  CartPole-v1: {threshold: 475, score_range: [22, 500]}
  Acrobot-v1: {threshold: -100, score_range: [-500, -77]}
  MountainCar-v0: {threshold: -110, score_range: [-200, -101]}
  LunarLander-v3: {threshold: 154, score_range: [-180, 154]}
seeds: 105..114
steps: 50000
evaluation_episodes: 20
arms:
  SB3 DQN: {algo: dqn, config: bare}
  MRLSDQN: {algo: mrls_dqn, config: bare}
