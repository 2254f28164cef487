# The Atari defaults, which were tuned on Pong's seeds 0, 1, 2 and 100, for each kind of agent.
envs:
  PongNoFrameskip-v4: {score_range: [-21, 21], threshold: 18}
seeds: 101..103
steps: 400000
window: 20
log: [value/predicted, value/realised]
baseline: Adam twin
arms:
  MRLSDQN: {algo: mrls_dqn}
  Adam twin: {algo: mrls_dqn, hyperparams: {head: adam}}
  HistoricalBestDQN: {algo: hb_dqn}
  LSDQN: {algo: ls_dqn}
