"""The tags in the lists and objects that labelling tools and APIs write."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from torch_rgmp._utils.messages import listing, shorten
from torch_rgmp.io.cells import as_text, clean

# How a yes or no is printed. Unlike `==`, this takes any value of an object.
_FLAGS = {"0", "1", "0.0", "1.0", "False", "True", "None"}
# Where an object keeps its tags, as Label Studio's do; and where one tag's object keeps its name.
_LIST_KEYS = ("choices", "taxonomy", "labels", "tags")
_NAME_KEYS = ("name", "label", "tag", "title", "text", "value")
# Where one tag's object says whether, or how surely, the tag applies.
_VERDICT_KEYS = ("value", "score", "confidence", "probability", "selected", "checked", "present")


class Tag(NamedTuple):
    """One tag of a cell.

    Attributes:
        name: As it is written.
        question: The question that it answers, in a tool that may ask several.
        is_disputed: Whether as many annotators left it out as chose it.
    """

    name: str
    question: str = ""
    is_disputed: bool = False


def are_flags(record: Mapping[str, Any]) -> bool:
    """Whether an object gives each label a number or a truth value, as spaCy's `cats` does."""
    return all(value is None or isinstance(value, int | float) for value in record.values())


def tags_in(value: Any, *, is_item: bool = False) -> list[Tag]:
    """The tags of a list or an object, or of one item of a list."""
    value = clean(value)
    if value is None:
        return []
    if _is_annotation(value):
        return _by_majority([value])
    if isinstance(value, dict):
        return _tags_of_object(value, is_item)
    if not isinstance(value, list):
        return [Tag(as_text(value))]
    if not is_item:
        if all(map(_is_annotation, value)):
            return _by_majority(value)
        return [tag for item in value for tag in tags_in(item, is_item=True)]
    if not all(isinstance(step, str) for step in value):
        raise ValueError(f"{shorten(value)} is not a tag; give each row a plain list of tags")
    return [Tag(" > ".join(value))]  # a path in a taxonomy


def _is_annotation(value: Any) -> bool:
    """Whether this is one annotator's work on a task of Label Studio's."""
    return isinstance(value, dict) and isinstance(value.get("result"), list)


def _by_majority(annotations: list[dict[str, Any]]) -> list[Tag]:
    """The choices of at least half the annotations that count."""
    finished = [each for each in annotations if not each.get("was_cancelled")]
    counted = [each for each in finished if each.get("ground_truth")] or finished
    votes = Counter(tag for annotation in counted for tag in _choices(annotation))
    chosen = (tag for tag, count in votes.items() if 2 * count >= len(counted))
    return [tag._replace(is_disputed=2 * votes[tag] == len(counted)) for tag in chosen]


def _choices(annotation: dict[str, Any]) -> list[Tag]:
    choices = []
    for result in annotation["result"]:
        if isinstance(result, dict) and isinstance(result.get("value"), dict):
            question = str(result.get("from_name") or "")
            for key in _LIST_KEYS:
                choices += [Tag(tag.name, question) for tag in tags_in(result["value"].get(key))]
    return list(dict.fromkeys(choices))


def _tags_of_object(record: dict[Any, Any], is_item: bool) -> list[Tag]:
    for key in _LIST_KEYS:
        if isinstance(record.get(key), list):
            return tags_in(record[key])
    if not is_item and set(map(repr, record.values())) <= _FLAGS:
        return [Tag(str(name)) for name, value in record.items() if value]
    for key in _NAME_KEYS:
        name = record.get(key)
        if isinstance(name, str):
            return tags_in(name) if _applies(name, record) else []
    if is_item and len(record) == 1:  # {"id": 7}
        (value,) = record.values()
        if not isinstance(value, bool):
            return tags_in(value, is_item=True)
    raise ValueError(
        f"an object with the keys {listing(list(record))} names no tags; list them under "
        "'choices', give each a 'name', or give each tag 0 or 1"
    )


def _applies(name: str, record: Mapping[str, Any]) -> bool:
    """Whether a tag's object affirms it, since some tools list the absent tags too."""
    for key in _VERDICT_KEYS:
        verdict = clean(record.get(key))
        # As a menu's values, 0 and "no" may as well stand for the tag. spaCy writes 0.0 or false.
        if verdict == 0 and not (key == "value" and type(verdict) is int):
            return False
        word = str(verdict).lower()
        is_no = word in ("no", "false") and word != name.lower()
        if is_no or (isinstance(verdict, int | float) and verdict < 0.5):
            raise ValueError(
                f"the tag {shorten(name)} has the {key} {verdict!r}, so it may or may not apply; "
                f"list only the tags that do, without a {key!r}, or make that true or false"
            )
    return True
