# The shipped Atari settings on a game that they were not tuned on.
envs: [BreakoutNoFrameskip-v4]
seeds: [101]
steps: 300000
window: 20
log: [value/predicted, value/realised]
arms:
  MRLSDQN: {algo: mrls_dqn}
