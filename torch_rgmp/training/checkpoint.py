"""The file from which a killed run resumes."""

import hashlib
import inspect
import os
import pickle
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse

from torch_rgmp._utils.atomic import atomic_path
from torch_rgmp._utils.labels import from_tensor
from torch_rgmp.training import distributed

FORMAT_VERSION = 1


def fingerprint(*parts: Any) -> str:
    """A digest of arrays, plain values and collections of them. Other objects count by name."""
    digest = hashlib.sha256()

    def add(part: Any) -> None:
        part = from_tensor(part) if isinstance(part, torch.Tensor) else part
        part = part.to_numpy() if hasattr(part, "to_numpy") else part
        if sparse.issparse(part):
            part = part.tocsr()
            add(
                [part.shape, part.indptr.astype(np.int64), part.indices.astype(np.int64), part.data]
            )
        elif isinstance(part, np.ndarray) and part.dtype != object:
            digest.update(repr(part.shape).encode())
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        elif isinstance(part, Mapping) or hasattr(part, "to_dict"):
            add(sorted((part if isinstance(part, Mapping) else part.to_dict()).items()))
        elif isinstance(part, list | tuple | np.ndarray):
            for item in part:
                add(item)
        else:
            plain = part is None or isinstance(part, str | int | float | np.generic)
            name = part.__qualname__ if inspect.isfunction(part) else type(part).__name__
            digest.update(f"{part if plain else name};".encode())

    add(parts)
    return digest.hexdigest()


class Checkpoint:
    """One run's state on disk. The first process reads and writes it for all."""

    def __init__(self, path: str | os.PathLike[str], run: str) -> None:
        self.path, self.run = Path(path), run
        self._rest_until = 0.0

    def due(self) -> bool:
        """Whether to write now. Slow writes are spaced out to take a twentieth of the time."""
        return time.monotonic() >= self._rest_until

    def read(self) -> dict[str, Any] | None:
        """The stored state, or `None` if there is no file yet."""
        found = distributed.agree(self._read() if distributed.rank() == 0 else None)
        if isinstance(found, str):
            raise ValueError(f"{self.path} {found}: delete it, or choose another checkpoint path")
        return found

    def _read(self) -> dict[str, Any] | str | None:
        if not self.path.exists():
            return None if self.path.parent.is_dir() else "is in a folder that does not exist"
        try:
            stored = torch.load(self.path, map_location="cpu", weights_only=True)
            version, run = stored["format_version"], stored["run"]
        except (RuntimeError, OSError, EOFError, LookupError, TypeError, pickle.UnpicklingError):
            return "is not a readable checkpoint"
        if version > FORMAT_VERSION:
            return "was written by a newer torch_rgmp"
        return stored if run == self.run else "comes from a run with other data or settings"

    def write(self, **state: Any) -> None:
        """Replace the file, atomically."""
        started = time.monotonic()
        if distributed.rank() == 0:
            with (
                atomic_path(self.path) as temporary,
                open(temporary, "wb", opener=_private) as file,
            ):
                try:
                    torch.save({"format_version": FORMAT_VERSION, "run": self.run, **state}, file)
                except RuntimeError as error:  # torch fails again in closing, and hides the cause
                    raise error.__context__ or error from None
        if (took := time.monotonic() - started) > 0.02:
            self._rest_until = started + 20 * took


def _private(path: str, flags: int) -> int:
    """Open a file that only its owner may read, since a checkpoint can hold training rows."""
    return os.open(path, flags, mode=0o600)
