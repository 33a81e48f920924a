"""Catalogues of titles with their subjects: Finna's, parts of it, and generated ones."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import MultiLabelBinarizer

_HELD_OUT_ROWS = 5000


@dataclass(frozen=True)
class Catalogue:
    """Titles to train on and to test on, and their subjects as sparse 0/1 matrices."""

    titles: list[str]
    y: sparse.csr_array
    test_titles: list[str]
    test_y: sparse.csr_array
    names: list[str]

    def part(self, num_labels: int) -> "Catalogue":
        """Some random subjects and their titles. It is tested on training rows, to choose by."""
        rng = np.random.default_rng(0)
        labels = np.sort(rng.permutation(len(self.names))[:num_labels])
        y = self.y[:, labels]
        rows = rng.permutation(np.flatnonzero(y.sum(1)))
        tested, trained = np.split(rows, [min(_HELD_OUT_ROWS, len(rows) // 5)])
        return replace(
            self,
            titles=[self.titles[row] for row in trained],
            y=y[trained],
            test_titles=[self.titles[row] for row in tested],
            test_y=y[tested],
            names=[self.names[label] for label in labels],
        )


def finna() -> Catalogue:
    """The two files in the folder `finna` of TORCH_RGMP_DATA."""
    folder = Path(os.environ["TORCH_RGMP_DATA"], "finna")
    training = pd.read_csv(folder / "finna-train.csv.gz", keep_default_na=False)
    test = pd.read_csv(folder / "finna-test.csv.gz", keep_default_na=False)
    subjects = pd.concat([training, test])["subjects"].str.split("|")
    binarizer = MultiLabelBinarizer(sparse_output=True)
    y = sparse.csr_array(binarizer.fit_transform(subjects), dtype=np.float32)
    return Catalogue(
        titles=training["title"].tolist(),
        y=y[: len(training)],
        test_titles=test["title"].tolist(),
        test_y=y[len(training) :],
        names=binarizer.classes_.tolist(),
    )


def generated(num_rows: int, num_labels: int, test_rows: int) -> Catalogue:
    """Each row has three subjects of one field, two of each one's four words, and four others."""
    rng = np.random.default_rng(0)
    size = num_rows + test_rows
    fields = (num_labels * rng.random((size, 1)) ** 2).astype(int)  # the first ones are commonest
    subjects = (fields + rng.integers(0, 20, (size, 3))) % num_labels

    num_words = 2 * num_labels
    words_of_subject = rng.integers(0, num_words, (num_labels, 4))
    telling = words_of_subject[subjects.repeat(2, axis=1), rng.integers(0, 4, (size, 6))]
    others = (num_words * rng.random((size, 4)) ** 4).astype(int)
    letters = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (num_words, 6))
    spellings = np.array(["".join(word) for word in letters], dtype=object)
    words = spellings[rng.permuted(np.hstack([telling, others]), axis=1)]
    titles = [" ".join(title) for title in words]

    cells = (np.arange(size).repeat(3), subjects.ravel())
    y = sparse.csr_array((np.ones(subjects.size, np.float32), cells), (size, num_labels)).sign()
    names = [str(label) for label in range(num_labels)]
    return Catalogue(titles[:num_rows], y[:num_rows], titles[num_rows:], y[num_rows:], names)
