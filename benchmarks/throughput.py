"""
Steps a second, ours against the peers', as ratios within one run.

Each contender has a process of its own. They take turns, so that a change in the machine's speed reaches all alike.
SBX needs the ``benchmark`` extra.
"""

import argparse
import multiprocessing
import resource
import statistics
import time
import warnings
from multiprocessing.connection import Connection

from cases import CASES, make_model


def serve(connection: Connection, case_name: str, contender: str, device: str) -> None:
    """Report the start-up time, then a round's rate and the peak memory each time that one is asked for."""
    started = time.perf_counter()
    warnings.simplefilter("ignore")
    import numpy as np
    import torch as th

    case = CASES[case_name]
    model = make_model(case, contender, device)
    if case.predict:
        observations = np.stack([model.observation_space.sample() for _ in range(case.predict)])
        model.predict(observations, deterministic=True)
    else:
        model.learn(256 + min(case.steps, 256))
        if contender in case.ours:
            # A short run would leave most of the bank empty, and an empty place costs nothing.
            model.max_snapshot_age = 0
            for _ in range(model.n_targets + model.n_best):
                model.bank.refresh_target(model.num_timesteps, tau=1.0, keep_previous=True)
                model.bank.offer(0.0, model.num_timesteps)
    connection.send(time.perf_counter() - started)
    while connection.recv():
        started, steps_before = time.perf_counter(), model.num_timesteps
        if case.predict:
            for _ in range(case.steps):
                model.predict(observations, deterministic=True)
        else:
            model.learn(case.steps, reset_num_timesteps=False)
        if device == "cuda":
            th.cuda.synchronize()
        rate = (model.num_timesteps - steps_before or case.steps) / (time.perf_counter() - started)
        connection.send((rate, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024))


def measure(case_name: str, rounds: int, device: str) -> None:
    case, context = CASES[case_name], multiprocessing.get_context("spawn")
    workers, start_up = {}, {}
    for contender in (*case.peers, *case.ours):
        workers[contender], theirs = context.Pipe()
        context.Process(target=serve, args=(theirs, case_name, contender, device), daemon=True).start()
        theirs.close()
        start_up[contender] = workers[contender].recv()
    rates, memory = {contender: [] for contender in workers}, {}
    for _ in range(rounds):
        for contender, worker in workers.items():
            worker.send(True)
            rate, memory[contender] = worker.recv()
            rates[contender].append(rate)
    fastest = max(case.peers, key=lambda peer: statistics.median(rates[peer]))
    for contender, worker in workers.items():
        worker.send(False)
        ratios = [own / peer for own, peer in zip(rates[contender], rates[fastest], strict=True)]
        spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        cells = (case_name, contender, f"{statistics.median(rates[contender]):,.0f}", spread)
        print("|", " | ".join(cells), f"| {start_up[contender]:.1f} | {memory[contender]:,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {'; '.join(CASES)} (default: all)")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"unknown cases: {sorted(unknown)}")

    import torch as th

    from sb3_mrlsq.experiments.provenance import describe_process

    print(describe_process(th.device(arguments.device)), end="\n\n")
    print("| case | contender | per second | times the fastest peer | start-up, s | peak memory, MB |\n|" + "---|" * 6)
    for case_name in arguments.cases or CASES:
        measure(case_name, arguments.rounds, arguments.device)


if __name__ == "__main__":
    main()
