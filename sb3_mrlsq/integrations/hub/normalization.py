"""Carry ``VecNormalize`` through the Hub as plain data, and make the zoo's pickle from it again on arrival."""

import pickle
from pathlib import Path

import gymnasium as gym
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_mrlsq.common.storage.archive import read_archive, write_archive
from sb3_mrlsq.common.storage.normalization import normalization_state, restore_normalization

KIND = "normalisation"


def pack_normalization(own_pickle: Path, archive: Path) -> None:
    normalizer = pickle.loads(own_pickle.read_bytes())
    spaces = {"observation_space": normalizer.observation_space, "action_space": normalizer.action_space}
    write_archive(archive, KIND, {"spaces": spaces, "state": normalization_state(normalizer)})


def unpack_normalization(archive: Path, new_pickle: Path) -> None:
    content = read_archive(archive, KIND, allow_pickle=False)
    # VecNormalize needs only an environment's spaces, so a download works where the environment is not installed.
    blank: gym.Env = gym.Env()
    blank.observation_space, blank.action_space = content["spaces"]["observation_space"], content["spaces"]["action_space"]
    new_pickle.write_bytes(pickle.dumps(restore_normalization(DummyVecEnv([lambda: blank]), content["state"])))
