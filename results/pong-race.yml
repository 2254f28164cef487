# The first of pong.yml's runs against SB3's DQN, on one machine. Without their seconds, SB3's arms go on to +18.
envs:
  PongNoFrameskip-v4: {score_range: [-21, 21], threshold: 18}
seeds: [101]
window: 20
log: [value/predicted, value/realised]
arms:
  MRLSDQN: {algo: mrls_dqn, until_threshold: true}
  zoo DQN: {algo: dqn, until_threshold: true, seconds: 3600}
  SB3 with our schedule:
    algo: dqn
    until_threshold: true
    seconds: 3840
    hyperparams:
      n_timesteps: 1000000
      exploration_fraction: 0.025
      learning_starts: 5000
      n_steps: 5
