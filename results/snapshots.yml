# The historical-best paper's claim: snapshots help, and not merely because the target is a maximum over four networks.
envs:
  CartPole-v1: {threshold: 475, score_range: [22, 500]}
  Acrobot-v1: {threshold: -100, score_range: [-500, -77]}
seeds: 100..109
steps: 25000
hyperparams: {learning_rate: lin_1e-3}
evaluation_episodes: 10
log: [value/predicted, value/realised]
comparisons:
  - [historical best, one target]
  - [historical best, maximized]
  - [maximized, one target]
  - [our default, one target]
arms:
  one target: {algo: hb_dqn, config: bare, hyperparams: {n_targets: 1, n_best: 0}}
  maximized: {algo: hb_dqn, config: bare, hyperparams: {n_targets: 4, n_best: 0, target_rule: max}}
  historical best: {algo: hb_dqn, config: bare, hyperparams: {n_targets: 2, n_best: 2, target_rule: max, max_snapshot_age: 0}}
  our default: {algo: hb_dqn, config: bare}
