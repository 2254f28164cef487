"""``sb3-mrlsq experiment``: carry out the runs of a study that have no curve yet."""

import argparse
import sys
import traceback
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
from filelock import FileLock, Timeout
from joblib import cpu_count
from tqdm import tqdm

from sb3_mrlsq.experiments.cluster import map_on_ray
from sb3_mrlsq.experiments.curve import Curve
from sb3_mrlsq.experiments.plan import Run, plan_runs
from sb3_mrlsq.experiments.processes import map_in_processes
from sb3_mrlsq.experiments.run_files import Redo, RunFiles
from sb3_mrlsq.experiments.study import read_study, results_folder
from sb3_mrlsq.experiments.training import train
from sb3_mrlsq.integrations.zoo.commands import short_errors
from sb3_mrlsq.integrations.zoo.run_manager import CHECKPOINT_SECONDS


@dataclass
class Outcome:
    """What became of each run in one call of :func:`run_study`."""

    finished: list[Run] = field(default_factory=list)
    skipped: list[Run] = field(default_factory=list)
    failed: list[tuple[Run, BaseException]] = field(default_factory=list)


def run_study(
    study_file: str | Path,
    folder: str | Path | None = None,
    *,
    workers: int | None = None,
    threads: int | None = None,
    device: str = "auto",
    ray_address: str | None = None,
    gpus: float = 0,
    arms: Sequence[str] = (),
    envs: Sequence[str] = (),
    seeds: Sequence[int] = (),
    redo: Redo | None = None,
    checkpoint_every: float | None = None,
) -> Outcome:
    """
    Train every run that has no curve in ``folder``, and write each curve as it arrives. A failed run stops no other.

    :param folder: Where curves go; by default beside the study file, under its name.
    :param workers: Runs at a time; by default as many as the cores, or the cluster, have room for.
    :param threads: Threads for each run; by default one, or torch's choice for a single local worker.
    :param ray_address: The address of a Ray cluster to run on, instead of local processes.
    :param gpus: The GPUs that each run reserves on the cluster; it may be a fraction.
    :param arms: Run only these arms.
    :param envs: Run only these environments.
    :param seeds: Run only these seeds.
    :param redo: Start runs again, finished or not: "all", or those whose settings have "changed".
    :param checkpoint_every: Seconds between a run's checkpoints; 0 saves none. The default is 600, but 0 on a cluster,
        whose nodes would have to share ``folder``.
    """
    for name, count in {"workers": workers, "threads": threads}.items():
        if count is not None and count < 1:
            raise ValueError(f"{name} must be at least 1, not {count}.")
    if redo not in (None, *get_args(Redo)):
        raise ValueError(f"redo must be None, 'changed' or 'all', not {redo!r}.")
    if gpus and not ray_address:
        raise ValueError("--gpus reserves GPUs on a Ray cluster. For local runs, use --device.")
    if checkpoint_every is None:
        checkpoint_every = 0 if ray_address else CHECKPOINT_SECONDS
    if not checkpoint_every >= 0:
        raise ValueError(f"checkpoint_every must be 0 or more, not {checkpoint_every}.")
    study_file = Path(study_file)
    study = read_study(study_file)
    runs = plan_runs(study, study_file.parent, arms, envs, seeds)
    folder = results_folder(study_file, folder)
    outcome = Outcome()
    pending: list[Run] = []
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise ValueError(f"Another process is running a study in {folder}.") from None
    with lock:
        for run in runs:
            files = RunFiles(folder, run)
            if files.prepare(redo):
                pending.append(replace(run, checkpoint=files.checkpoint))
            else:
                outcome.skipped.append(run)
        print(f"{len(pending)} of {len(runs)} runs to do, into {folder}", flush=True)
        if not pending:
            return outcome
        if ray_address or workers != 1:
            threads = threads or 1
        job = partial(train, threads=threads, device=device, checkpoint_every=checkpoint_every)
        if ray_address:
            results = map_on_ray(job, pending, workers or len(pending), ray_address, threads or 1, gpus)
        else:
            results = map_in_processes(job, pending, workers or max(1, cpu_count() // (threads or 1)))
        with closing(results), tqdm(total=len(pending), unit="run", smoothing=0, disable=None) as progress:
            for done, (run, result) in enumerate(results, 1):
                if isinstance(result, Curve):
                    RunFiles(folder, run).finish(result)
                    outcome.finished.append(run)
                else:
                    outcome.failed.append((run, result))
                progress.update()
                progress.write(f"[{done}/{len(pending)}] {run}: {_summary(result, study.task(run.settings.env).window)}")
                sys.stdout.flush()
    return outcome


def _summary(result: Curve | BaseException, window: int) -> str:
    if isinstance(result, BaseException):
        return f"FAILED: {type(result).__name__}: {result}"
    last = result.returns.values[-window:]
    score = f"return {np.mean(last):.4g}" if last else "no finished episode"
    greedy = f", greedy {result.evaluations.values[-1]:.4g}" if result.evaluations.values else ""
    return f"{score}{greedy} after {result.steps:,} steps in {result.seconds:.1f} s"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("sb3-mrlsq experiment", description="Run a study. Run it again to resume it.")
    parser.add_argument("study_file", help="YAML file of arms, environments and seeds")
    parser.add_argument("-f", "--folder", help="where curves go (default: the study file's path without its suffix)")
    parser.add_argument("-j", "--workers", type=int, help="runs at a time (default: one for each core)")
    parser.add_argument("--threads", type=int, help="threads for each run (default: 1, or all with --workers 1)")
    parser.add_argument("--device", default="auto", help="PyTorch device")
    parser.add_argument("--ray-address", help="run on this Ray cluster, such as auto or HOST:6379")
    parser.add_argument("--gpus", type=float, default=0, help="GPUs that each run reserves on the cluster")
    parser.add_argument("--arms", nargs="+", default=(), help="run only these arms")
    parser.add_argument("--envs", nargs="+", default=(), help="run only these environments")
    parser.add_argument("--seeds", nargs="+", type=int, default=(), help="run only these seeds, such as 101 102")
    parser.add_argument("--redo", choices=get_args(Redo), help="start again the runs whose settings changed, or all")
    parser.add_argument(
        "--checkpoint-every", type=float, metavar="SECONDS", help="0 saves no checkpoints (default: 600, or 0 on Ray)"
    )
    try:
        with short_errors("experiment"):
            outcome = run_study(**vars(parser.parse_args(argv)))
    except KeyboardInterrupt:
        print("Interrupted. The same command, without --redo all, goes on from the last checkpoints.", file=sys.stderr)
        sys.exit(130)
    if outcome.failed:
        run, failure = outcome.failed[0]
        print(f"\nThe first failure, {run}:", file=sys.stderr)
        traceback.print_exception(failure)
        sys.exit(
            f"error: {len(outcome.failed)} runs failed and have no curve. The same command, without --redo all, retries them."
        )
