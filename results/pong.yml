# The shipped Atari settings, which were tuned on Pong's seeds 0 and 100, against the same with Adam in the last layer.
envs:
  PongNoFrameskip-v4: {score_range: [-21, 21], threshold: 18}
seeds: 101..103
steps: 350000
window: 20
log: [value/predicted, value/realised]
baseline: Adam twin
arms:
  MRLSDQN: {algo: mrls_dqn}
  Adam twin: {algo: mrls_dqn, hyperparams: {head: adam}}
