# The constructors with no arguments, on tasks that MlpPolicy's defaults were not tuned on. One default was checked on FrozenLake.
envs:
  FrozenLake-v1: {threshold: 0.6, score_range: [0, 0.74], window: 100, evaluation_episodes: 200}
  Taxi-v4: {threshold: 0, score_range: [-770, 8]}
  CliffWalking-v1: {threshold: -20, score_range: [-200, -13], hyperparams: {env_kwargs: {max_episode_steps: 200}}}
  CliffWalkingSlippery-v1: {threshold: -100, score_range: [-200, -60], hyperparams: {env_kwargs: {max_episode_steps: 200}}}
  # SB3's CnnPolicy cannot read MinAtar's grids, so both sides flatten them.
  MinAtar/Breakout-v1: {threshold: 9, score_range: [0, 9], window: 100, evaluation_episodes: 0}
  MinAtar/Asterix-v1: {threshold: 7, score_range: [0, 7], window: 100, evaluation_episodes: 0}
  MinAtar/Freeway-v1: {threshold: 48, score_range: [0, 48], window: 5, evaluation_episodes: 0}
  MinAtar/Seaquest-v1: {threshold: 1, score_range: [0, 1], window: 100, evaluation_episodes: 0}
  MinAtar/SpaceInvaders-v1: {threshold: 33, score_range: [0, 33], window: 100, evaluation_episodes: 0}
seeds: 105..107
steps: 50000
evaluation_episodes: 20
arms:
  SB3 DQN: {algo: dqn, config: bare}
  MRLSDQN: {algo: mrls_dqn, config: bare}
