from sb3_mrlsq.integrations.zoo.registration import stand_in_for_dqn

hyperparams = stand_in_for_dqn("ls_dqn")
