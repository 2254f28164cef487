# atari.yml's default without two settings that were chosen on Pong: prioritised replay and background subtraction.
envs: [BreakoutNoFrameskip-v4]
seeds: [101, 102]
steps: 300000
window: 20
log: [value/predicted, value/realised]
arms:
  MRLSDQN: {algo: mrls_dqn, hyperparams: {prioritized_replay: false, policy_kwargs: {subtract_background: false}}}
