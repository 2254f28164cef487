"""The zoo's own scripts, run with our algorithms registered, a few more flags and short error messages."""

import argparse
import contextlib
import runpy
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import rl_zoo3.enjoy
import rl_zoo3.train
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import StoreDict
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_mrlsq.integrations.zoo.environments import register_environment
from sb3_mrlsq.integrations.zoo.registration import register
from sb3_mrlsq.integrations.zoo.resuming import resumed_arguments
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
    # With --n-envs the zoo would start processes, each with a window, that native Atari games then replace.
    with patch.object(ExperimentManager, "default_vec_env_cls", DummyVecEnv):
        _run("enjoy", rl_zoo3.enjoy.enjoy, _parse_playing, argv)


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
        register_environment(getattr(arguments.env, "gym_id", arguments.env), arguments.gym_packages)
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
    if arguments.resume is None:
        return arguments
    # argparse fills in no default for an attribute that exists, so what replaces the markers was typed.
    untyped = object()
    marked = parser.parse_args(argv, argparse.Namespace(**dict.fromkeys(vars(arguments), untyped)))
    return resumed_arguments(arguments, {key: value for key, value in vars(marked).items() if value is not untyped})


def _parse_playing(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    parser.set_defaults(folder="logs")
    return parser.parse_args(argv)


def _parse_recording(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    parser.add_argument("--gym-packages", nargs="+", default=[], help="Modules to import that register environments")
    return _parse_playing(parser, argv)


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
            except (NameError, SyntaxError, AttributeError, ArithmeticError):
                value = parse_yaml(text)
            # Words such as max and random evaluate to Python's own objects.
            settings[key] = text if text.isidentifier() and (callable(value) or hasattr(value, "__spec__")) else value
        setattr(namespace, self.dest, settings)
