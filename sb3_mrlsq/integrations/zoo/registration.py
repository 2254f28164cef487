"""Add our algorithms to the zoo."""

import argparse
from typing import Any

import rl_zoo3.train
from rl_zoo3 import ALGOS
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER

from sb3_mrlsq.integrations.zoo.algorithms import ALGORITHMS
from sb3_mrlsq.integrations.zoo.environments import register_minatar
from sb3_mrlsq.integrations.zoo.hyperparameters import shipped_entries
from sb3_mrlsq.integrations.zoo.run_manager import RunManager
from sb3_mrlsq.integrations.zoo.search_spaces import SAMPLERS, to_hyperparameters


def register() -> None:
    """
    Make ``--algo mrls_dqn``, ``hb_dqn`` and ``ls_dqn`` work in the zoo's ``train()`` and ``enjoy()``. Call it before them.

    The zoo's own algorithms run as before.
    """
    for algo in ALGORITHMS:
        _register_as(algo, algo)
    rl_zoo3.train.ExperimentManager = _create_manager  # type: ignore[assignment, misc]


def stand_in_for_dqn(algo: str) -> dict[str, Any]:
    """Make the stock commands' ``--algo dqn`` run ``algo``; return its hyperparameters."""
    _register_as("dqn", algo)
    register_minatar()
    return shipped_entries(algo)


def _register_as(name: str, algo: str) -> None:
    ALGOS[name] = ALGORITHMS[algo]
    HYPERPARAMS_SAMPLER[name] = SAMPLERS[algo]  # type: ignore[assignment]
    HYPERPARAMS_CONVERTER[name] = lambda sampled: to_hyperparameters(sampled) | {"exploration_steps": None}  # type: ignore


def _create_manager(arguments: argparse.Namespace, algo: str, *args: Any, **kwargs: Any) -> ExperimentManager:
    return (RunManager if algo in ALGORITHMS else ExperimentManager)(arguments, algo, *args, **kwargs)
