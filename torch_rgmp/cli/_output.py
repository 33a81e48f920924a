"""The files that a command writes, which are checked before its work starts."""

import tempfile
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from torch_rgmp._utils.atomic import atomic_path
from torch_rgmp._utils.optional import require

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TABLES = (".csv", ".tsv", ".jsonl", ".xlsx", ".parquet")
PICTURES = (".png", ".svg", ".pdf")

_WRITERS = dict.fromkeys(PICTURES, "matplotlib") | {".xlsx": "openpyxl", ".parquet": "pyarrow"}


def suffix(path: str) -> str:
    """The extension, in lower case."""
    return Path(path).suffix.lower()


def check_output(
    path: str | None, inputs: Iterable[str | None], suffixes: Collection[str] | None = None
) -> None:
    """Refuse a path that could not be written once the work is done, or that holds an input."""
    if path is None:
        return
    target = Path(path)
    if target.is_dir() or path.endswith(("/", "\\")):
        raise ValueError(f"cannot write {path}: it is a folder")
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")
    folder = target.resolve().parent
    if not folder.is_dir():
        raise ValueError(f"cannot write {path}: the folder {folder} does not exist")
    if _is_among(target, inputs):
        raise ValueError(f"cannot write {path}: this command also uses it; choose another name")
    if suffixes is not None and suffix(path) not in suffixes:
        raise ValueError(f"cannot write {path}: its name must end in {', '.join(suffixes)}")
    try:
        tempfile.NamedTemporaryFile(dir=folder, prefix="..", suffix=target.name).close()
    except OSError as error:
        raise ValueError(f"cannot write {path}: {str(error.strerror).lower()}") from None
    if suffixes is not None and suffix(path) in _WRITERS:
        require(_WRITERS[suffix(path)], f"writing {path}")


def check_model_output(path: str, inputs: Iterable[str | None]) -> None:
    """`check_output` for a model, which replaces only another model or an empty file."""
    check_output(path, inputs)
    target = Path(path)
    if target.exists() and target.stat().st_size and not _holds_a_model(target):
        raise ValueError(
            f"cannot write {path}: it exists and is not a model; choose a new name with the "
            "extension .safetensors"
        )


def _holds_a_model(path: Path) -> bool:
    from safetensors import SafetensorError, safe_open

    from torch_rgmp.estimators.storage.model_file import FORMAT

    try:
        with safe_open(path, framework="numpy") as file:
            return (file.metadata() or {}).get("format") == FORMAT
    except SafetensorError:
        return False


def _is_among(target: Path, inputs: Iterable[str | None]) -> bool:
    """Whether an input is this file, under any name, pattern or link."""
    from torch_rgmp.io import expand_paths

    for name in filter(None, inputs):
        for found in expand_paths(name):
            path = Path(found).expanduser()
            if path.resolve() == target.resolve():
                return True
            if path.exists() and target.exists() and path.samefile(target):
                return True
    return False


def write_picture(path: str, figure: "Figure") -> None:
    """Save a matplotlib figure, with one warning however many characters its fonts lack."""
    with atomic_path(path) as temporary, warnings.catch_warnings(record=True) as caught:
        figure.savefig(temporary, dpi=150)
    for warning in caught:
        message = warning.message
        if "missing from font" in str(message):
            fix = "install one, such as Noto Sans"
            message = f"{path}: no installed font has some characters; {fix}"
        warnings.warn(message, stacklevel=2)
