"""The study file: which arms run on which environments with which seeds, and where their curves go."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    field_validator,
    model_validator,
)

from sb3_mrlsq.integrations.zoo.spelling import did_you_mean
from sb3_mrlsq.integrations.zoo.yaml_files import read_yaml


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number, not yes or no")
    return value


Natural = Annotated[int, Field(ge=0), BeforeValidator(_not_boolean)]
Count = Annotated[Natural, Field(ge=1)]
Hyperparams = dict[str, JsonValue]


def require_known(kind: str, names: Iterable[str], known: Iterable[str]) -> None:
    choices = list(known)
    for name in names:
        if name not in choices:
            hint = did_you_mean(str(name), choices) or f" Choose from: {', '.join(choices)}."
            raise ValueError(f"unknown {kind} {name!r}.{hint}")


class Section(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        """A key with nothing after it counts as absent."""
        if data is None:
            return {}
        if not isinstance(data, dict):
            raise ValueError(f"expected lines of the form 'key: value', not {data!r}")
        require_known("key", data, cls.model_fields)
        return {key: value for key, value in data.items() if value is not None}


class Arm(Section):
    """
    One way to train.

    :param config: A hyperparameter file, or "bare" for none. The default is the algorithm's shipped file.
    :param per_env: Further overrides for single environments.
    :param seconds: Replaces the study's limit on training time.
    :param until_threshold: End each run when it reaches the threshold.
    """

    algo: str
    config: str | None = None
    hyperparams: Hyperparams = {}
    per_env: dict[str, Hyperparams] = {}
    seconds: Count | None = None
    until_threshold: bool = False

    @property
    def may_end_early(self) -> bool:
        return self.until_threshold or self.seconds is not None


class Task(Section):
    """What the study sets for all environments, and each environment may set again."""

    steps: Count | None = None
    episodes: Count | None = None
    seconds: Count | None = None
    hyperparams: Hyperparams = {}
    evaluation_episodes: Natural = 0
    evaluate_every: Count | None = None
    window: Count = 10
    threshold: float | None = None
    score_range: tuple[float, float] | None = None

    @field_validator("score_range")
    @classmethod
    def _check_order(cls, bounds: tuple[float, float]) -> tuple[float, float]:
        if bounds[0] >= bounds[1]:
            raise ValueError("the lower score comes first")
        return bounds


class Study(Task):
    """Arms × environments × seeds. docs/studies.md describes every key."""

    envs: dict[str, Task] = Field(min_length=1)
    arms: dict[str, Arm] = Field(min_length=1)
    seeds: list[Annotated[Natural, Field(lt=2**31)]] = Field(min_length=1)
    baseline: str = ""
    comparisons: list[tuple[str, str]] = []
    log: list[str] = []
    gym_packages: list[str] = []

    @field_validator("log", "gym_packages", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("envs", mode="before")
    @classmethod
    def _ids_alone(cls, envs: Any) -> Any:
        envs = cls._one_or_many(envs)
        return dict.fromkeys(envs) if isinstance(envs, list) and all(isinstance(env, str) for env in envs) else envs

    @field_validator("seeds", mode="before")
    @classmethod
    def _expand_seeds(cls, seeds: Any) -> Any:
        if type(seeds) is int:
            return list(range(seeds))
        first, _, last = str(seeds).partition("..")
        if first.strip().isdecimal() and last.strip().isdecimal():
            return list(range(int(first), int(last) + 1))
        if not isinstance(seeds, list):
            raise ValueError("expected a count (10), a range (100..109) or a list ([1, 2, 3])")
        return seeds

    @model_validator(mode="after")
    def _check_names(self) -> Study:
        self.baseline = self.baseline or next(iter(self.arms))
        self.comparisons = self.comparisons or [(arm, self.baseline) for arm in self.arms if arm != self.baseline]
        require_known("arm", [self.baseline, *(arm for pair in self.comparisons for arm in pair)], self.arms)
        require_known("environment under per_env", [env for arm in self.arms.values() for env in arm.per_env], self.envs)
        # Some file systems ignore case, and would keep one curve for both arms.
        for kind, names in (("seed", self.seeds), ("arm", [arm.casefold() for arm in self.arms])):
            name, count = Counter(names).most_common(1)[0]
            if count > 1:
                raise ValueError(f"{kind} {name!r} appears twice")
        for env in self.envs:
            if (task := self.task(env)).evaluate_every and not task.evaluation_episodes:
                raise ValueError("evaluate_every needs evaluation_episodes")
        return self

    def task(self, env: str) -> Task:
        """The study's settings, overridden by the environment's."""
        own = self.envs[env]
        inherited = {key: getattr(self, key) for key in Task.model_fields.keys() - own.model_fields_set}
        return own.model_copy(update=inherited | {"hyperparams": self.hyperparams | own.hyperparams})


def read_study(path: Path) -> Study:
    try:
        return Study.model_validate(read_yaml(path))
    except ValidationError as error:
        problems = [
            ": ".join([*map(str, problem["loc"]), problem["msg"].removeprefix("Value error, ")]) for problem in error.errors()
        ]
        raise ValueError("\n".join(f"{path}: {problem}" for problem in problems)) from None


def results_folder(study_file: Path, folder: str | Path | None) -> Path:
    """By default, a folder beside the study file with the same name."""
    return Path(folder) if folder else study_file.with_suffix("" if study_file.suffix else ".results")


def curve_path(folder: Path, env: str, arm: str, seed: int) -> Path:
    return folder / "curves" / f"{_run_name(env, arm, seed)}.json.gz"


def checkpoint_path(folder: Path, env: str, arm: str, seed: int) -> Path:
    return folder / "checkpoints" / f"{_run_name(env, arm, seed)}.zip"


def _run_name(env: str, arm: str, seed: int) -> str:
    return f"{quote(env.replace('/', '-'))}/{quote(arm, safe=' =,+')}.seed{seed}"
