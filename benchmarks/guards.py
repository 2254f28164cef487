"""The cost of checking each step: two runs with one seed take turns, one of them with the checks off."""

import statistics
import time
from contextlib import nullcontext
from unittest.mock import patch

from sb3_mrlsq import MRLSDQN
from sb3_mrlsq.common.environments.guards import guarded
from sb3_mrlsq.integrations.atari import make_atari_vec_env


def seconds(model: MRLSDQN, steps: int, guard: object) -> float:
    with patch("sb3_mrlsq.common.rollouts.guarded", guard):
        started = time.perf_counter()
        model.learn(steps, reset_num_timesteps=False)
        return time.perf_counter() - started


def main() -> None:
    cases = {
        "CartPole-v1": ("MlpPolicy", lambda: "CartPole-v1", 128, 200),
        "Pong": ("CnnPolicy", lambda: make_atari_vec_env("PongNoFrameskip-v4", 4), 32, 40),
    }
    for name, (policy, make_env, steps, rounds) in cases.items():
        checked, unchecked = (MRLSDQN(policy, make_env(), learning_starts=0, seed=0).learn(256) for _ in range(2))
        costs = [
            seconds(checked, steps, guarded) / seconds(unchecked, steps, lambda *_: nullcontext()) - 1 for _ in range(rounds)
        ]
        low, median, high = statistics.quantiles(costs)
        print(f"{name}: the checks add {median:.1%} (quartiles {low:.1%} and {high:.1%})", flush=True)


if __name__ == "__main__":
    main()
