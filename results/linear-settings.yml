# Figures 2b to 2d of the MRLS-Q paper: the buffer's size, alpha and k, each changed from the paper's setting.
envs:
  CartPole-v0: {episodes: 50, threshold: 195, window: 20, score_range: [22, 200]}
seeds: 100..119
arms:
  paper: &paper {algo: mrls_dqn, config: papers/mrls_q.yml}
  buffer 500: {<<: *paper, hyperparams: {buffer_size: 500}}
  buffer 1000: {<<: *paper, hyperparams: {buffer_size: 1000}}
  buffer 5000: {<<: *paper, hyperparams: {buffer_size: 5000}}
  alpha 0.1: {<<: *paper, hyperparams: {rls_alpha: 0.1}}
  alpha 0.2: {<<: *paper, hyperparams: {rls_alpha: 0.2}}
  alpha 1: {<<: *paper, hyperparams: {rls_alpha: 1}}
  k 0.5: {<<: *paper, hyperparams: {rls_k: 1/2}}
  k 0.125: {<<: *paper, hyperparams: {rls_k: 1/8}}
  k 0.0078: {<<: *paper, hyperparams: {rls_k: 1/128}}
