"""Writes that leave either the old file or the whole new one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from glob import escape
from pathlib import Path
from typing import IO
from uuid import uuid4

import psutil

_OPEN_DRAFTS: set[Path] = set()


@contextmanager
def atomic_write(path: str | os.PathLike) -> Iterator[IO[bytes]]:
    """Yield a binary file that replaces ``path`` only if the block ends without an error."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_drafts(target)
    draft = target.with_name(f".{target.name}.{uuid4().hex[:8]}.{os.getpid()}.part")
    _OPEN_DRAFTS.add(draft)
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        _OPEN_DRAFTS.discard(draft)
        draft.unlink(missing_ok=True)


def remove_with_drafts(path: Path) -> None:
    """Delete a file, if it exists, and what killed writers of it left."""
    _remove_abandoned_drafts(path.resolve())
    path.unlink(missing_ok=True)


def _remove_abandoned_drafts(target: Path) -> None:
    """A killed writer leaves its draft behind, and a checkpoint's can take gigabytes."""
    for draft in target.parent.glob(f".{escape(target.name)}.*.*.part"):
        writer = draft.name.split(".")[-2]
        if not writer.isdecimal() or draft in _OPEN_DRAFTS:
            continue
        # In a restarted container, this process often has the killed one's id.
        if int(writer) == os.getpid() or not psutil.pid_exists(int(writer)):
            draft.unlink(missing_ok=True)
