"""From a path to bytes or lines. The file is opened once, however often it is read."""

import bz2
import gzip
import io
import lzma
import os
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, Self

from torch_rgmp._utils.messages import option
from torch_rgmp.io import _limits
from torch_rgmp.io._encoding import SAMPLE_BYTES, find_encoding
from torch_rgmp.io._types import ReadError

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_CHUNK_BYTES = 2**20


class Source:
    """A file, open and decompressed within a `with` block, with errors that name it.

    Attributes:
        unit: What the positions in messages count.
        usual_decimal: The mark that `1.234` is assumed to have, if the format suggests one.
        is_nested: Whether a column named `a.b` is a part of an object `a`.
    """

    unit = "line"
    usual_decimal: str | None = "."
    is_nested = False

    def __init__(self, path: str | os.PathLike[str], encoding: str | None = None) -> None:
        self.path = Path(path).expanduser()
        self._encoding = encoding
        self._warned: set[str] = set()
        if not self.path.exists():
            raise self.error("no such file")
        if not self.path.is_file():
            raise self.error("not a regular file")

    def __enter__(self) -> Self:
        with ExitStack() as opened, self.parsing("a plain or compressed file"):
            file = opened.enter_context(self.path.open("rb"))
            self._stream: IO[bytes] = file
            for signature, decompress in _DECOMPRESSORS.items():
                if re.match(signature, file.peek(16)):
                    self._stream = opened.enter_context(decompress(file))
                    while self._stream.read(_CHUNK_BYTES):  # all of it, before any is parsed
                        self.check_expansion(self._stream.tell(), file.tell())
                    break
            self._opened = opened.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def error(self, message: str, line: int | None = None) -> ReadError:
        """An error about this file, or about one of its lines."""
        place = "" if line is None else f", {self.unit} {line}"
        return ReadError(f"{self.path}{place}: {' '.join(message.splitlines())}")

    def warn(self, message: str, line: int | None = None) -> None:
        """Tell of something that was left out, once however often the file is read."""
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(str(self.error(message, line)), stacklevel=2)

    @contextmanager
    def parsing(self, what: str) -> Iterator[None]:
        """Report a library's failure, whose type depends on the damage, as a `ReadError`."""
        try:
            yield
        except (ReadError, ImportError, Warning):
            raise
        except Exception as error:
            raise self.error(f"cannot be read as {what}: {error}") from error

    def check_expansion(self, expanded: int, compressed: int | None = None) -> None:
        """Refuse a decompression bomb. `compressed` is by default the size of the file."""
        compressed = compressed or self.path.stat().st_size
        if expanded > max(_limits.EXPANDED_BYTES, _limits.EXPANSION_RATIO * compressed):
            raise self.error(
                f"expands more than {_limits.EXPANSION_RATIO}-fold, the limit for a compressed "
                "file; if it is genuine, save it uncompressed"
            )

    def rewound(self) -> IO[bytes]:
        """The content, from its start."""
        self._stream.seek(0)
        return self._stream

    @cached_property
    def archive(self) -> IO[bytes]:
        """The content, for the formats that jump about in it."""
        content = self.rewound()
        if not isinstance(content, io.BufferedReader):  # a decompressor seeks by starting again
            content = io.BytesIO(content.read())
        if zipfile.is_zipfile(content):
            members = zipfile.ZipFile(content).infolist()
            self.check_expansion(sum(member.file_size for member in members))
        return content

    def lines(self) -> Iterator[tuple[int, str]]:
        """Line numbers from 1 and lines, with every kind of line ending turned into `\\n`."""
        text = self._text
        text.seek(0)
        number = 0
        read_line = partial(text.readline, _limits.LINE_CHARACTERS)
        try:
            for number, line in enumerate(iter(read_line, ""), start=1):
                if len(line) == _limits.LINE_CHARACTERS:
                    raise self.error(f"longer than the limit of {len(line):,} characters", number)
                if "\0" in line:
                    fix = f"remove it, or set {option('encoding')} if this is UTF-16"
                    raise self.error(f"holds a NUL character; {fix}", number)
                yield number, line.removeprefix("\ufeff")
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):  # it decodes some lines ahead
                number += error.object[: error.start].count(b"\n")
            fix = f"set {option('encoding')}, or mend this line if the others are"
            message = f"not {text.encoding} text; {fix}"
            raise self.error(message, number + 1) from None

    @cached_property
    def _text(self) -> io.TextIOWrapper:
        encoding = self._encoding or self._find_encoding()
        try:
            return io.TextIOWrapper(self.rewound(), encoding)
        except LookupError:
            raise self.error(f"{option('encoding', encoding)} is not a text encoding") from None

    def _find_encoding(self) -> str:
        try:
            return find_encoding(self.rewound().read(SAMPLE_BYTES))
        except ValueError as doubt:
            raise self.error(str(doubt)) from None
