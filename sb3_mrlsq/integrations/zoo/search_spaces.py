"""Optuna search spaces for ``-optimize``. They leave the network and the replay ratio as the entry sets them."""

from collections.abc import Callable
from typing import Any

from optuna import Trial


def _suggest_shared(trial: Trial) -> None:
    trial.suggest_float("one_minus_gamma", 1e-3, 5e-2, log=True)
    trial.suggest_float("learning_rate", 3e-5, 1e-2, log=True)
    trial.suggest_int("batch_size_pow", 5, 8)
    trial.suggest_int("target_update_interval", 1, 10_000, log=True)
    trial.suggest_float("exploration_fraction", 0.01, 0.5, log=True)
    trial.suggest_float("exploration_final_eps", 1e-3, 0.1, log=True)
    trial.suggest_int("n_steps", 1, 5)
    trial.suggest_categorical("double_q", [False, True])


def _suggest_rls(trial: Trial) -> None:
    trial.suggest_float("rls_alpha", 1e-2, 10, log=True)
    trial.suggest_float("one_minus_rls_forgetting", 1e-7, 1e-2, log=True)
    trial.suggest_float("rls_k", 1 / 64, 1, log=True)


def _suggest_snapshots(trial: Trial) -> None:
    trial.suggest_int("n_targets", 1, 5)
    trial.suggest_int("n_best", 1, 5)


def _suggest_refits(trial: Trial) -> None:
    trial.suggest_categorical("ls_method", ["fqi", "lspi"])
    trial.suggest_int("ls_interval", 1_000, 500_000, log=True)
    trial.suggest_float("ls_regularization", 1e-2, 1e2, log=True)


def to_hyperparameters(sampled: dict[str, Any]) -> dict[str, Any]:
    """Turn a trial's parameters into constructor arguments."""
    hyperparameters = {}
    for name, value in sampled.items():
        if name.startswith("one_minus_"):
            hyperparameters[name.removeprefix("one_minus_")] = 1 - value
        elif name.endswith("_pow"):
            hyperparameters[name.removesuffix("_pow")] = 2**value
        else:
            hyperparameters[name] = value
    return hyperparameters


def _sampler(suggest_own: Callable[[Trial], None]) -> Callable[[Trial, int, int, dict], dict[str, Any]]:
    def sample(trial: Trial, n_actions: int, n_envs: int, additional_args: dict) -> dict[str, Any]:
        _suggest_shared(trial)
        suggest_own(trial)
        hyperparameters = to_hyperparameters(trial.params)
        for name in hyperparameters.keys() - trial.params.keys():
            trial.set_user_attr(name, hyperparameters[name])
        return hyperparameters | {"exploration_steps": None}

    return sample


SAMPLERS = {"mrls_dqn": _sampler(_suggest_rls), "hb_dqn": _sampler(_suggest_snapshots), "ls_dqn": _sampler(_suggest_refits)}
