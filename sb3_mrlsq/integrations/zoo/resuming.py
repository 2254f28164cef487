"""Choose the run that ``--resume`` continues."""

import argparse
from glob import escape
from pathlib import Path
from typing import Any

from huggingface_sb3 import EnvironmentName

from sb3_mrlsq.integrations.zoo.algorithms import ALGORITHMS
from sb3_mrlsq.integrations.zoo.run_folder import RunFolder

# These do not change what is learnt, so a resumed run may take new ones.
_FREE_ARGUMENTS = {"resume", "log_folder", "device", "num_threads", "verbose", "progress", "log_interval", "checkpoint_every"}
# Leaving one of these out is a choice too: it asks for the run that was started without it.
_DEFINING_ARGUMENTS = ("conf_file", "hyperparams", "env_kwargs", "n_timesteps", "trained_agent", "trial_id")


def resumed_arguments(arguments: argparse.Namespace, given: dict[str, Any]) -> argparse.Namespace:
    """
    Return the arguments that the run to resume was started with, or those of a new run if there is none.

    :param arguments: The parsed command line
    :param given: Those of its arguments that were typed
    """
    if arguments.optimize_hyperparameters:
        raise ValueError("--resume continues a run. To continue a search, repeat -optimize with --storage and --study-name.")
    run = _latest_run(arguments, given) if arguments.resume is True else _named_run(Path(arguments.resume), given)
    saved = vars(arguments) if run is None else run.read_settings("args.yml")
    if saved.get("algo") not in ALGORITHMS:
        raise ValueError(f"--resume works with {', '.join(ALGORITHMS)}, not {saved.get('algo')}.")
    if run is None:
        print(f"No run in {arguments.log_folder} was started with these arguments: starting one.")
        return argparse.Namespace(**saved | {"resume": None})
    if run.is_finished:
        print(f"{run.path} has finished. To train it further, use -i {run.model}")
        raise SystemExit(0)
    free = {key: value for key, value in given.items() if key in _FREE_ARGUMENTS}
    # The checkpoint holds all that a pretrained agent gave, so that file need not exist any more.
    started_from = {"trained_agent": ""} if run.checkpoint.exists() and not Path(saved["trained_agent"]).is_file() else {}
    return argparse.Namespace(**vars(arguments) | saved | free | started_from | {"resume": str(run.path)})


def _named_run(path: Path, given: dict[str, Any]) -> RunFolder:
    run = RunFolder.at(path.parent if path.is_file() else path)
    if run is None:
        raise ValueError(f"{path} is not a run's folder, such as logs/mrls_dqn/CartPole-v1_1: it has no args.yml.")
    if differences := _differences(run, given):
        raise ValueError(f"{run.path} was started with {'; '.join(differences)}. A resumed run keeps its settings.")
    return run


def _latest_run(arguments: argparse.Namespace, given: dict[str, Any]) -> RunFolder | None:
    env_name = EnvironmentName(arguments.env)
    paths = Path(arguments.log_folder, arguments.algo).glob(f"{escape(env_name)}_[0-9]*")
    runs = [run for path in paths if (run := RunFolder.at(path)) is not None and run.env_name == env_name]
    wanted = {key: getattr(arguments, key) for key in _DEFINING_ARGUMENTS} | given
    for run in sorted(runs, key=_run_number, reverse=True):
        if not (differences := _differences(run, wanted)):
            return run
        print(f"Passing over {run.path}, started with {'; '.join(differences)}.")
    return None


def _run_number(run: RunFolder) -> tuple[int, float]:
    number = run.path.name.removeprefix(f"{run.env_name}_").partition("_")[0]
    return int(number) if number.isdecimal() else 0, (run.settings / "args.yml").stat().st_mtime


def _differences(run: RunFolder, given: dict[str, Any]) -> list[str]:
    saved = run.read_settings("args.yml")
    saved |= saved.get("typed", {})
    return [
        f"{key}={saved.get(key)!r}, not {value!r}"
        for key, value in given.items()
        if key not in _FREE_ARGUMENTS and value != saved.get(key) and not (key == "seed" and value < 0)
    ]
