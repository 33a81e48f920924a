"""The numbers that stand for words and levels in a model, so that it holds no text of its rows."""

from sklearn.utils import murmurhash3_32


def hashed(text: str) -> int:
    """64 bits. With 32, two of 30,000 terms would share a hash in one model of ten.

    Stored models hold these numbers, so they must never change.
    """
    data = text.encode("utf-8", "surrogatepass")
    high = murmurhash3_32(data, seed=0, positive=True)
    low = murmurhash3_32(data, seed=1, positive=True)
    return high << 32 | low
