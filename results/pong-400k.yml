# pong-beta.yml's first arm, with beta rising to 1 in 400,000 steps instead of a million.
envs:
  PongNoFrameskip-v4: {score_range: [-21, 21], threshold: 18}
seeds: 101..103
steps: 400000
window: 20
log: [value/predicted, value/realised]
arms:
  MRLSDQN: {algo: mrls_dqn, hyperparams: {replay_buffer_kwargs: {beta: 0.4, beta_steps: 400000}}}
