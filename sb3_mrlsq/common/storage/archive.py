"""The one file format of models, policies, replay buffers and checkpoints: a zip file. ``docs/checkpoints.md`` lays it out."""

import base64
import io
import json
import os
import pickle
import sys
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import safetensors.torch
import torch as th

from sb3_mrlsq import __version__
from sb3_mrlsq.common.storage.atomic import atomic_write
from sb3_mrlsq.common.storage.codec import Attachments, decode, encode

FORMAT_VERSION = 1
MANIFEST = "sb3_mrlsq.json"
TENSORS = "tensors.safetensors"
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
# Smaller arrays and byte strings go into the manifest, which is compressed.
SMALLEST_MEMBER = 2**16

FileLike = str | os.PathLike | io.BufferedIOBase


class CustomCodeError(ValueError):
    """The file holds pickled objects, and loading them was not allowed."""


class _Writer(Attachments):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.tensors: dict[str, th.Tensor] = {}

    def _new_member(self, suffix: str) -> Any:
        return self.archive.open(f"{len(self.archive.filelist)}.{suffix}", "w", force_zip64=True)

    def put(self, kind: str, value: Any) -> Any:
        if kind == "tensor":
            name = str(len(self.tensors))
            self.tensors[name] = value.detach().to("cpu", copy=True).contiguous()
            return name
        if kind == "pickle":
            with self._new_member("pickle") as member:
                cloudpickle.dump(value, member)
            described = value if hasattr(value, "__qualname__") else type(value)
            return {"member": self.archive.filelist[-1].filename, "of": described.__qualname__}
        if kind == "array" and value.nbytes >= SMALLEST_MEMBER:
            with self._new_member("npy") as member:
                np.lib.format.write_array(member, value, allow_pickle=False)
            return {"member": self.archive.filelist[-1].filename}
        if kind == "chunks" and sum(map(len, value)) >= SMALLEST_MEMBER:
            lengths = self.put("array", np.fromiter(map(len, value), np.int64))
            with self._new_member("bin") as member:
                member.writelines(value)
            return {"member": self.archive.filelist[-1].filename, "lengths": lengths}
        return super().put(kind, value)


class Reader(Attachments):
    """An open file, whose parts are decoded when asked for."""

    def __init__(self, archive: zipfile.ZipFile, name: str, allow_pickle: bool) -> None:
        self.archive, self.name, self.allow_pickle = archive, name, allow_pickle
        if MANIFEST not in archive.namelist():
            hint = " It looks like a Stable-Baselines3 model: load it with its own class." * ("data" in archive.namelist())
            raise ValueError(f"{name} was not saved by sb3_mrlsq.{hint}")
        self.manifest = json.loads(archive.read(MANIFEST))
        if self.manifest["format"] > FORMAT_VERSION:
            raise ValueError(
                f"{name} has format {self.manifest['format']}, from sb3_mrlsq {self.manifest['sb3_mrlsq']}. This is "
                f"sb3_mrlsq {__version__}, which reads formats up to {FORMAT_VERSION}: upgrade it."
            )
        self.kind: str = self.manifest["kind"]

    def read(self, *keys: str, replace: dict[str, Any] | None = None) -> Any:
        """The part of the content under ``keys``. Entries of it that ``replace`` also has are not decoded."""
        data = self.manifest["content"]
        for key in keys:
            data = data["dict"][key]
        if replace is None:
            return decode(data, self)
        return {key: replace[key] if key in replace else decode(item, self) for key, item in data["dict"].items()}

    @cached_property
    def _tensors(self) -> dict[str, th.Tensor]:
        return safetensors.torch.load(self.archive.read(TENSORS))

    def get(self, kind: str, reference: Any) -> Any:
        if kind == "tensor":
            return self._tensors[reference]
        if kind == "pickle":
            return self._unpickle(reference["member"], reference["of"])
        if not isinstance(reference, dict):
            return super().get(kind, reference)
        with self.archive.open(reference["member"]) as member:
            if kind == "array":
                return np.lib.format.read_array(member, allow_pickle=False)
            return [member.read(length) for length in self.get("array", reference["lengths"]).tolist()]

    def _unpickle(self, member: str, description: str) -> Any:
        if not self.allow_pickle:
            raise CustomCodeError(f"{self.name} holds custom code ({description}), and loading it would run that code.")
        payload = self.archive.read(member)
        # cloudpickle stores a lambda's bytecode, which another Python may run to a different result without an error.
        if self.manifest["python"] != PYTHON and b"_make_function" in payload:
            raise ValueError(
                f"{self.name} holds the code of {description} as compiled by Python {self.manifest['python']}, and this is "
                f"Python {PYTHON}. Pass a replacement in custom_objects, such as custom_objects=dict(learning_rate=...)."
            )
        return pickle.loads(payload)


def _notice_for_sb3(class_name: str) -> str:
    """SB3's ``load`` unpickles the entries of "data". This one fails with a message, by importing a module named so."""
    message = f"this file opens with {class_name} from sb3_mrlsq, not with the classes of Stable-Baselines3"
    return json.dumps({"notice": {":serialized:": base64.b64encode(f"c{message}\nload\n.".encode()).decode()}})


def write_archive(path: FileLike, kind: str, content: dict[str, Any], suffix: str = ".zip") -> None:
    """Write ``content`` atomically, streaming its bulk data. As in SB3, a path with no suffix gets one."""
    target: Any = nullcontext(path)
    if isinstance(path, (str, os.PathLike)):
        target = atomic_write(path if Path(path).suffix else f"{Path(path)}{suffix}")
    with target as file, zipfile.ZipFile(file, "w") as archive:
        writer = _Writer(archive)
        manifest = {"format": FORMAT_VERSION, "sb3_mrlsq": __version__, "python": PYTHON, "kind": kind}
        manifest["content"] = encode(content, writer)
        archive.writestr(TENSORS, safetensors.torch.save(writer.tensors))
        archive.writestr(MANIFEST, json.dumps(manifest, allow_nan=False), zipfile.ZIP_DEFLATED)
        if "algorithm" in content:
            archive.writestr("data", _notice_for_sb3(content["algorithm"]))


@contextmanager
def open_archive(path: FileLike, kinds: Collection[str], allow_pickle: bool = True, suffix: str = ".zip") -> Iterator[Reader]:
    """Open a file of one of ``kinds``. Damage that shows while it is read is reported as such."""
    source: Any = path
    name = "The file"
    if isinstance(path, (str, os.PathLike)):
        # The name that saving to this path gives comes first, so that an older file without the suffix cannot shadow it.
        with_suffix = Path(f"{Path(path)}{suffix}")
        use_suffix = with_suffix.is_file() and not (Path(path).suffix and Path(path).is_file())
        source = name = str(with_suffix if use_suffix else path)
    try:
        with zipfile.ZipFile(source) as archive:
            reader = Reader(archive, name, allow_pickle)
            if reader.kind not in kinds:
                raise ValueError(f"{name} holds a {reader.kind}, not a {' or a '.join(kinds)}.")
            yield reader
    except (zipfile.BadZipFile, zlib.error, EOFError, json.JSONDecodeError) as error:
        raise ValueError(f"{name} is truncated, damaged or not an sb3_mrlsq file, as SB3's are not ({error}).") from error


def read_archive(path: FileLike, kind: str, allow_pickle: bool = True) -> dict[str, Any]:
    with open_archive(path, [kind], allow_pickle) as reader:
        return reader.read()
