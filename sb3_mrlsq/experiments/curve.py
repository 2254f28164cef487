"""What one run leaves behind, and its file format."""

import gzip
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from sb3_mrlsq.common.storage.atomic import atomic_write

# A step, the seconds at that step, and a value.
Point = tuple[int, float, float]


class CurveError(ValueError):
    """A curve's file is damaged, or has another format."""


def _changes(pairs: dict[str, tuple[JsonValue, JsonValue]]) -> list[str]:
    return [f"{key}: {ours} -> {theirs}" for key, (ours, theirs) in pairs.items() if ours != theirs]


class Record(BaseModel):
    # An infinite bound, say, must not come back as null.
    model_config = ConfigDict(ser_json_inf_nan="constants")


class Series(Record):
    """Values, each with the step and the time at which it was seen. Gaps compress far better than running totals."""

    step_gaps: list[int]
    millisecond_gaps: list[int]
    values: list[float]

    @classmethod
    def from_points(cls, points: Sequence[Point]) -> Series:
        steps, seconds, values = np.reshape(points, (-1, 3)).T
        return cls(
            step_gaps=np.diff(steps, prepend=0).tolist(),
            millisecond_gaps=np.diff(np.ceil(np.round(1000 * seconds, 4)), prepend=0).tolist(),
            values=[float(f"{value:.7g}") for value in values],
        )

    def points(self) -> list[Point]:
        return list(zip(self.steps.tolist(), self.seconds.tolist(), self.values, strict=True))

    @property
    def steps(self) -> np.ndarray:
        return np.cumsum(self.step_gaps)

    @property
    def seconds(self) -> np.ndarray:
        return np.cumsum(self.millisecond_gaps) / 1000


class Goal(Record):
    """A run ends once its last ``window`` episodes average ``score``."""

    score: float
    window: int


class Settings(Record):
    """All that decides a run's result, apart from its seed and the code."""

    algo: str
    env: str
    hyperparams: dict[str, JsonValue]
    episodes: int | None = None
    seconds: int | None = None
    # Messages call it what a study file does.
    goal: Goal | None = Field(default=None, serialization_alias="until_threshold")
    evaluation_episodes: int = 0
    evaluate_every: int | None = None
    log: list[str] = []
    gym_packages: list[str] = []

    def changes_to(self, other: Settings) -> list[str]:
        old, new = (each.model_dump(exclude={"hyperparams"}, by_alias=True) | each.hyperparams for each in (self, other))
        return _changes({key: (old.get(key, "unset"), new.get(key, "unset")) for key in old | new})


class Provenance(Record):
    """The code and the hardware behind a curve."""

    commit: str | None
    uncommitted_changes: bool
    versions: dict[str, str]
    processor: str
    cores: int
    threads: int
    device: str


class Curve(Record):
    """
    The record of one run. Times start at ``learn()`` and leave evaluations and checkpoints out.

    :param in_effect: The model's arguments as it started, with the defaults filled in.
    :param resumed_with: The provenance of each process that went on from a checkpoint.
    :param returns: The unclipped return of every whole training episode.
    :param evaluations: The mean return of each greedy evaluation, the final one last.
    :param logged: The chosen logger keys that the algorithm recorded.
    """

    format: Literal[1] = 1
    settings: Settings
    seed: int
    in_effect: dict[str, JsonValue] = {}
    provenance: Provenance
    resumed_with: list[Provenance] = []
    steps: int
    seconds: float
    returns: Series
    evaluations: Series
    logged: dict[str, Series]

    @classmethod
    def empty(cls, settings: Settings, seed: int, provenance: Provenance) -> Curve:
        none = Series.from_points([])
        return cls(
            settings=settings, seed=seed, provenance=provenance, steps=0, seconds=0, returns=none, evaluations=none, logged={}
        )

    @property
    def ran_out_of_time(self) -> bool:
        return self.settings.seconds is not None and self.seconds >= self.settings.seconds

    def changes_in_effect(self, other: Curve) -> list[str]:
        """An argument that only one of them has is no difference: versions may add arguments."""
        return _changes({key: (ours, other.in_effect.get(key, ours)) for key, ours in self.in_effect.items()})

    def settings_under(self, time_limit: int | None) -> Settings:
        """The settings, with this limit in place of the run's own if neither would have played a part."""
        if self.ran_out_of_time or (time_limit is not None and self.seconds >= time_limit):
            return self.settings
        return self.settings.model_copy(update={"seconds": time_limit})


def write_curve(path: Path, curve: Curve) -> None:
    with atomic_write(path) as file:
        file.write(gzip.compress(curve.model_dump_json().encode(), mtime=0))


def read_curve(path: Path) -> Curve:
    try:
        return Curve.model_validate_json(gzip.decompress(path.read_bytes()))
    except (gzip.BadGzipFile, EOFError, zlib.error, ValidationError) as error:
        raise CurveError(f"{path} is damaged or is not a curve of format 1. Delete it to repeat that run.") from error
