"""Finding a benchmark's file: in `TORCH_RGMP_DATA`, in the cache, or by download."""

import hashlib
import os
import sys
import warnings
from pathlib import Path

import pooch

from torch_rgmp._atomic import atomic_path
from torch_rgmp.datasets import _registry


def local_file(file: str) -> Path | None:
    """The file in the folder that `TORCH_RGMP_DATA` names, if it is there."""
    folder = os.environ.get("TORCH_RGMP_DATA")
    path = Path(folder).expanduser() / file if folder else None
    return path if path and path.is_file() else None


def fetch(file: str) -> Path:
    """The path of a registered file such as `yeast/yeast.xml`, downloaded if need be."""
    if path := local_file(file):
        if not _is_published(file, path):
            warnings.warn(
                f"{path} differs from the published file, so results on it may not be comparable",
                stacklevel=2,
            )
        return path
    cache = os.environ.get("TORCH_RGMP_CACHE") or pooch.os_cache("torch_rgmp")
    path = Path(cache).expanduser() / file
    if not (path.is_file() and _is_published(file, path)):
        _download(file, path)
    return path


def _download(file: str, path: Path) -> None:
    url = _registry.address(file)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(path) as temporary:
            downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=30)
            downloader(url, str(temporary), None)
            if not _is_published(file, temporary):
                raise OSError("what arrived does not have the published checksum")
    except OSError as error:
        reason = str(error) if len(str(error)) < 80 else type(error).__name__
        raise OSError(
            f"could not download {url} ({reason}). Get the file another way and put it in "
            f"{path.parent}, or set TORCH_RGMP_DATA to a folder that holds {file}"
        ) from error


def _is_published(file: str, path: Path) -> bool:
    if file in _registry.GIT_BLOB_IDS:
        content = path.read_bytes()
        blob = hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False)
        return blob.hexdigest() == _registry.GIT_BLOB_IDS[file]
    return pooch.file_hash(str(path)) == _registry.SHA256[file]
