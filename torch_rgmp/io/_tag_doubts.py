"""Columns of tags that could be read in another way, and so are refused until a separator is given.

In each function `asker` is the name of the option that gives it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import pairwise

from torch_rgmp._utils.messages import listing, option, shorten
from torch_rgmp._utils.names import fold

# C# and C++ are whole tags, unless another letter follows.
_WHOLE_AT = {"#": r"(?<=\b[CFJQcfjq])#(?!\w)", "+": r"(?<=\b[Cc])\+(?=\+)|(?<=\b[Cc]\+)\+"}
# These may join tags, but as well be part of one. Some have a form that is seldom within one.
_MARKS = "#/+&@:\\~^\u00b7\u2022"
_JOINING_FORMS = {"#": r"\w#\w", "/": r"\w / \w", "<>": "><", " ": r"#\w+ #\w|' '"}

_FLAG = r"(-1|-100|[01])(\.0*)?|true|false|nan|none|null"  # -1 and -100 mark a missing label
_SCORE = r"[01]|0?[.,][0-9]+|1[.,]0+|[0-9.,]+ ?%"
_NUMBER = r"[-+]?[0-9]*\.?[0-9]+\.?(e[-+]?[0-9]+)?"
_NAME_AND_VALUE = rf".*\S\s*([:=]|\s\()\s*({_FLAG}|{_SCORE}|yes|no)\)?"
_CURATED = 1000  # labels, for each odd name


def are_meant(num_odd: int, num_labels: int) -> bool:
    """Whether a vocabulary is so large and so clean that its few odd names are no slips.

    A library's 25,000 subjects have a handful, such as `Windows` beside `windows`.
    """
    return max(num_odd, 1) * _CURATED <= num_labels


@cache
def splitter(marks: str) -> re.Pattern[str]:
    """What matches one of these characters between tags, or a line break."""
    whole = "".join(f"(?!{_WHOLE_AT[mark]})" for mark in marks if mark in _WHOLE_AT)
    return re.compile(f"{whole}[{re.escape(marks)}\r\n]")


def trading_places(texts: Collection[str], mark: str) -> str | None:
    """A text with a part after `mark` that elsewhere comes first or alone, as a path's does not."""
    parts = {text: _parts(text, mark) for text in texts}
    leading = {row[0] for row in parts.values() if row[0] and not row[0].isdecimal()}
    return next((text for text, row in parts.items() if leading.intersection(row[1:])), None)


def check_are_tags(
    tags: Sequence[str], rows: Collection[Sequence[str]], texts: Collection[str], asker: str
) -> None:
    """Refuse vectors, scores, and names that each come with a value.

    Args:
        tags: The distinct tags that are not known labels.
        rows: The tags of each cell, with any repeats.
        texts: The cells that are text.
        asker: See above.
    """
    if not tags:
        return
    fix = f"give each label a column of 0 and 1, or set {option(asker)} if these are tags"
    if _are_vectors(tags, rows):
        raise ValueError(f"{listing(tags)} look like vectors of 0 and 1; {fix}")
    filled = [text for text in texts if text]
    if _are_scores(tags, filled):
        raise ValueError(f"{listing(filled or tags)} look like scores; {fix}")
    if _all_match(_NAME_AND_VALUE, tags):
        raise ValueError(f"{listing(tags)} look like names that each have a value; {fix}")


def _are_vectors(tags: Sequence[str], rows: Collection[Sequence[str]]) -> bool:
    """Such as `[0, 2, 0]`, `0101` or `0 1 0`."""
    have_one_length = len({len(row) for row in rows if row}) == 1
    repeat_a_tag = any(len(set(row)) < len(row) for row in rows)
    if _all_match(_NUMBER, tags) and have_one_length and repeat_a_tag:
        return True
    if _all_match("[01]{3,}", tags) and len(set(map(len, tags))) == 1:
        return True
    words = {word for tag in tags for word in tag.split()}
    return len(words) > 1 and _all_match(_FLAG, words)


def _are_scores(tags: Sequence[str], texts: Collection[str]) -> bool:
    """Such as `0.85`; or `0,85` and `85%`, which show only in the whole text of a cell."""
    if _all_match(_NUMBER, tags) and any(re.search(r"\.0*[1-9]", tag) for tag in tags):
        return True
    return _all_match(_SCORE, texts) and any(re.search("[,%]", text) for text in texts)


def check_split(
    parts: Mapping[str, Sequence[str]],
    marks: str,
    listed: Collection[str],
    known: Sequence[str] | None,
    asker: str,
) -> None:
    """Refuse texts that may hold more tags than were found, or fewer.

    Args:
        parts: The tags that were found in each text.
        marks: The separator that was found, or `""`.
        listed: The tags of the cells that are lists.
        known: The labels, if they are fixed.
        asker: See above.
    """
    tags = sorted({tag for row in parts.values() for tag in row})
    if marks:  # in a column that has a separator, spaces are within tags
        joined = _joined_labels(tags, known, "/+")
        if are_meant(len(joined), len(tags)):  # such as HIV/AIDS
            joined = []
    elif known is not None:
        joined = _joined_labels(tags, known, f"{_MARKS} ")
    else:
        found = _joined_tag(tags, listed)
        joined = [found] if found else []
    if joined:
        tag, mark = joined[0]
        raise ValueError(
            f"{shorten(tag)} may be one tag or several; set {option(asker, marks + mark)} to "
            f"split it, or {option(asker, marks)} to keep it whole"
        )
    if marks != "," or known is not None:
        return
    if listed:  # Label Studio writes several choices as a list, and one bare
        text = next((text for text, row in parts.items() if len(row) > 1), None)
    else:
        text = _cut_phrase(parts.values())
    if text is not None:
        raise ValueError(
            f"{shorten(text)} may be one tag or several; set {option(asker, ',')} to split it, "
            f"or {option(asker, ';')} if only that separates tags"
        )


def _all_match(pattern: str, texts: Collection[str]) -> bool:
    return all(re.fullmatch(pattern, text, re.I) for text in texts)


def _parts(text: str, mark: str) -> list[str]:
    return [part.strip() for part in splitter(mark).split(text)]


def _joined_labels(
    tags: Sequence[str], known: Sequence[str] | None, marks: str
) -> list[tuple[str, str]]:
    """Each tag that is not known but consists of labels, with the one of `marks` between them."""
    joined = []
    labels = set(map(fold, tags if known is None else known))
    for tag in tags:
        if known is not None and fold(tag) in labels:
            continue
        for mark in marks:
            parts = _parts(fold(tag), mark) if mark in tag else []
            if len(parts) > 1 and labels.issuperset(parts):
                joined.append((tag, mark))
    return joined


def _joined_tag(tags: Sequence[str], listed: Collection[str]) -> tuple[str, str] | None:
    """A tag that may well be several, and the character between them."""
    slashed = [tag for tag in tags if re.search(r"\w/\w", tag)]
    if 2 * len(slashed) > len(tags):
        return slashed[0], "/"
    for mark, form in _JOINING_FORMS.items():
        for tag in tags:
            if re.search(form, tag):
                return tag, mark
    for mark in _MARKS:
        traded = trading_places([*tags, *listed], mark)
        if traded in tags:
            return str(traded), mark
    return _joined_words(tags, {*tags, *listed})


def _joined_words(tags: Sequence[str], whole: set[str]) -> tuple[str, str] | None:
    """A tag whose words are all tags; or one of many whose words are tags, or recur in others."""
    uses = Counter(word for tag in tags for word in set(tag.split()))
    spaced = {tag: tag.split() for tag in tags if " " in tag}
    doubtful = []
    for tag, words in spaced.items():
        if whole.issuperset(words):
            return tag, " "
        if whole.intersection(words) or all(uses[word] > 1 for word in words):
            doubtful.append(tag)
    if doubtful and 3 * len(doubtful) >= len(spaced):
        return doubtful[0], " "
    return None


def _cut_phrase(rows: Collection[Sequence[str]]) -> str | None:
    """`Late, lost or damaged`: two parts that never occur apart, and read as one phrase."""
    before = defaultdict(set)
    after = defaultdict(set)
    for row in rows:
        for first, second in pairwise(["", *row, ""]):
            after[first].add(second)
            before[second].add(first)
    if not all(tag[0].isupper() for tag in after[""] if tag):
        return None
    for first, following in after.items():
        second = min(following)
        if following == {second} and before[second] == {first} and second[:1].islower():
            return f"{first}, {second}"
    return None
