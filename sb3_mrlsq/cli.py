"""The ``sb3-mrlsq`` command. It imports a command's code only to run it, so that ``--help`` answers at once."""

import argparse
import signal
import sys
from importlib import import_module

from sb3_mrlsq import __version__

_COMMANDS = {
    "train": ("integrations.zoo.commands", "train", "train, resume or tune an agent, with rl-zoo3's flags"),
    "enjoy": ("integrations.zoo.commands", "enjoy", "watch a trained agent"),
    "record-video": ("integrations.zoo.commands", "record_video", "record a trained agent"),
    "push-to-hub": ("integrations.hub.push", "main", "upload a run to the Hugging Face Hub"),
    "load-from-hub": ("integrations.hub.load", "main", "download a run from the Hugging Face Hub"),
    "experiment": ("experiments.run", "main", "run a study"),
    "report": ("experiments.report", "main", "draw a study's tables and figures"),
}


def main(argv: list[str] | None = None) -> None:
    """Run the command that ``argv`` names with the rest of ``argv``."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(
        prog="sb3-mrlsq",
        description="MRLS-Q (mrls_dqn), Historical Best Q-Networks (hb_dqn) and LS-DQN (ls_dqn) for Stable-Baselines3.",
        epilog="Each command lists its flags with --help. To begin: sb3-mrlsq train --algo mrls_dqn --env CartPole-v1",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, _, summary) in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    module, function, _ = _COMMANDS[parser.parse_args(argv[:1] or ["--help"]).command]
    try:
        getattr(import_module(f"sb3_mrlsq.{module}"), function)(argv[1:])
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
