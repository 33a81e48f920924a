"""The encoding of a text file: chardet's answer, where chardet's own scores bear it out."""

from torch_rgmp._utils.messages import option, shorten

SAMPLE_BYTES = 200_001  # one more than chardet reads, so that it knows that the file goes on

# The first two would take plain ASCII for their escapes. The last lacks Windows' quotes and euro.
_UNUSED_ENCODINGS = ("utf-7", "hz", "iso8859-1")
_CLOSE = 0.9  # a Windows code page with this share of the best score cannot be ruled out
# One or two signs, however often they occur, do not tell against Windows-1252: its `£` is a Polish
# letter in Windows-1250, and its `µg` a Korean syllable.
_LEAST_TELLING_BYTES = 3
_CHANCE_OF_UTF8 = 0.01  # a few words in another encoding are valid UTF-8 less often than this


def find_encoding(sample: bytes) -> str:
    """The encoding of a file that starts with `sample`.

    Raises:
        ValueError: Two code pages fit about as well, and give different texts.
    """
    import chardet

    best, *others = chardet.detect_all(
        sample, ignore_threshold=True, exclude_encodings=_UNUSED_ENCODINGS, compat_names=False
    )
    encoding = best["encoding"]
    if encoding is None or encoding == "ascii":
        return "utf-8"
    if encoding.startswith("utf"):
        return encoding
    if _has_utf8_lines(sample):
        return "utf-8"  # it mixes two encodings, and reading it will name a line that does not fit

    close = _CLOSE * best["confidence"]
    rivals = [str(other["encoding"]) for other in others if other["confidence"] > close]
    rivals = [rival for rival in rivals if rival.startswith("cp125")]
    if 0 < len(set(sample).difference(range(128))) < _LEAST_TELLING_BYTES:
        rivals.insert(0, "cp1252")
    for rival in rivals:
        _check_read_alike(sample, encoding, rival)
    return encoding


def _has_utf8_lines(sample: bytes) -> bool:
    lines = [line for line in sample.splitlines() if not line.isascii()]
    valid = [line for line in lines if line.decode("utf-8", "ignore").encode() == line]
    return len(valid) > _CHANCE_OF_UTF8 * len(lines)


def _check_read_alike(sample: bytes, encoding: str, rival: str) -> None:
    for word in sample.replace(b",", b" ").replace(b";", b" ").split():
        first = word.decode(encoding, "replace")
        second = word.decode(rival, "replace")
        if first != second:
            raise ValueError(
                f"its words do not show its encoding: it holds {shorten(first)} under "
                f"{option('encoding', encoding)}, and {shorten(second)} under "
                f"{option('encoding', rival)}; set the right one, or save it as UTF-8"
            )
