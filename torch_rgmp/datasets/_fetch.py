"""Finding a benchmark's file: in `TORCH_RGMP_DATA`, in the cache, or by download."""

import hashlib
import os
import sys
import warnings
from pathlib import Path
from types import ModuleType

from torch_rgmp._utils.optional import require
from torch_rgmp.datasets import _registry

_RETRIES = 2  # pooch waits 1 s and then 2 s, which outlasts a dropped connection
_TIMEOUT_SECONDS = 30  # without a byte from the server
_LONGEST_REASON = 80  # a longer error is named by its type


def local_file(file: str) -> Path | None:
    """The file in the folder that `TORCH_RGMP_DATA` names, if it is there."""
    folder = os.environ.get("TORCH_RGMP_DATA")
    if not folder:
        return None
    path = Path(folder).expanduser() / file
    return path if path.is_file() else None


def fetch(file: str) -> Path:
    """The path of a registered file such as `yeast/yeast.xml`, downloaded if need be."""
    path = local_file(file)
    if path is not None:
        if not _is_published(file, path):
            warnings.warn(
                f"{path} differs from the published file, so results on it may not be comparable",
                stacklevel=2,
            )
        return path
    cache = os.environ.get("TORCH_RGMP_CACHE") or _pooch().os_cache("torch_rgmp")
    path = Path(cache).expanduser() / file
    if not (path.is_file() and _is_published(file, path)):
        _download(file, path)
    return path


def _pooch() -> ModuleType:
    return require("pooch", "Downloading a data set")


def _download(file: str, path: Path) -> None:
    pooch = _pooch()
    url = _registry.address(file)

    def download_and_verify(url: str, draft: str, _: object) -> None:
        download = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=_TIMEOUT_SECONDS)
        download(url, draft, None)
        if not _is_published(file, Path(draft)):  # pooch's own check knows no git blob ids
            raise ValueError("what arrived does not have the published checksum")

    try:
        path.unlink(missing_ok=True)
        store = pooch.Pooch(
            path.parent,
            base_url="",
            registry={path.name: None},
            urls={path.name: url},
            retry_if_failed=_RETRIES,
        )
        store.fetch(path.name, downloader=download_and_verify)
    except (OSError, ValueError) as error:
        reason = str(error)
        if len(reason) >= _LONGEST_REASON:
            reason = type(error).__name__
        raise OSError(
            f"could not download {url} ({reason}). Get the file another way and put it in "
            f"{path.parent}, or set TORCH_RGMP_DATA to a folder that holds {file}"
        ) from error


def _is_published(file: str, path: Path) -> bool:
    content = path.read_bytes()
    if file in _registry.GIT_BLOB_IDS:
        blob = hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False)
        return blob.hexdigest() == _registry.GIT_BLOB_IDS[file]
    return hashlib.sha256(content).hexdigest() == _registry.SHA256[file]
