"""Write the examples of a new format version: ``python -m tests.formats.write``. Those of older ones never change."""

import json
from pathlib import Path

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_mrlsq import LSDQN, MRLSDQN, HistoricalBestDQN
from sb3_mrlsq.common.storage.archive import FORMAT_VERSION
from sb3_mrlsq.experiments.curve import Settings
from sb3_mrlsq.experiments.plan import Run
from sb3_mrlsq.experiments.training import train
from tests.toys import Noise, small, tensors

STATE = np.array([[0.1, -0.2, 0.03, 0.4]], np.float32)
MODELS = {"mrls": MRLSDQN, "rbf": MRLSDQN, "hb": HistoricalBestDQN, "ls": LSDQN}
STUDY_ALGOS = ("dqn", "mrls_dqn")


def checkpoint_env():
    return VecNormalize(make_vec_env("CartPole-v1", 2))


def image_model():
    return small(kind="cnn", env=Noise(spaces.Box(0, 255, (1, 36, 36), np.uint8)), buffer_size=4, compress_replay=True)


def q_values(policy):
    return policy.q_net(th.from_numpy(STATE))[0].tolist()


def describe(model):
    sums = {name: float(tensor.double().nan_to_num(0, 0, 0).abs().sum()) for name, tensor in tensors(model).items()}
    return {"q_values": q_values(model.policy), "sums": sums, "steps": model.num_timesteps, "gamma": model.gamma}


def replay_sums(model):
    return [float(part.double().sum()) for part in model.replay_buffer.gather(np.arange(4), 2, 0.5)[:5]]


def study_run(algo, checkpoint, steps):
    entry = {"policy": "MlpPolicy", "policy_kwargs": {"net_arch": [8]}, "buffer_size": 64, "learning_starts": 16}
    return Run("a", 0, Settings(algo=algo, env="CartPole-v1", hyperparams={**entry, "n_timesteps": steps}), checkpoint)


def write_study_checkpoint(algo, folder):
    """Give the run's returns."""
    run = study_run(algo, folder / f"study-{algo}.zip", 128)
    return train(run, 1, "cpu", checkpoint_every=1e-9).returns.values


def main():
    folder, expected = Path(__file__).parent / str(FORMAT_VERSION), {}
    folder.mkdir()
    for name, algorithm in MODELS.items():
        model = small(algorithm, "rbf" if name == "rbf" else "mlp", "CartPole-v1", gamma=0.9).learn(100)
        model.save(folder / name)
        expected[name] = describe(model)
    model.policy.save(folder / "policy.zip")
    expected["policy"] = q_values(model.policy)

    model = image_model().learn(8)
    model.save_replay_buffer(folder / "buffer.zip")
    expected["buffer"] = replay_sums(model)

    model = small(env=checkpoint_env(), n_targets=2, n_best=1, prioritized_replay=True).learn(100)
    model.save_checkpoint(folder / "checkpoint")
    expected["checkpoint"] = describe(model)
    expected["next_observations"] = model.env.step(np.array([0, 1]))[0].ravel().tolist()
    expected["checkpoint_replay"] = replay_sums(model)
    expected["study_returns"] = {algo: write_study_checkpoint(algo, folder) for algo in STUDY_ALGOS}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
