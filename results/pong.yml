# The race to +18. Our shipped settings were tuned on Pong's seeds 0, 1, 2 and 100.
envs:
  PongNoFrameskip-v4: {score_range: [-21, 21], threshold: 18}
seeds: 101..103
window: 20
log: [value/predicted, value/realised]
arms:
  MRLSDQN: {algo: mrls_dqn, until_threshold: true}
  zoo DQN: {algo: dqn, until_threshold: true}
  SB3 with our schedule:
    algo: dqn
    until_threshold: true
    hyperparams:
      n_timesteps: 1000000
      exploration_fraction: 0.025
      learning_starts: 5000
      n_steps: 5
