# Whether the score holds past +18. Prioritised replay anneals over the budget, so these are not pong.yml's runs made longer.
envs:
  PongNoFrameskip-v4: {score_range: [-21, 21], threshold: 18}
seeds: 101..103
steps: 400000
window: 20
log: [value/predicted, value/realised]
arms:
  MRLSDQN: {algo: mrls_dqn}
  HistoricalBestDQN: {algo: hb_dqn}
  LSDQN: {algo: ls_dqn}
