"""Telling a file's format from its extension and content."""

import re
import zipfile
from itertools import islice

from torch_rgmp.io._fasttext import has_a_tag, starts_with_a_tag
from torch_rgmp.io._header import SAMPLE_ROWS, names_a_column
from torch_rgmp.io._libsvm import looks_like_libsvm
from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._source import Source

_EXTENSIONS = {
    ".csv": "csv",
    ".tsv": "csv",
    ".tab": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".arff": "arff",
    ".svm": "libsvm",
    ".libsvm": "libsvm",
    ".svmlight": "libsvm",
    ".xlsx": "xlsx",
    ".parquet": "parquet",
    ".npz": "npz",
}
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file; save it as xlsx or CSV",
    b"\x93NUMPY": "a single NumPy array; save it as np.savez(path, X=, y=)",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; decompress it, or use gzip, bzip2 or xz",
}


def detect_format(source: Source, options: ReadOptions) -> str:
    """A binary format's signature decides, then the extension, then the first line."""
    head = source.rewound().read(16)
    if not head:
        raise source.error("the file is empty")
    for signature, problem in _UNSUPPORTED.items():
        if head.startswith(signature):
            raise source.error(problem)
    if head.startswith(b"PAR1\x15"):
        return "parquet"
    if head.startswith(b"PK\x03\x04"):
        return _archive_format(source)
    declared = _declared_format(source)
    if declared not in (None, "csv"):
        return declared
    return _text_format(source, options, declared)


def _declared_format(source: Source) -> str | None:
    suffixes = [suffix.lower() for suffix in source.path.suffixes]
    suffixes = [suffix for suffix in suffixes if suffix not in (".gz", ".bz2", ".xz")]
    return _EXTENSIONS.get(suffixes[-1]) if suffixes else None


def _text_format(source: Source, options: ReadOptions, declared: str | None) -> str:
    lines = (line.strip() for _, line in source.lines() if line.strip())
    first = next((line for line in lines if line[0] not in "%#"), "")  # that is not a comment
    if starts_with_a_tag(first):
        return "fasttext"
    if declared:
        return declared
    if first.lower().startswith(("@relation", "@attribute")):
        return "arff"
    if re.match(r"\{|\[\s*([][{]|$)", first):
        return "json"
    if looks_like_libsvm(first):
        return "libsvm"
    if names_a_column(re.split("[,;\t|]", first.replace('"', "")), options):
        return "csv"
    if any(map(has_a_tag, [first, *islice(lines, SAMPLE_ROWS)])):
        return "fasttext"
    return options.fallback_format


def _archive_format(source: Source) -> str:
    with source.parsing("a zip archive"):
        members = zipfile.ZipFile(source.archive).namelist()
    if "xl/workbook.xml" in members:
        return "xlsx"
    if any(member.endswith(".npy") for member in members):
        return "npz"
    raise source.error("a zip archive that is neither xlsx nor npz; unpack it, or save it as CSV")
