# Figure 2a of the MRLS-Q paper: the linear method against Adam on the same features.
envs:
  CartPole-v0: {episodes: 100, threshold: 195, window: 20, score_range: [22, 200]}
seeds: 100..119
arms:
  Adam-Q: {algo: mrls_dqn, config: papers/adam_q.yml}
  MRLS-Q: {algo: mrls_dqn, config: papers/mrls_q.yml}
