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

_QUICK_WRITE_SECONDS = 0.02  # a write that takes no longer is made after every epoch
_TIME_PER_WRITE = 20  # slower ones take at most one part in this many of the run


def fingerprint(*parts: Any) -> str:
    """A digest of arrays, plain values and collections of them. Other objects count by name."""
    digest = hashlib.sha256()
    _add(digest, parts)
    return digest.hexdigest()


def _add(digest: Any, part: Any) -> None:
    """Stored checkpoints are recognised by these very bytes, so they must stay as they are."""
    if isinstance(part, torch.Tensor):
        part = from_tensor(part)
    if hasattr(part, "to_numpy"):
        part = part.to_numpy()

    if sparse.issparse(part):
        csr = part.tocsr()
        indptr = csr.indptr.astype(np.int64)
        indices = csr.indices.astype(np.int64)
        _add(digest, [csr.shape, indptr, indices, csr.data])
    elif isinstance(part, np.ndarray) and part.dtype != object:
        digest.update(repr(part.shape).encode())
        digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
    elif isinstance(part, Mapping):
        _add(digest, sorted(part.items()))
    elif hasattr(part, "to_dict"):
        _add(digest, sorted(part.to_dict().items()))
    elif isinstance(part, list | tuple | np.ndarray):
        for item in part:
            _add(digest, item)
    elif part is None or isinstance(part, str | int | float | np.generic):
        digest.update(f"{part};".encode())
    elif inspect.isfunction(part):
        digest.update(f"{part.__qualname__};".encode())
    else:
        digest.update(f"{type(part).__name__};".encode())


class Checkpoint:
    """One run's state on disk. The first process reads and writes it for all."""

    def __init__(self, path: str | os.PathLike[str], run: str) -> None:
        self.path = Path(path)
        self.run = run  # the `fingerprint` of its data and settings
        self._rest_until = 0.0

    def due(self) -> bool:
        """Whether to write now. Slow writes are spaced out to take a twentieth of the time."""
        return time.monotonic() >= self._rest_until

    def read(self) -> dict[str, Any] | None:
        """The stored state, or `None` if there is no file yet."""
        found = None
        if distributed.rank() == 0:
            found = self._read()
        found = distributed.agree(found)
        if isinstance(found, str):
            raise ValueError(f"{self.path} {found}: delete it, or choose another checkpoint path")
        return found

    def _read(self) -> dict[str, Any] | str | None:
        """As `read`, but a fault comes back as its description, for all processes to raise."""
        if not self.path.parent.is_dir():
            return "is in a folder that does not exist"
        if not self.path.exists():
            return None
        try:
            stored = torch.load(self.path, map_location="cpu", weights_only=True)
            version = stored["format_version"]
            run = stored["run"]
        except (RuntimeError, OSError, EOFError, LookupError, TypeError, pickle.UnpicklingError):
            return "is not a readable checkpoint"
        if version > FORMAT_VERSION:
            return "was written by a newer torch_rgmp"
        if run != self.run:
            return "comes from a run with other data or settings"
        return stored

    def write(self, **state: Any) -> None:
        """Replace the file, atomically."""
        started = time.monotonic()
        if distributed.rank() == 0:
            self._write({"format_version": FORMAT_VERSION, "run": self.run, **state})
        seconds = time.monotonic() - started
        if seconds > _QUICK_WRITE_SECONDS:
            self._rest_until = started + _TIME_PER_WRITE * seconds

    def _write(self, contents: dict[str, Any]) -> None:
        with atomic_path(self.path) as draft, open(draft, "wb", opener=_private) as file:
            try:
                torch.save(contents, file)
            except RuntimeError as error:  # torch fails again in closing, and hides the cause
                raise error.__context__ or error from None


def _private(path: str, flags: int) -> int:
    """Open a file that only its owner may read, since a checkpoint can hold training rows."""
    return os.open(path, flags, mode=0o600)
