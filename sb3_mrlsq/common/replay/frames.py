"""Image storage that keeps each distinct frame once."""

from typing import Any

import lz4.block
import numpy as np

# Below this size, a reference and a bytes object's header cost too much beside the frame.
SMALLEST_SHARED_FRAME = 1024
BYTES_OBJECT_OVERHEAD = 48


def has_large_frames(shape: tuple[int, ...], dtype: Any) -> bool:
    return len(shape) == 3 and shape[1] * shape[2] * np.dtype(dtype).itemsize >= SMALLEST_SHARED_FRAME


class FramePool:
    """
    Turns images into references to their channels' bytes, shared with any equal channel of the previous image.

    Sharing is decided by comparing contents, so a sliding stack costs one frame a step and anything else stays exact.
    Python frees a frame with its last reference.
    """

    def __init__(self, shape: tuple[int, ...], dtype: Any, n_envs: int, compress: bool) -> None:
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self.compress = compress
        self.frame_bytes = shape[1] * shape[2] * self.dtype.itemsize
        self.bytes_created = 0
        # Frame stacks are padded with zeros after a reset.
        self._blank = bytes(self.frame_bytes)
        self.stored_blank = self._pack(self._blank)
        self._recent: list[tuple[list[bytes], list[bytes]]] = [([], [])] * n_envs

    def _pack(self, frame: bytes) -> bytes:
        return lz4.block.compress(frame) if self.compress else frame

    def share(self, image: np.ndarray, env: int) -> list[bytes]:
        recent, recent_stored = self._recent[env]
        known, known_stored = [*recent, self._blank], [*recent_stored, self.stored_blank]
        for channel in np.asarray(image, self.dtype):
            frame = channel.tobytes()
            try:
                stored = known_stored[known.index(frame)]
            except ValueError:
                stored = self._pack(frame)
                self.bytes_created += len(stored) + BYTES_OBJECT_OVERHEAD
            known.append(frame)
            known_stored.append(stored)
        self._recent[env] = known[-len(image) :], known_stored[-len(image) :]
        return self._recent[env][1]

    def assemble(self, references: np.ndarray) -> np.ndarray:
        frames = references.ravel().tolist()
        joined = bytearray().join(map(lz4.block.decompress, frames) if self.compress else frames)
        return np.frombuffer(joined, self.dtype).reshape(*references.shape, *self.shape[1:])


class FrameArray:
    """Stands in for an array of shape (rows, environments, channels, height, width): write a row, read any index."""

    def __init__(self, pool: FramePool, n_rows: int, n_envs: int) -> None:
        self.pool = pool
        self.references = np.empty((n_rows, n_envs, pool.shape[0]), dtype=object)
        self.references.fill(pool.stored_blank)

    def __setitem__(self, row: int, images: np.ndarray) -> None:
        for env, image in enumerate(images):
            self.references[row, env] = np.array(self.pool.share(image, env), dtype=object)

    def __getitem__(self, index: Any) -> np.ndarray:
        return self.pool.assemble(self.references[index])


def export_frames(arrays: list[FrameArray], n_rows: int) -> dict[str, Any]:
    """The distinct frames of the first ``n_rows``, not copied, and each array as indices into them."""
    references = np.stack([array.references[:n_rows] for array in arrays])
    identities = np.fromiter(map(id, references.flat), np.uint64, references.size)
    _, first, indices = np.unique(identities, return_index=True, return_inverse=True)
    return {"frames": references.ravel()[first].tolist(), "indices": indices.astype(np.uint32).reshape(references.shape)}


def import_frames(arrays: list[FrameArray], exported: dict[str, Any]) -> None:
    frames = np.array(exported["frames"], dtype=object)
    for array, indices in zip(arrays, exported["indices"], strict=True):
        array.references[: len(indices)] = frames[indices]
