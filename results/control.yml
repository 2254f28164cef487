# The RLS head against its twin: the same recipe with Adam in the last layer. It was tuned on other seeds than these.
envs:
  Acrobot-v1: {threshold: -100, score_range: [-500, -77]}
  MountainCar-v0: {threshold: -110, score_range: [-200, -101]}
seeds: 105..109
evaluation_episodes: 20
arms:
  Adam twin: {algo: mrls_dqn, hyperparams: {head: adam}}
  MRLSDQN: {algo: mrls_dqn}
