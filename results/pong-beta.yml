# pong.yml's default with prioritised replay's usual first beta, and its Adam twin.
# The curves come from two machines, so their seconds cannot be compared.
envs:
  PongNoFrameskip-v4:
    score_range: [-21, 21]
    threshold: 18
    hyperparams: {replay_buffer_kwargs: {beta: 0.4}}
seeds: 101..103
window: 20
log: [value/predicted, value/realised]
arms:
  MRLSDQN: {algo: mrls_dqn, until_threshold: true}
  Adam twin: {algo: mrls_dqn, until_threshold: true, hyperparams: {head: adam}}
