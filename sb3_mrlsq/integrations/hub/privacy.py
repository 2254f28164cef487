"""Keep tokens, the user's name and local paths out of an upload."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_TOKEN = re.compile(rb"hf_[A-Za-z0-9]{30,}")
# At the start of a value, or of a quoted string inside a Python expression.
_ABSOLUTE_PATH = re.compile(r"""(^|["'])(/[^/\s]+/|~[/\\]|[A-Za-z]:[/\\]|\\\\\w)""")


def refuse_paths_in_settings(settings: Any, key: str = "") -> None:
    if isinstance(settings, dict):
        for name, value in settings.items():
            refuse_paths_in_settings(value, f"{key}.{name}" if key else str(name))
    elif isinstance(settings, list):
        for value in settings:
            refuse_paths_in_settings(value, key)
    elif isinstance(settings, str) and _ABSOLUTE_PATH.search(settings):
        raise ValueError(
            f"The setting {key} holds a local path, {settings!r}, which would be published. "
            "Make it relative, in the run's config.yml or with --env-kwargs."
        )


def refuse_private_content(folder: Path, token: str | None) -> None:
    """A last look at every byte, inside archives too. The home folder's path usually holds the user's name."""
    places = {"the path of your home folder": Path.home(), "the path of the current folder": Path.cwd()}
    # A path as short as /app turns up by chance in megabytes of weights.
    secrets = {what: str(path).encode() for what, path in places.items() if len(str(path)) > 6}
    if token:
        secrets["your token"] = token.encode()
    for name, content in _contents(folder):
        found = [what for what, secret in secrets.items() if secret in content] + ["a token"] * bool(_TOKEN.search(content))
        if found:
            hint = " A pickled function records its file: define it in an importable module." * name.endswith(".pickle")
            raise ValueError(f"{name} holds {found[0]}, so nothing was uploaded.{hint}")


def _contents(folder: Path) -> Iterator[tuple[str, bytes]]:
    for path in folder.iterdir():
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                yield from ((f"{path.name}/{name}", archive.read(name)) for name in archive.namelist())
        else:
            yield path.name, path.read_bytes()
