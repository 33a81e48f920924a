"""Renaming, merging and dropping tags.

Tags are renamed as soon as they are found, so that every check sees one tag under one name. They
are dropped last, so that a row whose only tag is dropped still counts as tagged.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from torch_rgmp._utils.messages import argument, listing, shorten
from torch_rgmp._utils.names import NameIndex, tidy
from torch_rgmp.io._source import Source

if TYPE_CHECKING:
    from torch_rgmp.io._options import ReadOptions


def check_changes(
    renamed: Mapping[str, str], dropped: Sequence[str], labels: Sequence[str]
) -> None:
    """Refuse changes whose result would depend on their order, or that touch a model's `labels`."""
    rename = argument("rename_tags")
    for old, new in renamed.items():
        if not tidy(old) or not tidy(new):
            raise ValueError(f"{rename} needs two names, got {old!r} and {new!r}")
        if renamed.get(new, new) != new:
            raise ValueError(
                f"{rename} turns {old!r} into {new!r}, and that into {renamed[new]!r}; give each "
                "tag its final name"
            )
        for name in {old, new}.intersection(dropped):
            raise ValueError(f"the tag {name!r} is in both {rename} and {argument('drop_tags')}")
    removed = {old: "rename_tags" for old, new in renamed.items() if old != new}
    removed |= dict.fromkeys(dropped, "drop_tags")
    for name in sorted(removed.keys() & set(labels)):
        raise ValueError(
            f"{argument(removed[name])} names {name!r}, which is one of the model's labels; to "
            "change those, fit again"
        )


def changed_tags(
    tags: Sequence[str], renamed: Mapping[str, str], dropped: Sequence[str], labels: Sequence[str]
) -> dict[str, str | None]:
    """The new name of each of `tags`, or `None` if it is dropped. Those in `labels` stay.

    A name in `renamed` or `dropped` matches whatever its letter case, unless a tag is spelled so.
    """
    names: dict[str, str | None] = {tag: tag for tag in tags}
    if not renamed and not dropped:
        return names
    changes: dict[str, str | None] = {new: tidy(new) for new in renamed.values()}
    changes |= {old: tidy(new) for old, new in renamed.items()}
    changes |= dict.fromkeys(dropped)
    index = NameIndex(tags)
    for old, new in changes.items():
        for position in index.find(old):
            if tags[position] not in labels:
                names[tags[position]] = new
    return names


def new_names(source: Source, found: Sequence[str], options: "ReadOptions") -> dict[str, str]:
    """The label for each tag that was `found`. One that is to be dropped keeps its name."""
    if options.is_for_training:  # a later file may well lack a tag, but here it is a slip
        index = NameIndex(found)
        for asker in ("rename_tags", "drop_tags"):
            for name in getattr(options, asker):
                if not index.find(name):
                    problem = f"{shorten(name)}, which is not one of the tags {listing(found)}"
                    raise source.error(f"{argument(asker)} names {problem}")
    names = changed_tags(found, options.rename_tags, (), options.label_names or ())
    return {tag: name or tag for tag, name in names.items()}


def dropped_labels(found: Sequence[str], options: "ReadOptions") -> list[str]:
    """Those of the labels that `drop_tags` names."""
    names = changed_tags(found, {}, options.drop_tags, options.label_names or ())
    return [label for label, name in names.items() if name is None]


def wanted_labels(found: Sequence[str], options: "ReadOptions") -> list[str]:
    """The columns of `y` before any are dropped, given the labels that the files have."""
    if options.label_names is None:
        return list(found)
    return [*options.label_names, *dropped_labels(found, options)]
