# Adam-Q, the linear baseline of Zhang, Song and Meng (2021). For --algo mrls_dqn.

CartPole-v0:
  policy: RbfPolicy
  n_timesteps: 20000  # the paper runs 100 episodes, which take at most this many steps
  gamma: 0.99
  exploration_initial_eps: 0.95
  exploration_final_eps: 0.01
  exploration_steps: 1000
  buffer_size: 10000
  batch_size: 32
  learning_starts: 32
  train_freq: 1
  gradient_steps: 1
  target_update_interval: 1
  n_steps: 1
  loss: mse
  max_grad_norm: 1
  feature_norm: none
  head: adam
  learning_rate: 0.001
