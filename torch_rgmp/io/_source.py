"""From a path to bytes or lines: decompression, its limit, and the text encoding."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any

from torch_rgmp.io import _limits
from torch_rgmp.io._types import ReadError

_OPENERS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


class Source:
    """A file that can be read several times, with errors that name it."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path = path
        self._given_encoding = encoding
        self._warned: set[str] = set()
        if not path.is_file():
            raise self.error("not a regular file" if path.exists() else "no such file")

    def error(self, message: str, line: int | None = None, unit: str = "line") -> ReadError:
        """An error about this file, or about one of its lines."""
        place = "" if line is None else f", {unit} {line}"
        return ReadError(f"{self.path}{place}: {' '.join(message.splitlines())}")

    def warn(self, message: str, line: int | None = None, unit: str = "line") -> None:
        """Report something skipped or assumed, once however often the file is read."""
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(str(self.error(message, line, unit)), stacklevel=2)

    @contextmanager
    def parsing(self, what: str) -> Iterator[None]:
        """Report a library's failure, whose type depends on the damage, as a `ReadError`."""
        try:
            yield
        except (ReadError, ImportError, Warning):
            raise
        except Exception as error:
            raise self.error(f"cannot be read as {what}: {error}") from error

    def chunks(self) -> Iterator[bytes]:
        """The decompressed content, a piece at a time."""
        with self._open() as (stream, raw):
            expanded = 0
            while chunk := stream.read(2**20):
                expanded += len(chunk)
                self.check_expansion(expanded, raw.tell())
                yield chunk

    def head(self) -> bytes:
        """The first bytes of the decompressed content."""
        with self._open() as (stream, _):
            return stream.read(4096)

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """The decompressed content, for formats that need random access."""
        with self._open() as (stream, raw):
            content = raw if stream is raw else io.BytesIO(b"".join(self.chunks()))
            if zipfile.is_zipfile(content):
                with zipfile.ZipFile(content) as archive:
                    expanded = sum(member.file_size for member in archive.infolist())
                self.check_expansion(expanded)
            content.seek(0)
            yield content

    def lines(self) -> Iterator[tuple[int, str]]:
        """Line numbers from 1 and lines, with every kind of line ending turned into `\\n`."""
        encoding = self.encoding
        with self._open() as (stream, _), io.TextIOWrapper(stream, encoding) as text:
            read_line = partial(text.readline, _limits.LINE_CHARACTERS)
            for number, line in enumerate(iter(read_line, ""), start=1):
                if len(line) == _limits.LINE_CHARACTERS:
                    raise self.error(f"longer than the limit of {len(line):,} characters", number)
                if "\0" in line:
                    raise self.error(
                        "holds a NUL character; remove it, or set encoding= if this is UTF-16",
                        number,
                    )
                yield number, line.removeprefix("\ufeff")

    @cached_property
    def encoding(self) -> str:
        """The given encoding, else the byte-order mark's, else UTF-8, else Windows-1252."""
        head = self.head()
        marked = (name for mark, name in _MARKS.items() if head.startswith(mark))
        declared = self._given_encoding or next(marked, None)
        line = self._undecodable_line(declared or "utf-8")
        if line is None:
            return declared or "utf-8"
        if declared or b"\0" in head or self._undecodable_line("cp1252"):
            raise self.error(f"not {declared or 'utf-8'} text; set encoding=", line)
        message = "not UTF-8, so the file is read as Windows-1252; set encoding= if it is not"
        self.warn(message, line)
        return "cp1252"

    def _undecodable_line(self, encoding: str) -> int | None:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding)
        except LookupError:
            raise self.error(f"encoding={encoding!r} is not a known text encoding") from None
        decoder = codecs.getincrementaldecoder(encoding)()
        line = 1
        try:
            for chunk in self.chunks():
                line += decoder.decode(chunk).count("\n")
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            return line + error.object[: error.start].count(b"\n")
        except UnicodeError:
            return line
        return None

    def check_expansion(self, expanded: int, compressed: int | None = None) -> None:
        """Refuse a decompression bomb. `compressed` is by default the size of the file."""
        compressed = compressed or self.path.stat().st_size
        if expanded > max(_limits.EXPANDED_BYTES, _limits.EXPANSION_RATIO * compressed):
            raise self.error(
                f"expands more than {_limits.EXPANSION_RATIO}-fold, the limit for a compressed "
                "file; if it is genuine, save it uncompressed"
            )

    @contextmanager
    def _open(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        try:
            with self.path.open("rb") as raw:
                magic = raw.peek(16)
                opener = next((f for mark, f in _OPENERS.items() if re.match(mark, magic)), None)
                with opener(raw) if opener else raw as stream:
                    yield stream, raw
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise self.error(f"cannot be read: {error}") from error
