"""The zoo's own scripts, run with our algorithms registered, a few more flags and short error messages."""

import argparse
import contextlib
import runpy
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import rl_zoo3.enjoy
import rl_zoo3.train
from rl_zoo3.utils import StoreDict, create_test_env, get_latest_run_id
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_mrlsq.integrations.atari import uses_native_atari
from sb3_mrlsq.integrations.zoo.environments import can_render, register_environment
from sb3_mrlsq.integrations.zoo.registration import register
from sb3_mrlsq.integrations.zoo.resuming import resumed_arguments
from sb3_mrlsq.integrations.zoo.run_folder import RunFolder
from sb3_mrlsq.integrations.zoo.run_manager import CHECKPOINT_SECONDS
from sb3_mrlsq.integrations.zoo.yaml_files import parse_number, parse_yaml

_USER_ERRORS = (ValueError, TypeError, AssertionError, MemoryError)
_PACKAGES_THAT_EXPLAIN = ("sb3_mrlsq", "rl_zoo3", "stable_baselines3", "gymnasium")

Parser = Callable[[argparse.ArgumentParser, list[str]], argparse.Namespace]


def train(argv: list[str]) -> None:
    """``sb3-mrlsq train``"""
    _run("train", rl_zoo3.train.train, _parse_training, argv)


def enjoy(argv: list[str]) -> None:
    """``sb3-mrlsq enjoy``"""
    with patch.object(rl_zoo3.enjoy, "create_test_env", _create_test_env):
        _run("enjoy", rl_zoo3.enjoy.enjoy, _parse_watching, argv)


def _create_test_env(env_id: str, **kwargs: Any) -> VecEnv:
    if uses_native_atari(kwargs["hyperparams"]):
        # The games that native ones replace should open no window and start no process.
        kwargs["vec_env_cls"] = DummyVecEnv
        kwargs["env_kwargs"] = {"render_mode": "rgb_array" if kwargs["should_render"] else None} | kwargs["env_kwargs"]
    return create_test_env(env_id, **kwargs)


def record_video(argv: list[str]) -> None:
    """``sb3-mrlsq record-video``"""
    _run("record-video", lambda: runpy.run_module("rl_zoo3.record_video", run_name="__main__"), _parse_recording, argv)


def _run(command: str, script: Callable[[], Any], parse: Parser, argv: list[str]) -> None:
    """Each script builds its parser and parses in one go, so ``parse_args`` is the only place to step in."""
    arguments = argparse.Namespace()

    def parse_args(parser: argparse.ArgumentParser) -> argparse.Namespace:
        nonlocal arguments
        hook.close()
        parser.prog = f"sb3-mrlsq {command}"
        parser.set_defaults(algo="mrls_dqn")
        for action in parser._actions:
            if isinstance(action, StoreDict):
                action.__class__ = StoreSettings
            elif action.type is int:
                action.type = count
        arguments = parse(parser, argv)
        return arguments

    register()
    with short_errors(command, lambda: getattr(arguments, "verbose", 1) > 1), contextlib.ExitStack() as hook:
        hook.enter_context(patch.object(argparse.ArgumentParser, "parse_args", parse_args))
        script()


@contextlib.contextmanager
def short_errors(command: str, is_verbose: Callable[[], bool] = lambda: False) -> Iterator[None]:
    """Exit with the message alone when an error explains itself."""
    try:
        yield
    except Exception as error:
        if is_verbose() or not _explains_itself(error):
            raise
        raise SystemExit(f"sb3-mrlsq {command}: error: {error}") from None


def _explains_itself(error: Exception) -> bool:
    """An error from the user's own code or from deep inside torch keeps its traceback."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    package = frame.f_globals.get("__package__") or ""
    from_a_check = isinstance(error, _USER_ERRORS) and package.startswith(_PACKAGES_THAT_EXPLAIN)
    return bool(str(error)) and (from_a_check or isinstance(error, OSError | gym.error.Error))


def _parse_training(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    parser.add_argument(
        "--resume",
        nargs="?",
        const=True,
        metavar="RUN_FOLDER",
        help="Finish an interrupted run: the one named, or the latest started with the other arguments given",
    )
    parser.add_argument(
        "--checkpoint-every",
        type=float,
        default=CHECKPOINT_SECONDS,
        metavar="SECONDS",
        help="Time between checkpoints (default: %(default)g; 0: only on SIGTERM and Ctrl-C)",
    )
    arguments = parser.parse_args(argv)
    if arguments.checkpoint_every < 0:
        parser.error("--checkpoint-every cannot be negative")
    if arguments.resume is not None:
        # argparse fills in no default for an attribute that exists, so what replaces the markers was typed.
        untyped = object()
        marked = parser.parse_args(argv, argparse.Namespace(**dict.fromkeys(vars(arguments), untyped)))
        arguments = resumed_arguments(arguments, {key: value for key, value in vars(marked).items() if value is not untyped})
    register_environment(arguments.env, arguments.gym_packages)
    return arguments


def _parse_playing(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    parser.set_defaults(folder="logs")
    arguments = parser.parse_args(argv)
    register_environment(arguments.env.gym_id, arguments.gym_packages)
    runs = Path(arguments.folder, arguments.algo)
    number = arguments.exp_id or get_latest_run_id(str(runs), arguments.env)
    run = RunFolder(runs / f"{arguments.env}_{number}", arguments.env)
    # The zoo can also play from the algorithm's folder itself, and downloads its own agents into rl-trained-agents.
    if number == 0 and not any(runs.glob("*.zip")) and "rl-trained-agents" not in arguments.folder:
        raise ValueError(f"There is no run of {arguments.env.gym_id} in {runs}. Check --algo, --env and -f, or train one.")
    wants_final = not (arguments.load_best or arguments.load_checkpoint or arguments.load_last_checkpoint)
    if wants_final and run.path.is_dir() and not run.model.exists():
        raise ValueError(f"{run.path} is unfinished. Play it with --load-best, another run with --exp-id, or resume it.")
    return arguments


def _parse_watching(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    arguments = _parse_playing(parser, argv)
    if not arguments.no_render and not can_render(arguments.env.gym_id):
        print(f"{arguments.env.gym_id} declares no render_modes: playing without a window.")
        arguments.no_render = True
    return arguments


def _parse_recording(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    parser.add_argument("--gym-packages", nargs="+", default=[], help="Modules to import that register environments")
    arguments = _parse_playing(parser, argv)
    if not can_render(arguments.env.gym_id):
        raise ValueError(f"{arguments.env.gym_id} declares no render_modes, and a video needs 'rgb_array'.")
    return arguments


def count(text: str) -> int:
    """Read ``1000000`` or ``1e6``. argparse puts this function's name in its message."""
    number = parse_number(text)
    if number is None or number != int(number):
        raise ValueError(text)
    return int(number)


class StoreSettings(StoreDict):
    """``key:value`` pairs. As in the zoo a value is Python; a bare word such as ``adam`` or ``true`` is read as YAML."""

    def __call__(self, parser: Any, namespace: Any, values: str | Sequence[Any] | None, option_string: Any = None) -> None:
        earlier = getattr(namespace, self.dest)
        settings = dict(earlier) if isinstance(earlier, dict) else {}
        for pair in values or []:
            key, _, text = pair.partition(":")
            if not key or not text:
                parser.error(f"{option_string} takes key:value pairs with no space, such as gamma:0.99, not {pair!r}")
            try:
                super().__call__(parser, namespace, [pair])
                value = getattr(namespace, self.dest)[key]
            except NameError, SyntaxError, AttributeError, ArithmeticError:
                value = parse_yaml(text)
            # Words such as max and random evaluate to Python's own objects.
            settings[key] = text if text.isidentifier() and (callable(value) or hasattr(value, "__spec__")) else value
        setattr(namespace, self.dest, settings)
