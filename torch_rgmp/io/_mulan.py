"""Mulan's XML list of label names."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from torch_rgmp.io._names import NameIndex, select_labels
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import listing


def _is_label_file(labels: Sequence[str]) -> bool:
    """Whether `labels=` is the path of an XML file."""
    return len(labels) == 1 and bool(re.search(r"\.xml(\.(gz|bz2|xz))?$", labels[0], re.I))


def label_columns(
    source: Source, names: Sequence[str], labels: Sequence[str], *, strict: bool = True
) -> list[int]:
    """Positions, in file order, of the columns given by an XML file, by names or by patterns.

    Unless `strict`, a label that matches no column is passed over.
    """
    if not _is_label_file(labels):
        return select_labels(source, names, labels, strict)
    exact = NameIndex(names)
    loose = NameIndex([_unescaped(name) for name in names])
    found = {
        name: exact.find(name) or loose.find(_unescaped(name))
        for name in _read_names(Source(Path(labels[0])))
    }
    unmatched = [name for name, positions in found.items() if len(positions) != 1]
    if strict and unmatched:
        raise source.error(f"no single column matches {listing(unmatched)} of {labels[0]}")
    return sorted({positions[0] for positions in found.values() if positions})


def _read_names(source: Source) -> list[str]:
    content = b"".join(source.chunks()).lstrip()
    if b"<!ENTITY" in content.replace(b"\0", b""):
        raise source.error("declares XML entities, which a list of labels does not need")
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise source.error(f"not valid XML: {error}") from error
    names = [label.get("name", "") for label in root.iterfind(".//{*}label")]
    if not names or not all(names):
        raise source.error('expected a <label name="..."> element for each label')
    return names


def _unescaped(name: str) -> str:
    """Files disagree on whether a name keeps its backslashes, quotes and `\\u00e9` escapes."""
    name = re.sub(r"\\u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), name)
    return name.replace("\\", "").strip("'\"")
