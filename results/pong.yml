# Steps to +18 at the shipped settings, which were tuned on Pong's seeds 0, 1, 2 and 100.
envs:
  PongNoFrameskip-v4: {score_range: [-21, 21], threshold: 18}
seeds: 101..103
window: 20
log: [value/predicted, value/realised]
arms:
  MRLSDQN: {algo: mrls_dqn, until_threshold: true}
  Adam twin: {algo: mrls_dqn, until_threshold: true, hyperparams: {head: adam}}
