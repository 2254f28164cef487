# The shipped settings against rl-zoo3's tuned DQN. Ours were tuned on seeds 0 to 3.
envs:
  CartPole-v1: {threshold: 475, score_range: [22, 500]}
seeds: 110..119
evaluation_episodes: 10
log: [value/predicted, value/realised]
comparisons: [[MRLSDQN, zoo DQN], [HistoricalBestDQN, zoo DQN], [LSDQN, zoo DQN], [MRLSDQN, Adam twin]]
arms:
  zoo DQN: {algo: dqn}
  MRLSDQN: {algo: mrls_dqn}
  Adam twin: {algo: mrls_dqn, hyperparams: {head: adam}}
  HistoricalBestDQN: {algo: hb_dqn}
  LSDQN: {algo: ls_dqn}
