"""Two label-tree tools, on TF-IDF of words and their pairs. They need napkinxc and omikuji."""

from abc import ABC, abstractmethod
from io import BytesIO
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.feature_extraction.text import TfidfVectorizer

Ranked = list[tuple[int, float]]  # a row's best labels, each with its score


class LabelTree(ABC):
    """A tool that keeps its model in `folder`. `grid` has the settings to try, its own first."""

    grid: ClassVar[list[dict[str, Any]]]

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        self.folder = folder
        self.settings = settings
        self.tfidf = TfidfVectorizer(
            ngram_range=(1, 2), min_df=2, sublinear_tf=True, dtype=np.float32
        )

    def fit(self, titles: list[str], y: sparse.csr_array) -> None:
        self.num_labels = y.shape[1]
        self._fit(self.tfidf.fit_transform(titles).sorted_indices(), sparse.csr_matrix(y))

    def best(self, titles: list[str], k: int) -> sparse.csr_array:
        """The scores of each title's `k` best labels."""
        rows = self._best(self.tfidf.transform(titles), k)
        labels = [label for row in rows for label, _ in row]
        scores = [score for row in rows for _, score in row]
        starts = np.cumsum([0, *map(len, rows)])
        return sparse.csr_array((scores, labels, starts), (len(rows), self.num_labels))

    @abstractmethod
    def _fit(self, X: sparse.csr_matrix, y: sparse.csr_matrix) -> None: ...

    @abstractmethod
    def _best(self, X: sparse.csr_matrix, k: int) -> list[Ranked]: ...


class NapkinXC(LabelTree):
    """One probabilistic label tree."""

    grid: ClassVar = [
        {},
        {"liblinear_c": 3},
        {"liblinear_c": 30},
        {"loss": "l2", "liblinear_c": 1},
        {"max_leaves": 400},
    ]

    def _fit(self, X: sparse.csr_matrix, y: sparse.csr_matrix) -> None:
        from napkinxc.models import PLT

        self.model = PLT(str(self.folder), threads=1, seed=0, **self.settings)
        self.model.fit(X, y)

    def _best(self, X: sparse.csr_matrix, k: int) -> list[Ranked]:
        return self.model.predict_proba(X, top_k=k)


class Omikuji(LabelTree):
    """One tree of Parabel."""

    grid: ClassVar = [{}, {"linear_c": 0.5}, {"linear_c": 2.0}]

    def _fit(self, X: sparse.csr_matrix, y: sparse.csr_matrix) -> None:
        import omikuji

        rows = self.folder / "rows.txt"
        lines = BytesIO()
        dump_svmlight_file(X, y.astype(int), lines, multilabel=True)
        header = f"{X.shape[0]} {X.shape[1]} {y.shape[1]}\n".encode()
        rows.write_bytes(header + lines.getvalue().replace(b" \n", b"\n"))
        settings = omikuji.Model.default_hyper_param()
        for name, value in {"n_trees": 1, **self.settings}.items():
            setattr(settings, name, value)
        self.model = omikuji.Model.train_on_data(str(rows), settings, n_threads=1)
        rows.unlink()
        self.model.save(str(self.folder / "model"))
        self.model.init_prediction_thread_pool(1)

    def _best(self, X: sparse.csr_matrix, k: int) -> list[Ranked]:
        return [
            self.model.predict(list(zip(row.indices, row.data, strict=True)), top_k=k) for row in X
        ]


TOOLS: dict[str, type[LabelTree]] = {"napkinXC": NapkinXC, "Omikuji": Omikuji}
