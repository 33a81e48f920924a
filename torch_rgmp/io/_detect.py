"""Telling a file's format from its extension and content."""

import zipfile

from torch_rgmp.io._libsvm import looks_like_libsvm
from torch_rgmp.io._source import Source

_EXTENSIONS = {
    ".csv": "csv",
    ".tsv": "csv",
    ".tab": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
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


def detect_format(source: Source) -> str:
    """A binary format's signature decides, then the extension, then the first line."""
    head = source.head()
    if not head:
        raise source.error("the file is empty")
    for signature, problem in _UNSUPPORTED.items():
        if head.startswith(signature):
            raise source.error(problem)
    if head.startswith(b"PAR1\x15"):
        return "parquet"
    if head.startswith(b"PK\x03\x04"):
        return _archive_format(source)
    suffixes = [s for s in map(str.lower, source.path.suffixes) if s not in (".gz", ".bz2", ".xz")]
    if suffixes and suffixes[-1] in _EXTENSIONS:
        return _EXTENSIONS[suffixes[-1]]
    lines = (line.strip() for _, line in source.lines())
    first = next((line for line in lines if line and line[0] not in "%#"), "")
    if first.lower().startswith(("@relation", "@attribute")):
        return "arff"
    if first.startswith("{"):
        return "jsonl"
    return "libsvm" if looks_like_libsvm(first) else "csv"


def _archive_format(source: Source) -> str:
    with source.seekable() as content, zipfile.ZipFile(content) as archive:
        members = archive.namelist()
    if "xl/workbook.xml" in members:
        return "xlsx"
    if any(member.endswith(".npy") for member in members):
        return "npz"
    raise source.error("a zip archive that is neither xlsx nor npz; unpack it, or save it as CSV")
