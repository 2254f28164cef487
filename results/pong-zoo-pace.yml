# The start of a run of rl-zoo3's DQN, unchanged: long enough to time its warm-up and its learning.
envs:
  PongNoFrameskip-v4: {score_range: [-21, 21], threshold: 18}
seeds: [101]
seconds: 450
window: 20
arms:
  zoo DQN: {algo: dqn}
