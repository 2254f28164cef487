# pong.yml's default with five times its rls_k, which makes the last layer's steps up to five times smaller.
envs:
  PongNoFrameskip-v4: {score_range: [-21, 21], threshold: 18}
seeds: [101, 102, 103]
steps: 300000
window: 20
log: [value/predicted, value/realised]
arms:
  MRLSDQN: {algo: mrls_dqn, hyperparams: {replay_buffer_kwargs: {beta_steps: 1000000}, rls_k: 1}}
