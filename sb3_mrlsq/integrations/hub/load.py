"""``sb3-mrlsq load-from-hub``: download a repository into a run's folder, without running any of its code."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from rl_zoo3.utils import get_latest_run_id

from sb3_mrlsq.common.storage.archive import CustomCodeError
from sb3_mrlsq.integrations.hub import layout
from sb3_mrlsq.integrations.hub.flags import run_parser
from sb3_mrlsq.integrations.hub.normalization import unpack_normalization
from sb3_mrlsq.integrations.hub.transfer import download
from sb3_mrlsq.integrations.hub.trust import custom_code
from sb3_mrlsq.integrations.zoo.commands import short_errors
from sb3_mrlsq.integrations.zoo.run_folder import RunFolder


def load_from_hub(
    algo: str,
    env_id: str,
    organization: str,
    folder: str | Path = "logs",
    *,
    repo_name: str | None = None,
    exp_id: int = 0,
    revision: str | None = None,
    force: bool = False,
    trust_remote_code: bool = False,
    token: str | None = None,
) -> Path:
    """
    Download a run, which appears in ``folder`` only once it is whole and checked. The arguments follow the command's flags.

    :param trust_remote_code: Consent to a model that runs custom code when it is played. Without it, such a model raises
        ``CustomCodeError``.
    :return: The model's file, for its class's ``load``. The run's other files are beside it.
    """
    address = layout.Address(algo, env_id, organization, repo_name)
    runs = Path(folder, algo)
    runs.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=runs) as scratch:
        files, staged = Path(scratch, "repository"), RunFolder(Path(scratch, "run"), address.env_name)
        required = [address.model_name.filename, layout.CONFIG]
        download(address.repo_id, required, [layout.NORMALIZATION, layout.METRICS], files, revision, token)
        _unpack(address, files, staged, trust_remote_code)
        number = exp_id or get_latest_run_id(str(runs), address.env_name) + 1
        run = RunFolder(runs / f"{address.env_name}_{number}" if number > 0 else runs, address.env_name)
        # Without a subfolder, other runs lie beside this one's files.
        moves = {staged.path: run.path} if number > 0 else {path: runs / path.name for path in staged.path.iterdir()}
        in_the_way = [target for target in moves.values() if target.exists()]
        if in_the_way and not force:
            raise ValueError(f"{in_the_way[0]} exists. Pass --force to replace it, or --exp-id 0 for a new folder.")
        for target in in_the_way:
            target.rename(Path(scratch, f"replaced-{target.name}"))
        for source, target in moves.items():
            source.rename(target)
    return run.model


def _unpack(address: layout.Address, files: Path, run: RunFolder, trust_remote_code: bool) -> None:
    """The zoo reads a run's YAML and pickles with full trust, so each of them is written anew here, from plain data."""
    config = _read_config(files / layout.CONFIG, address.repo_id)
    model_file = files / address.model_name.filename
    if (code := custom_code(address, model_file, config)) and not trust_remote_code:
        raise CustomCodeError(
            f"{address.repo_id} runs custom code when it is played: {'; '.join(code)}. "
            "If you trust its author, pass --trust-remote-code (from Python, trust_remote_code=True)."
        )
    run.write_settings(config, {"algo": address.algo, "env": address.env_id, "env_kwargs": config.get("env_kwargs")})
    model_file.rename(run.model)
    if config.get("normalize"):
        if not (files / layout.NORMALIZATION).exists():
            raise ValueError(f"{address.repo_id} was trained with normalisation, but has no {layout.NORMALIZATION}.")
        unpack_normalization(files / layout.NORMALIZATION, run.settings / "vecnormalize.pkl")
    if (files / layout.METRICS).exists():
        try:
            with zipfile.ZipFile(files / layout.METRICS) as archive:
                archive.extractall(run.path, [name for name in archive.namelist() if layout.METRICS_MEMBER.fullmatch(name)])
        except (zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"{layout.METRICS} of {address.repo_id} is damaged: {error}.") from None


def _read_config(path: Path, repo_id: str) -> dict[str, Any]:
    try:
        config = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{path.name} of {repo_id} is not plain YAML: {error}") from None
    if not isinstance(config, dict) or not all(isinstance(key, str) for key in config):
        raise ValueError(f"{path.name} of {repo_id} does not map names to values.")
    return config


def main(argv: Sequence[str] | None = None) -> None:
    parser = run_parser("load-from-hub", "Download a run from the Hugging Face Hub into the log folder.")
    parser.add_argument("--revision", help="branch, tag or commit (default: main)")
    parser.add_argument("--force", action="store_true", help="replace the run that --exp-id names")
    parser.add_argument("--trust-remote-code", action="store_true", help="accept a model that runs custom code when played")
    arguments = vars(parser.parse_args(argv))
    verbose = arguments.pop("verbose")
    with short_errors("load-from-hub", lambda: verbose > 1):
        print(f"Saved to {load_from_hub(**arguments).parent}")
