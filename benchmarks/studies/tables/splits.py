"""The table and the plot of runs on several random splits."""

from pathlib import Path

import numpy as np
import pandas as pd
from report import Rows

from studies.results import F1S
from studies.tables.cells import MAIN_MEASURES, TITLES, groups, interval

_MODELS = ("paper", "paper-residual", "default")


def table(runs: pd.DataFrame) -> Rows:
    """The intervals are over the splits, each of which counts with the mean of its seeds."""
    rows = []
    for data, model, part in groups(runs, _MODELS):
        row = {"data": data, "model": model, "splits": part["split"].nunique()}
        for measure in MAIN_MEASURES:
            row[TITLES[measure]] = interval(part.groupby("split")[measure].mean())
        rows.append(row)
    return rows


def plot(runs: pd.DataFrame, path: Path) -> None:
    """A panel for each set and F1, with a violin for each model."""
    from matplotlib.figure import Figure

    by_data = {}
    for data, model, part in groups(runs, _MODELS):
        by_data.setdefault(data, {})[model] = part

    figure = Figure(figsize=(8, 2.5 * len(by_data)), layout="constrained")
    panels = figure.subplots(len(by_data), len(F1S), squeeze=False)
    for row, (data, by_model) in enumerate(by_data.items()):
        for column, f1 in enumerate(F1S):
            axes = panels[row, column]
            values = [part[f1].to_numpy() for part in by_model.values()]
            axes.violinplot(values, showmeans=True)
            for place, points in enumerate(values, start=1):
                axes.plot(np.full(len(points), place), points, "k.", markersize=3)
            axes.set_xticks(range(1, len(by_model) + 1), list(by_model))
            axes.set_title(f"{data}: {TITLES[f1]}", fontsize="medium")
    figure.savefig(path, dpi=110)
