"""Writing a file so that a crash or Ctrl-C leaves either the old one or the whole new one."""

import os
import shutil
import signal
import tempfile
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_IN_USE: set[Path] = set()  # this process's folders of drafts


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield the path of a draft, which replaces `path` if the block succeeds, keeping its mode.

    The draft is in a private folder beside `path`, so a library's own temporary files go with it.
    A folder that a killed process left is removed by the next one to write `path`. An `OSError`
    that names no file, such as that of a full disk, gets `path`.
    """
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {target.parent} does not exist")
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    prefix = f".partial-{zlib.crc32(os.fsencode(target.name)):08x}-"
    _remove_abandoned(target.parent, prefix)
    try:
        with _exiting_on_sigterm(), _draft_folder(target.parent, prefix) as folder:
            draft = folder / target.name
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            with suppress(FileNotFoundError, PermissionError):  # some file systems have no modes
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        if error.errno and (error.filename is None or prefix in str(error.filename)):
            raise OSError(error.errno, os.strerror(error.errno), os.fspath(path)) from error
        raise


@contextmanager
def _draft_folder(parent: Path, prefix: str) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix=f"{prefix}{os.getpid()}-", dir=parent))
    _IN_USE.add(folder)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        _IN_USE.remove(folder)


def _remove_abandoned(parent: Path, prefix: str) -> None:
    for folder in set(parent.glob(f"{prefix}*")) - _IN_USE:
        owner, _, _ = folder.name.removeprefix(prefix).partition("-")
        if owner.isdecimal() and _has_ended(int(owner)):
            shutil.rmtree(folder, ignore_errors=True)


def _has_ended(process: int) -> bool:
    import psutil  # here, since a write seldom finds a folder to ask about

    # In a container, a restarted process gets the number of the one that was killed.
    return process == os.getpid() or not psutil.pid_exists(process)


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Let `finally` blocks run before SIGTERM ends the process, unless the program handles it."""

    def leave(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
