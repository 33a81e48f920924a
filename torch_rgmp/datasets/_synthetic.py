"""Generated data of Bookmarks' shape."""

import numpy as np
from scipy import sparse

from torch_rgmp.datasets._benchmark import Benchmark, as_split, split_like_bookmarks

_FEATURES = 2150
_LABELS = 208
_TOPICS = 26
_WORDS_PER_LABEL = 24
_BLOCK_ROWS = 2048


def make_bookmarks_like(n_rows: int = 87_856, seed: int = 0) -> Benchmark:
    """Generate data of Bookmarks' shape. Scores on it say nothing about the real set.

    Each row has a topic and takes about two of 208 labels, most of them from that topic, so
    labels are correlated. Its 2,150 binary features, about 5% of them set, are common words
    plus a few of the words that go with its topic and its labels.

    Args:
        n_rows: Rows in all, split in Bookmarks' proportions.
        seed: The same seed and size give the same data.

    Examples:
        >>> make_bookmarks_like(100).train
        Split(rows=54, features=2150, labels=208)
    """
    if n_rows < 10:
        raise ValueError(f"n_rows must be at least 10 to fill three splits, got {n_rows}")
    rng = np.random.default_rng(seed)
    topic_of = rng.permutation(_LABELS) % _TOPICS
    popularity = 1 / (np.arange(_LABELS) + 12.0)
    label_odds = popularity * np.where(topic_of == np.arange(_TOPICS)[:, None], 1.0, 0.005)
    topic_odds = label_odds.sum(axis=1) / label_odds.sum()

    common = rng.permutation(1 / (np.arange(_FEATURES) + 25.0))
    common *= 0.043 * _FEATURES / common.sum()
    label_words = _word_rates(rng, _LABELS, 0.2)
    topic_words = _word_rates(rng, _TOPICS, 0.15)

    features = []
    labels = []
    for start in range(0, n_rows, _BLOCK_ROWS):
        size = min(_BLOCK_ROWS, n_rows - start)
        topics = rng.choice(_TOPICS, size, p=topic_odds)
        # Ranking by Gumbel-perturbed log odds draws labels without replacement.
        scores = np.log(label_odds[topics]) + rng.gumbel(size=(size, _LABELS))
        ranks = (-scores).argsort(axis=1).argsort(axis=1)
        y = (ranks < rng.geometric(0.49, (size, 1))).astype(np.float32)
        rates = common + sparse.csr_matrix(y) @ label_words + topic_words[topics]
        features.append(sparse.csr_matrix(rng.random(rates.shape) < rates, dtype=np.float32))
        labels.append(y)
    return split_like_bookmarks(
        "bookmarks-like",
        as_split(sparse.vstack(features, "csr"), np.concatenate(labels)),
        [f"word_{i}" for i in range(_FEATURES)],
        [f"topic{topic}_tag{i}" for i, topic in enumerate(topic_of)],
    )


def _word_rates(rng: np.random.Generator, rows: int, rate: float) -> np.ndarray:
    """`[rows, _FEATURES]`, in which each row has `rate` at a few words of its own."""
    rates = np.zeros((rows, _FEATURES))
    rates[:, :_WORDS_PER_LABEL] = rate
    return rng.permuted(rates, axis=1)
