# The defaults for small images, with each method against its twin, and the historical-best paper's claim.
envs:
  MinAtar/Breakout-v1: {threshold: 9, score_range: [0.5, 9]}
  MinAtar/SpaceInvaders-v1: {threshold: 33, score_range: [4, 33]}
seeds: 110..112
steps: 60000
window: 100
hyperparams: {policy: CnnPolicy, n_envs: 8}
log: [value/predicted, value/realised]
comparisons:
  - [historical best, one target]
  - [historical best, maximized]
  - [maximized, one target]
  - [our default, one target]
  - [MRLSDQN, one target]
arms:
  one target: {algo: hb_dqn, config: bare, hyperparams: {n_targets: 1, n_best: 0}}
  maximized: {algo: hb_dqn, config: bare, hyperparams: {n_targets: 4, n_best: 0, target_rule: max}}
  historical best: {algo: hb_dqn, config: bare, hyperparams: {n_targets: 2, n_best: 2, target_rule: max, max_snapshot_age: 0}}
  our default: {algo: hb_dqn, config: bare}
  MRLSDQN: {algo: mrls_dqn, config: bare}
