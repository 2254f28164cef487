"""Steps a second through ``sb3-mrlsq train``, ours against the zoo's DQN on the same schedule, taking turns."""

import argparse
import statistics
import subprocess
import sys
import tempfile

from cases import AS_THE_PEERS, CASES, Case
from stable_baselines3.common.monitor import load_results

ROUNDS_OF_STEPS = {"cartpole, an update each step": 3, "pong": 5}


def rate(algo: str, case: Case, steps: int) -> float:
    """From the end of the first episode to the end of the last, which leaves start-up out."""
    settings = case.shared_settings | {"n_envs": case.n_envs} | ({} if algo == "dqn" else AS_THE_PEERS)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "sb3_mrlsq", "train", "--algo", algo, "--env", case.env, "--seed", "0", "-f", folder]
        command += ["-n", str(steps), "--eval-freq", "-1", "--hyperparams", *(f"{k}:{v}" for k, v in settings.items())]
        subprocess.run(command, check=True, capture_output=True)
        episodes = load_results(f"{folder}/{algo}/{case.env}_1")
    # SB3's Monitor sits below its frame skip, so it counts frames.
    frames_per_step = 4 if algo == "dqn" and case.policy == "CnnPolicy" else 1
    return episodes.l[1:].sum() / frames_per_step / (episodes.t.iloc[-1] - episodes.t.iloc[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    for name, length in ROUNDS_OF_STEPS.items():
        case = CASES[name]
        ratios = [rate("mrls_dqn", case, length * case.steps) / rate("dqn", case, length * case.steps) for _ in range(rounds)]
        print(
            f"{name}: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) times the zoo's DQN", flush=True
        )


if __name__ == "__main__":
    main()
