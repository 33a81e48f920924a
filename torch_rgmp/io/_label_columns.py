"""Which columns an option means: by names, wildcards and ranges, or by Mulan's XML list."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from torch_rgmp._utils.messages import listing, option, shorten
from torch_rgmp._utils.names import NameIndex, are_numbered
from torch_rgmp.io._source import Source


def is_label_file(labels: Sequence[str]) -> bool:
    """Whether `labels=` is the path of an XML file."""
    return len(labels) == 1 and bool(re.search(r"\.xml(\.(gz|bz2|xz))?$", labels[0], re.I))


def label_columns(
    source: Source, names: Sequence[str], labels: Sequence[str], *, strict: bool = True
) -> list[int]:
    """Positions in file order. Unless `strict`, a label that matches no column is passed over."""
    if is_label_file(labels):
        return _listed_columns(source, names, labels[0], strict)
    return sorted(chosen_columns(source, names, labels, "labels", strict=strict))


def chosen_columns(
    source: Source,
    names: Sequence[str],
    patterns: Sequence[str],
    asker: str,
    *,
    strict: bool = True,
) -> list[int]:
    """Positions in the order asked for. The name of a nested object stands for its columns."""
    index = NameIndex(names)
    chosen: list[int] = []
    for pattern in patterns:
        asked = f"{option(asker)} asks for {shorten(pattern)}"
        count = len(index.find(pattern))
        if count > 1:
            raise source.error(f"{asked}, but {count} columns match it")
        found = index.match(pattern) or index.match(f"{pattern}.*")
        if strict and not found:
            message = f"{asked}, which matches no column of {listing(names)}"
            if re.fullmatch(r"[0-9]+(:[0-9]+)?", pattern) and not are_numbered(names):
                fix = f"{option('header_row', 0)} numbers its columns from 1"
                message += f"; if it has no header, {fix}"
            raise source.error(message)
        chosen += found
    return list(dict.fromkeys(chosen))


def label_order(source: Source, found: Sequence[str], names: Sequence[str]) -> list[int]:
    """Where each of the expected `names` is among the labels that were `found`."""
    index = NameIndex(found)
    absent = [name for name in names if len(index.find(name)) != 1]
    if absent:
        raise source.error(f"has no labels named {listing(absent)}; check {option('labels')}")
    order = [index.find(name)[0] for name in names]
    unused = sorted(set(range(len(found))).difference(order))
    if unused:
        source.warn(f"left out labels that are not known: {listing([found[j] for j in unused])}")
    return order


def _listed_columns(source: Source, names: Sequence[str], path: str, strict: bool) -> list[int]:
    exact = NameIndex(names)
    loose = NameIndex([_unescaped(name) for name in names])
    found = {name: exact.find(name) or loose.find(_unescaped(name)) for name in _read_names(path)}
    unmatched = [name for name, positions in found.items() if len(positions) != 1]
    if strict and unmatched:
        raise source.error(f"no single column matches {listing(unmatched)} of {path}")
    return sorted({positions[0] for positions in found.values() if positions})


def _read_names(path: str) -> list[str]:
    with Source(path) as source, source.parsing("a list of labels: not valid XML"):
        content = source.rewound().read().lstrip()
        if b"<!ENTITY" in content.replace(b"\0", b""):
            raise source.error("declares XML entities, which a list of labels does not need")
        labels = ElementTree.fromstring(content).iterfind(".//{*}label")
    names = [label.get("name", "") for label in labels]
    if not names or not all(names):
        raise source.error('expected a <label name="..."> element for each label')
    return names


def _unescaped(name: str) -> str:
    """Files disagree on whether a name keeps its backslashes, quotes and `\\u00e9` escapes."""
    name = re.sub(r"\\u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), name)
    return name.replace("\\", "").strip("'\"")
