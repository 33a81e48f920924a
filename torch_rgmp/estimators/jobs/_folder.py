"""The checkpoint folder: one file for each stage of a fit."""

import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from torch_rgmp._utils.typing import FilePath
from torch_rgmp.training import distributed
from torch_rgmp.training.checkpoint import Checkpoint

_DIGEST_LENGTH = 8  # it only names the file; the fingerprint inside is checked in full
_SUFFIX = rf"(\.r\d+)?(\.[0-9a-f]{{{_DIGEST_LENGTH}}})?\.pt"


@dataclass(frozen=True)
class Stage:
    """A part of a fit that can be resumed by itself.

    A stage that has changed gets a file of another name, so it is redone and loses nothing. A file
    of the same name, but from other data or settings, is the user's mistake and is refused.

    Attributes:
        name: Its name in the progress bar and the history.
        revision: Raised whenever the code changes what the stage computes.
        upstream: A `fingerprint` of what earlier stages handed to it, if anything.
    """

    name: str
    revision: int = 1
    upstream: str = ""

    @property
    def file_name(self) -> str:
        """Such as `network-2.pt`, or `graph.r3.0c5e91ab.pt`."""
        parts = [self.name.replace(" ", "-")]
        if self.revision > 1:
            parts.append(f"r{self.revision}")
        if self.upstream:
            parts.append(self.upstream[:_DIGEST_LENGTH])
        return ".".join([*parts, "pt"])


class CheckpointFolder:
    """The files of the stages, in a folder that may also hold the user's own."""

    def __init__(self, path: FilePath) -> None:
        self.path = Path(path)

    def file(self, stage: Stage) -> Path:
        """Where `stage` keeps its state. Warns if only another version of it was stored."""
        path = self.path / stage.file_name
        if not path.exists():
            other_versions = self.files([re.escape(stage.name.replace(" ", "-"))])
            if other_versions:
                self.warn_redone(stage.name, other_versions[0])
        return path

    def warn_redone(self, stage: str, old_file: Path) -> None:
        """Say that the stage named `stage` cannot resume from `old_file`."""
        if distributed.rank() == 0:
            warnings.warn(
                f"the stage {stage!r} is redone, because it or a stage before it has changed since "
                f"{old_file} was written; that file is left in place",
                stacklevel=2,
            )

    def first_seed(self, seed: int) -> int:
        """The seed of the first run in this folder, which is `seed` if this is that run."""
        checkpoint = Checkpoint(self.path / "seed.pt", "seed")
        stored = checkpoint.read()
        if stored is not None:
            return stored["seed"]
        checkpoint.write(seed=seed)
        return seed

    def files(self, stages: Iterable[str]) -> list[Path]:
        """All stored versions of the `stages`, which are regular expressions for their names."""
        names = "|".join(stages).replace(" ", "-")
        pattern = re.compile(f"({names}){_SUFFIX}")
        return sorted(path for path in self.path.glob("*.pt") if pattern.fullmatch(path.name))

    def remove(self, stages: Iterable[str], *, seed: bool) -> None:
        """Remove the `files` of the `stages`, and that of the first seed if `seed`."""
        if seed:
            stages = [*stages, "seed"]
        if distributed.rank() == 0:
            for path in self.files(stages):
                path.unlink()
