"""The encoding of a text file: chardet's answer, or an error where that would be a guess."""

from torch_rgmp._utils.messages import option

SAMPLE_BYTES = 200_001  # one more than chardet reads, so that it knows that the file goes on

# The first two would take plain ASCII for their escapes. The last lacks Windows' quotes and euro.
_UNUSED_ENCODINGS = ("utf-7", "hz", "iso8859-1")
_LEAST_CONFIDENCE = 0.1  # below it, chardet took the `°C` among numbers for a Chinese character
_CHANCE_OF_UTF8 = 0.01  # a line in a code page is valid UTF-8 less often than this


def find_encoding(sample: bytes) -> str:
    """The encoding of a file that starts with `sample`.

    Raises:
        ValueError: The file has too few words to tell by, or has two encodings.
    """
    import chardet

    found = chardet.detect(
        sample,
        encoding_era=~(chardet.EncodingEra.LEGACY_REGIONAL | chardet.EncodingEra.MAINFRAME),
        exclude_encodings=_UNUSED_ENCODINGS,
        compat_names=False,
    )
    encoding = found["encoding"]
    if encoding is None or encoding == "ascii":
        return "utf-8"  # reading it will name any line that is not text
    if encoding.startswith("utf"):
        return encoding

    _check_unmixed(sample)
    if sample.decode(encoding, "replace") == sample.decode("cp1252", "replace"):
        return "cp1252"  # by far the commonest, so it needs no more proof than coming first
    if found["confidence"] < _LEAST_CONFIDENCE:
        raise ValueError(
            "it has too few words to show its encoding; save it as UTF-8, or set "
            f"{option('encoding')}, such as 'cp1252' for Western Europe or 'cp1251' for Cyrillic"
        )
    return encoding


def _check_unmixed(sample: bytes) -> None:
    """Refuse a file that was joined from UTF-8 and a code page, since no encoding reads it."""
    utf8_lines = []
    other_lines = []
    for number, line in enumerate(sample.splitlines(), start=1):
        if line.decode("utf-8", "ignore").encode() != line:
            other_lines.append(number)
        elif not line.isascii():
            utf8_lines.append(number)
    if other_lines and len(utf8_lines) > _CHANCE_OF_UTF8 * len(other_lines):
        raise ValueError(
            f"line {utf8_lines[0]} is UTF-8 and line {other_lines[0]} is not; save all of it in "
            f"one encoding, or set {option('encoding')} if it has one"
        )
