# Figure 3 of the MRLS-Q paper at full length, with our defaults beside it. It has not been run.
envs:
  PongNoFrameskip-v4: {score_range: [-21, 21], threshold: 18}
  BreakoutNoFrameskip-v4: {}
  SpaceInvadersNoFrameskip-v4: {}
  RiverraidNoFrameskip-v4: {}
seeds: 103..107
steps: 1e7
window: 20
evaluation_episodes: 20
log: [value/predicted, value/realised]
comparisons: [[Hybrid-DQN, Adam-DQN], [MRLSDQN, Adam twin], [MRLSDQN, Adam-DQN]]
arms:
  Adam-DQN: {algo: mrls_dqn, config: papers/adam_dqn.yml}
  Hybrid-DQN: {algo: mrls_dqn, config: papers/hybrid_dqn.yml}
  Adam twin: {algo: mrls_dqn, hyperparams: {head: adam}}
  MRLSDQN: {algo: mrls_dqn}
