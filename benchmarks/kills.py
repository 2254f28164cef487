"""Kill runs at random moments, while they train and while they save, and check that each still ends as an unbroken one."""

import argparse
import multiprocessing
import random
import tempfile
import time
from pathlib import Path

import torch as th
from stable_baselines3.common.env_util import make_vec_env

from sb3_mrlsq import LSDQN, MRLSDQN, HistoricalBestDQN, ResumableCheckpoint

STEPS = 3_000


def finish(algorithm: type, path: Path, seed: int) -> None:
    env = make_vec_env("CartPole-v1", 2)
    # So often that about half of the time goes to saving.
    callback = ResumableCheckpoint(path, every_steps=50)
    if path.exists():
        model = algorithm.load_checkpoint(path, env).learn(callback=callback, reset_num_timesteps=False)
    else:
        model = algorithm("MlpPolicy", env, learning_starts=100, buffer_size=1_000, seed=seed).learn(STEPS, callback)
    model.save(path.with_suffix(".final"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    wanted = parser.parse_args().kills
    # Forking skips the imports, and is safe while torch has started no threads.
    th.set_num_threads(1)
    context, rng = multiprocessing.get_context("fork"), random.Random(0)
    kills = mid_write = runs = 0
    while kills < wanted:
        algorithm = (MRLSDQN, HistoricalBestDQN, LSDQN)[runs % 3]
        with tempfile.TemporaryDirectory() as folder:
            broken, unbroken = Path(folder, "broken.zip"), Path(folder, "unbroken.zip")
            finish(algorithm, unbroken, runs)
            while not broken.with_suffix(".final").exists():
                process = context.Process(target=finish, args=(algorithm, broken, runs))
                process.start()
                time.sleep(rng.uniform(0, 0.4))
                process.kill()
                process.join()
                if process.exitcode not in (0, -9):
                    raise SystemExit("A run could not resume.")
                kills += process.exitcode == -9
                mid_write += any(Path(folder).glob(f".*.{process.pid}.part"))
            results = [algorithm.load(path.with_suffix(".final")).get_parameters() for path in (broken, unbroken)]
            for result in results:
                del result["policy.optimizer"]["param_groups"]
            th.testing.assert_close(*results, rtol=0, atol=0)
        runs += 1
    print(f"{kills} kills, {mid_write} of them during a write: all {runs} runs ended with the weights of an unbroken run.")


if __name__ == "__main__":
    main()
