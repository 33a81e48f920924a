"""What `fit` states, beside what new rows give, when the training rows hold copies.

Each case makes its copies from a sample of a set's training rows. The new rows are its test rows.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from studies.data import Data
from studies.results import Results, Scores
from torch_rgmp import RGMPClassifier

MODELS = ("copies",)
_STATED = 0.9
_ORIGINALS = 400
_NOISE = 0.05  # of each column's standard deviation
_DESKS = ["north", "south", "east", "west", "night", "web"]


@dataclass(frozen=True)
class Case:
    """The keyword arguments of `fit`, the new rows in the same form, and any encoder."""

    arguments: dict[str, Any]
    X_new: Any
    encoder: nn.Module | None = None


def _sample(data: Data, rng: np.random.Generator, count: int = _ORIGINALS) -> np.ndarray:
    return rng.permutation(data.full)[:count]


def _with_desk_and_date(table: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    days = pd.to_timedelta(rng.integers(365, size=len(table)), "D")
    desks = rng.choice(_DESKS, len(table))
    return table.assign(desk=desks, date=pd.Timestamp("2024-01-01") + days)


def text_twice(data: Data, rng: np.random.Generator) -> Case:
    X, y = data.part(_sample(data, rng).repeat(2))
    X_new, _ = data.part(data.test)
    return Case({"X": _with_desk_and_date(X, rng), "y": y}, _with_desk_and_date(X_new, rng))


def text_shortened(data: Data, rng: np.random.Generator) -> Case:
    def without_a_word(text: str) -> str:
        words = text.split()
        return " ".join(np.delete(words, rng.integers(len(words))))

    X, y = data.part(_sample(data, rng).repeat(3))
    X_new, _ = data.part(data.test)
    return Case({"X": X.map(without_a_word), "y": y}, X_new.map(without_a_word))


def noisy(data: Data, rng: np.random.Generator, originals: int, times: int) -> Case:
    X, y = data.part(_sample(data, rng, originals).repeat(times))
    X = X + _NOISE * X.std(0) * rng.normal(size=X.shape)
    X_new, _ = data.part(data.test)
    return Case({"X": X, "y": y}, X_new)


def noisy_with_encoder(data: Data, rng: np.random.Generator) -> Case:
    case = noisy(data, rng, originals=1000, times=3)
    width = case.X_new.shape[1]
    encoder = nn.Sequential(nn.BatchNorm1d(width), nn.Linear(width, 128), nn.ReLU())
    return Case(case.arguments, case.X_new, encoder)


def validated_on_training_rows(data: Data, rng: np.random.Generator) -> Case:
    training, new = np.split(_sample(data, rng, 2 * _ORIGINALS), 2)
    X, y = data.part(training)
    X_val, y_val = data.part(np.concatenate([training, new]))
    X_new, _ = data.part(data.test)
    return Case({"X": X, "y": y, "X_val": X_val, "y_val": y_val}, X_new)


Maker = Callable[[Data, np.random.Generator], Case]
_FOR_TEXT: dict[str, Maker] = {
    "each text twice; desk and date differ": text_twice,
    "each text three times; each lacks a word": text_shortened,
    "half of `X_val` is training rows": validated_on_training_rows,
}
_FOR_MEASUREMENTS: dict[str, Maker] = {
    "each row three times, with noise": partial(noisy, originals=_ORIGINALS, times=3),
    "each row 12 times, with noise": partial(noisy, originals=100, times=12),
    "each row three times, with noise; an `encoder`": noisy_with_encoder,
}
CASES = (*_FOR_TEXT, *_FOR_MEASUREMENTS)


def _measure(data: Data, make: Maker, seed: int) -> Scores:
    torch.manual_seed(seed)  # for an encoder's first weights
    case = make(data, np.random.default_rng(seed))
    classifier = RGMPClassifier(encoder=case.encoder, random_state=seed, verbose=False)
    with warnings.catch_warnings(action="ignore"):
        classifier.fit(**case.arguments, label_names=data.names)
    y_new = data.y[data.test]
    is_right = y_new[classifier.predict(case.X_new, min_precision=_STATED) == 1]
    return {
        "stated_micro_f1": classifier.held_out_["micro_f1"],
        "micro_f1": classifier.evaluate(case.X_new, y_new)["micro_f1"],
        "labels_given": len(is_right),
        "labels_right": np.nansum(is_right),
    }


def run(results: Results, data: Data, models: list[str], seeds: range) -> None:
    cases = _FOR_TEXT if isinstance(data.X, pd.DataFrame) else _FOR_MEASUREMENTS
    for model in models:
        for name, make in cases.items():
            for seed in seeds:
                results.run(data, model, seed, partial(_measure, data, make, seed), setting=name)
