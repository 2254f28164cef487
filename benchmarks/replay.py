"""Replay on Atari: memory for each transition, sampling time against size, and memory over many times the buffer's length."""

import argparse
import gc
import time
import tracemalloc

import numpy as np
import psutil
from stable_baselines3.common.callbacks import BaseCallback

from sb3_mrlsq import MRLSDQN, HistoricalBestDQN
from sb3_mrlsq.common.replay.buffer import CompactReplayBuffer
from sb3_mrlsq.integrations.atari import make_atari_vec_env


def transition_bytes() -> None:
    for game in ("Pong", "Breakout"):
        for compress in (False, True):
            env = make_atari_vec_env(f"{game}NoFrameskip-v4", 4, 0)
            model = MRLSDQN("CnnPolicy", env, buffer_size=10_000, learning_starts=10**9, compress_replay=compress)
            tracemalloc.start()
            model.learn(12_000)
            gc.collect()
            before = tracemalloc.get_traced_memory()[0]
            model.replay_buffer = None
            gc.collect()
            held = before - tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
            print(f"{game}, random play, compress_replay={compress}: {held / 10_000:,.0f} bytes a transition", flush=True)


def sampling_time() -> None:
    env, rng = make_atari_vec_env("PongNoFrameskip-v4", 1, 0), np.random.default_rng(0)
    for size in (10_000, 100_000, 1_000_000):
        buffer = CompactReplayBuffer(size, env.observation_space, env.action_space, "cpu")
        stack = np.zeros((1, 4, 84, 84), np.uint8)
        for step in range(size):
            following = np.roll(stack, -1, axis=1)
            following[0, -1, 0, :4] = np.frombuffer(step.to_bytes(4, "little"), np.uint8)
            buffer.add(stack, following, np.zeros(1), np.zeros(1), np.zeros(1), [{}])
            stack = following
        started = time.perf_counter()
        for _ in range(2_000):
            buffer.gather(buffer.draw(32, rng, 0)[0], 3, 0.99)
        print(f"buffer of {size:,}: {(time.perf_counter() - started) / 2:.3f} ms for a batch of 32", flush=True)


class PrintMemory(BaseCallback):
    def _on_step(self) -> bool:
        if self.num_timesteps % (self.locals["total_timesteps"] // 10) == 0:
            print(f"step {self.num_timesteps:,}: {psutil.Process().memory_info().rss / 1e6:,.0f} MB", flush=True)
        return True


def long_run() -> None:
    print("CartPole-v1, ten times the usual 50,000 steps, with every part in use")
    MRLSDQN("MlpPolicy", "CartPole-v1", buffer_size=50_000, n_targets=2, n_best=1, seed=0).learn(500_000, PrintMemory())
    print("Pong, twenty times the buffer's length")
    env = make_atari_vec_env("PongNoFrameskip-v4", 4, 0)
    HistoricalBestDQN("CnnPolicy", env, buffer_size=5_000, learning_starts=500, train_freq=16).learn(100_000, PrintMemory())


if __name__ == "__main__":
    parts = {"bytes": transition_bytes, "sampling": sampling_time, "long-run": long_run}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
