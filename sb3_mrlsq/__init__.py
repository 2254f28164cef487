"""MRLS-Q, Historical Best Q-Networks and LS-DQN for Stable-Baselines3."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sb3_mrlsq.common.callbacks import ResumableCheckpoint
    from sb3_mrlsq.historical_best_dqn import HistoricalBestDQN
    from sb3_mrlsq.ls_dqn import LSDQN
    from sb3_mrlsq.mrls_dqn import MRLSDQN

__version__ = "0.1.0"
__all__ = ["LSDQN", "MRLSDQN", "HistoricalBestDQN", "ResumableCheckpoint"]

_MODULES = {
    "MRLSDQN": "mrls_dqn",
    "HistoricalBestDQN": "historical_best_dqn",
    "LSDQN": "ls_dqn",
    "ResumableCheckpoint": "common.callbacks",
}


def __getattr__(name: str) -> Any:
    # Importing on first use lets `sb3-mrlsq --help` answer without loading torch.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
