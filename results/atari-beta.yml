# atari.yml's default with prioritised replay's usual beta, which rises from 0.4 to 1 over the run.
envs: [BreakoutNoFrameskip-v4, SpaceInvadersNoFrameskip-v4, RiverraidNoFrameskip-v4]
seeds: [101, 102]
steps: 300000
window: 20
log: [value/predicted, value/realised]
arms:
  MRLSDQN: {algo: mrls_dqn, hyperparams: {replay_buffer_kwargs: {beta: 0.4, beta_steps: 300000}}}
