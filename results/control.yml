# The shipped settings against rl-zoo3's tuned DQN, and against their twin: the same recipe with Adam in the last layer.
# They were tuned on other seeds than these. The top of each range is the zoo's published score.
envs:
  Acrobot-v1: {threshold: -100, score_range: [-500, -77]}
  MountainCar-v0: {threshold: -110, score_range: [-200, -101]}
  LunarLander-v3: {threshold: 154, score_range: [-180, 154]}
seeds: 110..119
evaluation_episodes: 20
comparisons: [[MRLSDQN, zoo DQN], [MRLSDQN, Adam twin]]
arms:
  zoo DQN: {algo: dqn}
  MRLSDQN: {algo: mrls_dqn}
  Adam twin:
    algo: mrls_dqn
    hyperparams: {head: adam}
    # The default exploration. The entry's longer one was chosen with the RLS head, and the twin does worse with it.
    per_env: {LunarLander-v3: {learning_starts: 1000, exploration_steps: 8000}}
