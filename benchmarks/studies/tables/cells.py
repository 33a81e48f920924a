"""Picking runs, and turning their measures into the cells of a table."""

from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd
from scipy import stats

from studies.results import F1S

TITLES = {
    "example_f1": "example-F1",
    "micro_f1": "micro-F1",
    "macro_f1": "macro-F1",
    "hamming_accuracy": "Hamming",
    "subset_accuracy": "subset",
    "precision_at_1": "P@1",
    "precision_at_3": "P@3",
    "precision_at_5": "P@5",
}
MAIN_MEASURES = (*F1S, "subset_accuracy", "precision_at_1")
# These sets lead every table. The others follow by name.
_FIRST = ["yeast", "scene", "bibtex", "delicious", "reuters", "sider", "emotions", "flags", "enron"]


def runs_of(runs: pd.DataFrame, data: str, model: str) -> pd.DataFrame:
    return runs[(runs["data"] == data) & (runs["model"] == model)]


def groups(runs: pd.DataFrame, models: Collection[str]) -> list[tuple[str, str, pd.DataFrame]]:
    """The set's name, the model's name and the runs, for each pair that has any."""
    found = []
    for data in dict.fromkeys([*_FIRST, *runs["data"]]):
        for model in models:
            part = runs_of(runs, data, model)
            if len(part):
                found.append((data, model, part))
    return found


def mean_f1(runs: pd.DataFrame) -> float:
    """The mean of the three F1s, over all the runs."""
    return runs[F1S].mean(axis=None)


def mean(runs: pd.DataFrame, *measures: str, digits: int = 3, separator: str = " / ") -> str:
    """One cell with each measure's mean over the runs. It is empty if any was not measured."""
    means = runs.reindex(columns=measures).mean()
    if means.isna().any():
        return ""
    return separator.join(f"{value:.{digits}f}" for value in means)


def mean_columns(runs: pd.DataFrame, measures: Iterable[str]) -> dict[str, str]:
    """A cell for each measure, under its title."""
    return {TITLES[measure]: mean(runs, measure) for measure in measures}


def change(runs: pd.DataFrame, before: str, after: str) -> str:
    """The means of two measures, such as `0.749 → 0.871`."""
    return mean(runs, before, after, separator=" → ")


def interval(values: pd.Series, sign: str = "", digits: int = 3) -> str:
    """The mean, and half of its 95% Student's t interval if there are several values."""
    if values.empty or not np.isfinite(values).all():  # such as a gain in percent of 0
        return ""
    centre = f"{values.mean():{sign}.{digits}f}"
    if len(values) == 1:
        return centre
    half_width = stats.t.ppf(0.975, len(values) - 1) * values.sem()
    return f"{centre} ± {half_width:.{digits}f}"
