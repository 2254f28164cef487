# The shipped settings against SB3's DQN on one machine. They were tuned on Pong's seeds 0, 1, 2 and 100, and rls_k on 101 and 102,
# so MRLSDQN's runs here are 103 to 105. Its other two are in atari.yml.
# Without its seconds, the last arm goes on to +18.
envs:
  PongNoFrameskip-v4: {score_range: [-21, 21], threshold: 18}
seeds: 101..105
window: 20
log: [value/predicted, value/realised]
arms:
  # With this beta_steps, a run is the start of the shipped million.
  MRLSDQN: {algo: mrls_dqn, hyperparams: {n_timesteps: 300000, replay_buffer_kwargs: {beta_steps: 1000000}}}
  zoo DQN: {algo: dqn, until_threshold: true}
  SB3 with our schedule:
    algo: dqn
    until_threshold: true
    seconds: 8760
    hyperparams:
      n_timesteps: 1000000
      exploration_fraction: 0.025
      learning_starts: 5000
      n_steps: 5
