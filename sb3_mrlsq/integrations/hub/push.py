"""``sb3-mrlsq push-to-hub``: evaluate a run, write its card and upload it."""

import argparse
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch as th
from rl_zoo3.utils import get_model_path
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_mrlsq.integrations.hub.flags import run_parser
from sb3_mrlsq.integrations.hub.layout import OPTIONAL, Address
from sb3_mrlsq.integrations.hub.package import Evaluation, package_run
from sb3_mrlsq.integrations.hub.privacy import refuse_private_content
from sb3_mrlsq.integrations.hub.settings import model_entry
from sb3_mrlsq.integrations.hub.transfer import require_token, upload
from sb3_mrlsq.integrations.zoo.algorithms import ALGORITHMS
from sb3_mrlsq.integrations.zoo.commands import StoreSettings, count, short_errors
from sb3_mrlsq.integrations.zoo.environments import register_environment
from sb3_mrlsq.integrations.zoo.run_folder import RunFolder


def push_to_hub(
    algo: str,
    env_id: str,
    organization: str,
    folder: str | Path = "logs",
    *,
    repo_name: str | None = None,
    exp_id: int = 0,
    load_best: bool = False,
    load_checkpoint: int | None = None,
    load_last_checkpoint: bool = False,
    evaluation: Evaluation | None = None,
    private: bool = False,
    commit_message: str = "Upload a trained agent",
    token: str | None = None,
    dry_run: str | Path | None = None,
) -> str:
    """
    Upload a run of ``sb3-mrlsq train``, in one commit. The arguments follow the command's flags.

    :param token: By default, the one that the Hub's client has.
    :param dry_run: A new folder to write the repository's files to, instead of uploading them.
    :return: The repository's address, or the folder of a dry run.
    """
    address = Address(algo, env_id, organization, repo_name)
    checkpoint = None if load_checkpoint is None else str(load_checkpoint)
    try:
        _, model_file, run_path = get_model_path(
            exp_id, str(folder), algo, address.env_name, load_best, checkpoint, load_last_checkpoint
        )
    except AssertionError as error:
        raise ValueError(f"{error}.") from None
    target = None if dry_run is None else Path(dry_run).resolve()
    if target is None:
        token = require_token(token)
    elif target.exists() and any(target.iterdir()):
        raise ValueError(f"{dry_run} is not empty. Name a new folder for the dry run.")
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=target and target.parent) as scratch:
        files = Path(scratch, "repository")
        files.mkdir()
        package_run(address, RunFolder(Path(run_path), address.env_name), Path(model_file), evaluation or Evaluation(), files)
        refuse_private_content(files, token)
        if target is None:
            return upload(files, address.repo_id, OPTIONAL, private, commit_message, require_token(token))
        if target.exists():
            target.rmdir()
        return str(files.rename(target))


def push_model(
    model: BaseAlgorithm, env_id: str, organization: str, *, env_settings: dict[str, Any] | None = None, **options: Any
) -> str:
    """
    Upload a model that was trained from Python. Its ``VecNormalize`` and ``VecFrameStack`` go with it.

    :param env_settings: How else the environment was built, in the zoo's keys: ``env_wrapper``, ``vec_env_wrapper``
        and ``env_kwargs``.
    :param options: Keyword arguments of :func:`push_to_hub`.
    """
    algo = next((name for name, cls in ALGORITHMS.items() if isinstance(model, cls)), type(model).__name__)
    address = Address(algo, env_id, organization)
    with TemporaryDirectory() as folder:
        run = RunFolder(Path(folder, algo), address.env_name)
        run.write_settings(model_entry(model, env_settings or {}), {"algo": algo, "env": env_id})
        run.save_normalization(model)
        model.save(run.model)
        return push_to_hub(algo, env_id, organization, folder, exp_id=-1, **options)


def _parser() -> argparse.ArgumentParser:
    parser = run_parser("push-to-hub", "Evaluate a run, write its model card and upload it to the Hugging Face Hub.")
    parser.add_argument("--private", action="store_true", help="create a private repository, and refuse a public one")
    parser.add_argument("--dry-run", metavar="FOLDER", help="write the files to a new folder; needs no token or network")
    parser.add_argument("-m", "--commit-message", default=argparse.SUPPRESS)
    model = parser.add_mutually_exclusive_group()
    model.add_argument("--load-best", action="store_true", help="upload the best model instead of the last")
    model.add_argument("--load-checkpoint", type=count, metavar="STEP", help="upload the model saved at this step")
    model.add_argument("--load-last-checkpoint", action="store_true", help="upload the last model that --save-freq saved")
    playing = parser.add_argument_group("evaluation", argument_default=argparse.SUPPRESS)
    playing.add_argument("--eval-episodes", dest="episodes", type=count, help=f"default: {Evaluation.episodes}")
    playing.add_argument("-n", "--n-timesteps", dest="video_length", type=count, help=f"default: {Evaluation.video_length}")
    playing.add_argument("--no-render", dest="video_length", action="store_const", const=0, help="make no video")
    playing.add_argument("--deterministic", action="store_true", help="greedy actions, the default except on Atari")
    playing.add_argument("--stochastic", dest="deterministic", action="store_false", help="actions with exploration")
    playing.add_argument("--seed", type=int)
    playing.add_argument("--device")
    playing.add_argument("--env-kwargs", nargs="+", action=StoreSettings, default={}, help="key:value pairs")
    parser.add_argument("--num-threads", type=int, default=-1, help="threads for PyTorch")
    parser.add_argument(
        "--gym-packages", nargs="+", default=[], help="modules that register the environment, if not the run's"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    arguments = vars(_parser().parse_args(argv))
    verbose, threads, packages = (arguments.pop(name) for name in ("verbose", "num_threads", "gym_packages"))
    if threads > 0:
        th.set_num_threads(threads)
    with short_errors("push-to-hub", lambda: verbose > 1):
        if packages:
            register_environment(arguments["env_id"], packages)
        evaluation = Evaluation(**{f.name: arguments.pop(f.name) for f in fields(Evaluation) if f.name in arguments})
        destination = push_to_hub(**arguments, evaluation=evaluation)
        print(f"Wrote {destination}; nothing was uploaded." if arguments["dry_run"] else f"Uploaded to {destination}")
