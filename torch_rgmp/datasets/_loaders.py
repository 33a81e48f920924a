"""The named benchmarks."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import pandas as pd

from torch_rgmp._utils.optional import require
from torch_rgmp.datasets._benchmark import (
    Benchmark,
    Split,
    as_split,
    hold_out,
    split_like_bookmarks,
    take,
)
from torch_rgmp.datasets._fetch import fetch, local_file
from torch_rgmp.datasets._smiles import element_counts
from torch_rgmp.io import read


def load_dataset(name: str) -> Benchmark:
    """Load a benchmark by name.

    Each file is looked for under the folder that `TORCH_RGMP_DATA` names, then in the cache
    (`TORCH_RGMP_CACHE`, or the user's cache folder), and is otherwise downloaded and verified.

    Args:
        name: `bibtex`, `bookmarks`, `delicious`, `emotions`, `enron`, `flags`, `reuters`,
            `scene`, `sider` or `yeast`.

    Raises:
        ValueError: The name is not one of these.
        OSError: A file is not on disk and cannot be downloaded. The message gives its address
            and the folder to put it in.
    """
    if name.lower() not in _LOADERS:
        raise ValueError(f"unknown data set {name!r}; choose from {', '.join(_LOADERS)}")
    return _LOADERS[name.lower()]()


def load_bookmarks() -> Benchmark:
    """Tags of web pages: 2,150 sparse features, 208 labels; 48,000, 12,000 and 27,856 rows.

    From Katakis, Tsoumakas and Vlahavas (2008). The download is about 73 MB.
    """
    data = read(fetch("bookmarks/bookmarks.arff"), fetch("bookmarks/bookmarks.xml"))
    rows = as_split(data.X, data.y)
    return split_like_bookmarks("bookmarks", rows, data.feature_names, data.label_names)


def load_bibtex() -> Benchmark:
    """Tags of publications: 1,836 sparse features, 159 labels; 4,377, 487 and 2,515 rows.

    From Katakis, Tsoumakas and Vlahavas (2008). The papers leave the last 16 rows of the
    training file unused; `full_train` has them.
    """
    return _load_mulan("bibtex", _split_bibtex)


def load_delicious() -> Benchmark:
    """Tags of web pages: 500 sparse features, 983 labels; 11,628, 1,292 and 3,185 rows.

    From Tsoumakas, Katakis and Vlahavas (2008).
    """
    return _load_mulan("delicious", _hold_out_tenth)


def load_yeast(*, source: Literal["mulan", "river"] = "mulan") -> Benchmark:
    """Functions of genes: 103 features, 14 labels; 1,200, 300 and 917 rows.

    From Elisseeff and Weston (2001).

    Args:
        source: `"river"` takes the same rows from the `river` package, with no download.

    Examples:
        >>> load_yeast(source="river")
        Benchmark('yeast', train=1200, val=300, test=917, features=103, labels=14)
    """
    if source == "mulan":
        return _load_mulan("yeast", _hold_out_fifth)
    if source != "river":
        raise ValueError(f"source must be 'mulan' or 'river', got {source!r}")
    frame = pd.read_csv(require("river.datasets", "Yeast without a download").Yeast().path)
    X = frame.filter(like="Att")
    y = frame.filter(like="Class")
    rows = as_split(np.ascontiguousarray(X, dtype=np.float32), np.ascontiguousarray(y))
    test = take(rows, slice(917))
    full = take(rows, slice(917, None))
    train, val = _hold_out_fifth(full)
    return Benchmark("yeast", train, val, test, full, list(X.columns), list(y.columns))


def load_scene() -> Benchmark:
    """Scenery in photographs: 294 features, 6 labels; 970, 241 and 1,196 rows.

    From Boutell, Luo, Shen and Brown (2004).
    """
    return _load_mulan("scene", lambda rows: hold_out(rows, len(rows) * 241 // 1211))


def load_emotions() -> Benchmark:
    """Moods of music: 72 features, 6 labels; 352, 39 and 202 rows. From Trohidis et al. (2008)."""
    return _load_mulan("emotions", _hold_out_tenth)


def load_enron() -> Benchmark:
    """Topics of e-mails: 1,001 sparse features, 53 labels; 1,011, 112 and 579 rows.

    From Klimt and Yang (2004).
    """
    return _load_mulan("enron", _hold_out_tenth)


def load_flags() -> Benchmark:
    """Colours of flags: a DataFrame of 19 columns, 7 labels; 116, 13 and 65 rows.

    From the Mulan collection.
    """
    return _load_mulan("flags", _hold_out_tenth)


def load_sider() -> Benchmark:
    """Side effects of drugs: element counts, 27 labels; a seeded split of 1,141, 143 and 143 rows.

    From Kuhn et al. (2016), via MoleculeNet. The papers' own features and split are not known,
    so scores are only roughly comparable with theirs.
    """
    frame = pd.read_csv(fetch("sider/sider.csv.gz"))
    X, elements = element_counts(frame.pop("smiles"))
    count = round(len(frame) / 10)
    full, test = hold_out(as_split(X, frame), count)
    train, val = hold_out(full, count)
    return Benchmark("sider", train, val, test, full, elements, list(frame.columns))


def load_reuters() -> Benchmark:
    """Topics of news stories: one `text` column, 90 labels; 6,993, 777 and 3,019 rows.

    Reuters-21578, Distribution 1.0, in the ModApte split, from Reuters, Carnegie Group and
    D. Lewis. It is for research use only and is never downloaded: `TORCH_RGMP_DATA/reuters` must
    hold `reuters-train.csv.gz` and `reuters-test.csv.gz`, with the columns `text` and `topics`,
    the topics joined by `|`.
    """
    frames = []
    for file in ("reuters/reuters-train.csv.gz", "reuters/reuters-test.csv.gz"):
        path = local_file(file)
        if path is None:
            raise FileNotFoundError(
                f"Reuters is not downloaded: set TORCH_RGMP_DATA to a folder that holds {file}"
            )
        frames.append(pd.read_csv(path, dtype=str, keep_default_na=False))
    frame = pd.concat(frames)
    y = frame["topics"].str.get_dummies("|")
    rows = as_split(frame[["text"]], np.ascontiguousarray(y))
    test_start = len(frames[0])
    full = take(rows, slice(test_start))
    test = take(rows, slice(test_start, None))
    train, val = _hold_out_tenth(full)
    return Benchmark("reuters", train, val, test, full, ["text"], list(y.columns))


def _load_mulan(name: str, divide: Callable[[Split], tuple[Split, Split]]) -> Benchmark:
    """A set in Mulan's three files. `divide` cuts its training rows into `train` and `val`."""
    labels = fetch(f"{name}/{name}.xml")
    train_file = read(fetch(f"{name}/{name}-train.arff"), labels)
    test_file = read(fetch(f"{name}/{name}-test.arff"), labels)
    full = as_split(train_file.X, train_file.y)
    test = as_split(test_file.X, test_file.y)
    train, val = divide(full)
    return Benchmark(name, train, val, test, full, train_file.feature_names, train_file.label_names)


def _split_bibtex(rows: Split) -> tuple[Split, Split]:
    val_start = len(rows) * 4377 // 4880
    val_end = len(rows) * 4864 // 4880
    return take(rows, slice(val_start)), take(rows, slice(val_start, val_end))


def _hold_out_tenth(rows: Split) -> tuple[Split, Split]:
    return hold_out(rows, round(len(rows) / 10))


def _hold_out_fifth(rows: Split) -> tuple[Split, Split]:
    return hold_out(rows, round(len(rows) / 5))


_LOADERS: dict[str, Callable[[], Benchmark]] = {
    "bibtex": load_bibtex,
    "bookmarks": load_bookmarks,
    "delicious": load_delicious,
    "emotions": load_emotions,
    "enron": load_enron,
    "flags": load_flags,
    "reuters": load_reuters,
    "scene": load_scene,
    "sider": load_sider,
    "yeast": load_yeast,
}
