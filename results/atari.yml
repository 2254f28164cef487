# Figure 3 of the MRLS-Q paper at 3% of its length, with our defaults beside it. The defaults were chosen on Pong alone.
envs:
  BreakoutNoFrameskip-v4: {}
  SpaceInvadersNoFrameskip-v4: {}
  RiverraidNoFrameskip-v4: {}
  PongNoFrameskip-v4: {score_range: [-21, 21], threshold: 18}
seeds: [101, 102]
steps: 300000
window: 20
log: [value/predicted, value/realised]
comparisons: [[Hybrid-DQN, Adam-DQN], [MRLSDQN, Adam twin], [MRLSDQN, Adam-DQN]]
arms:
  # With this beta_steps, a run is the start of the shipped million.
  MRLSDQN:
    algo: mrls_dqn
    hyperparams: {replay_buffer_kwargs: &million {beta_steps: 1000000}}
    # The default, as these two runs recorded it. They are the ones that chose it.
    per_env: {PongNoFrameskip-v4: {rls_k: 1}}
  Adam twin: {algo: mrls_dqn, hyperparams: {replay_buffer_kwargs: *million, head: adam}}
  HistoricalBestDQN: {algo: hb_dqn, hyperparams: {replay_buffer_kwargs: *million}}
  LSDQN: {algo: ls_dqn, hyperparams: {replay_buffer_kwargs: *million}}
  # The paper gives no warm-up, and the zoo's would take a third of this budget.
  Adam-DQN: {algo: mrls_dqn, config: papers/adam_dqn.yml, hyperparams: {learning_starts: 5000}}
  Hybrid-DQN: {algo: mrls_dqn, config: papers/hybrid_dqn.yml, hyperparams: {learning_starts: 5000}}
