from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from torch_rgmp.cli import main

TAGS = ["=SUM(A1)", "café", "corn", "grain", "oil", "ship"]


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def error(self):
        """The one line that a mistake ends with."""
        lines = [line for line in self.err.splitlines() if "error" in line]
        assert self.status in (1, 2) and not self.out and lines == self.err.splitlines()[-1:], self
        return lines[0]


def news(rows, seed):
    """Texts whose words give their tags away. Corn implies grain, and oil excludes it."""
    rng = np.random.default_rng(seed)
    y = rng.random((rows, len(TAGS))) < 0.3
    y[:, 3] |= y[:, 2]
    y[:, 4] = ~y[:, 3] & (rng.random(rows) < 0.7)
    words = [[f"w{j}x{rng.integers(2)}" for j in np.flatnonzero(row)] for row in y]
    return pd.DataFrame(
        {
            "id": [f"{seed}{i:04}".zfill(7) for i in range(rows)],
            "text": [
                " ".join([*own, *(f"n{k}" for k in rng.integers(120, size=4))]) for own in words
            ],
            "size": rng.normal(size=rows).round(2),
            "topics": [";".join(np.array(TAGS)[row]) for row in y],
        }
    )


@pytest.fixture
def rgmp(capsys, tmp_path, monkeypatch):
    """Run the command in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*args):
        capsys.readouterr()
        return Result(main(list(map(str, args))), *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("news")
    for name, rows, seed in (("train", 240, 1), ("test", 40, 2), ("small", 45, 3)):
        news(rows, seed).to_csv(path / f"{name}.csv", index=False)
    return path


@pytest.fixture(scope="session")
def model(folder):
    path = folder / "model.safetensors"
    args = ["fit", folder / "train.csv", "--labels", "topics", "-o", path, "--max-epochs", 12, "-q"]
    assert main(list(map(str, args))) == 0
    return path


@pytest.fixture
def frame(folder):
    """The test file."""
    return pd.read_csv(folder / "test.csv", dtype={"id": str}, keep_default_na=False)


@pytest.fixture
def fit(rgmp, folder):
    """Train the smallest model there is, as `m.safetensors`."""

    def run(*args, data=folder / "small.csv", labels=("--labels", "topics")):
        quick = ["--model", "paper", "--channels", 8, "--max-epochs", 1]
        return rgmp("fit", data, *labels, "-o", "m.safetensors", *quick, *args)

    return run
