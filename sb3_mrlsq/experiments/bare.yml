# `config: bare` in a study: the constructor's own defaults. Only the budget comes from the shipped file.
default:
  policy: MlpPolicy

atari:
  policy: CnnPolicy
  env_wrapper: stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
