# One setting for all five games. Each threshold is the score of MinAtar's own DQN after a million steps (Young and Tian, 2019).
# It was tuned on seeds 100 and 200.
envs:
  MinAtar/Breakout-v1: {threshold: 9, score_range: [0, 9]}
  MinAtar/Asterix-v1: {threshold: 7, score_range: [0, 7]}
  MinAtar/Freeway-v1: {threshold: 48, score_range: [0, 48], window: 10}
  MinAtar/Seaquest-v1: {threshold: 1, score_range: [0, 1]}
  MinAtar/SpaceInvaders-v1: {threshold: 33, score_range: [0, 33]}
seeds: 110..112
window: 100
arms:
  MRLSDQN: {algo: mrls_dqn}
