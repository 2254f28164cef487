# Maximized-DQN, the baseline without best-episode snapshots, as in Yu, Wang, Li, Gao and Hu (2018). For --algo hb_dqn.
# The paper gives no values. Both of its methods get four frozen networks here.

atari:
  n_targets: 4  # not given
  n_best: 0  # not given
  target_rule: max
  learning_rate: 0.0001  # not given
  loss: mse
  policy: CnnPolicy
  policy_kwargs: dict(net_arch=[])  # the plain Nature CNN
  # Not given: from here to the end of the entry. These are rl-zoo3's values for DQN.
  vec_env_wrapper: sb3_mrlsq.integrations.atari.native_atari
  n_timesteps: 10000000
  gamma: 0.99
  buffer_size: 100000
  batch_size: 32
  learning_starts: 100000
  train_freq: 4
  gradient_steps: 1
  target_update_interval: 1000
  exploration_fraction: 0.1
  exploration_final_eps: 0.01
  max_grad_norm: 10
  n_steps: 1
  prioritized_replay: false
