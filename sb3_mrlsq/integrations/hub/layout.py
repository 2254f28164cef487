"""The files of a model's repository. They are the zoo's, except that normalisation statistics are not a pickle."""

import re
from dataclasses import dataclass

from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id
from huggingface_sb3 import EnvironmentName, ModelName

from sb3_mrlsq.integrations.zoo.algorithms import ALGORITHMS
from sb3_mrlsq.integrations.zoo.spelling import did_you_mean

CARD = "README.md"
CONFIG = "config.yml"
ARGUMENTS = "args.yml"
ENV_KWARGS = "env_kwargs.yml"
RESULTS = "results.json"
METRICS = "train_eval_metrics.zip"
NORMALIZATION = "vec_normalize.zip"
VIDEO = "replay.mp4"
CURVE = "learning_curve.png"

# Files that only some runs have. An upload deletes those that an earlier one left.
OPTIONAL = (NORMALIZATION, VIDEO, CURVE)
METRICS_MEMBER = re.compile(r"evaluations\.npz|(\d+\.)?monitor\.csv")


@dataclass(frozen=True)
class Address:
    """Where a model lives on the Hub. As in the zoo, the repository is called ``algo-env`` unless it is given a name."""

    algo: str
    env_id: str
    organization: str
    repo_name: str | None = None

    def __post_init__(self) -> None:
        if self.algo not in ALGORITHMS:
            hint = did_you_mean(self.algo, ALGORITHMS)
            raise ValueError(f"The Hub commands take {', '.join(ALGORITHMS)}, not {self.algo!r}.{hint}")
        try:
            validate_repo_id(self.repo_id)
        except HFValidationError as error:
            raise ValueError(f"Check the organisation and the repository's name. {error}") from None

    @property
    def env_name(self) -> EnvironmentName:
        return EnvironmentName(self.env_id)

    @property
    def model_name(self) -> ModelName:
        return ModelName(self.algo, self.env_name)

    @property
    def repo_id(self) -> str:
        return f"{self.organization}/{self.repo_name or self.model_name}"
