"""Tables of where the dependence between labels pays."""

import numpy as np
import pandas as pd
from report import Rows

from studies.base_models import MODELS as BASE_MODELS
from studies.known import COUNTS
from studies.recipe import ABLATIONS
from studies.results import F1S
from studies.tables.cells import TITLES, change, groups, interval, mean, runs_of

_C_HMCNN_PUBLISHED = {"cellcycle-FUN": 0.255, "cellcycle-GO": 0.413}


def refiner(runs: pd.DataFrame) -> Rows:
    """What the refiner gains, in the mean of the three F1s."""
    rows = []
    for data, model, part in groups(runs, [f"refined-{base}" for base in BASE_MODELS]):
        before = part[[f"base_{f1}" for f1 in F1S]].mean(axis=None)
        after = _f1_by_seed(part)
        shuffled = _f1_by_seed(runs_of(runs, data, f"{model}-shuffled"))
        rows.append(
            {
                "data": data,
                "scores from": model.removeprefix("refined-"),
                "seeds": len(after),
                "as they are": f"{before:.3f}",
                "refined": f"{after.mean():.3f}",
                "gain": interval(after - before, "+"),
                "lost by shuffling": interval((after - shuffled).dropna(), "+"),
                "log loss": change(part, "base_log_loss", "log_loss"),
            }
        )
    return rows


def _f1_by_seed(runs: pd.DataFrame) -> pd.Series:
    return runs.set_index("seed")[F1S].mean(axis=1)


def audit(runs: pd.DataFrame) -> Rows:
    rows = []
    for data, _, part in groups(runs, ["audit"]):
        row = {"data": data, "seeds": len(part)}
        for mistake in ("missing", "wrong"):
            ours = part[f"audit_{mistake}"].mean()
            cleanlab = part[f"cleanlab_{mistake}"].mean()
            row[f"{mistake}: cleanlab"] = f"{cleanlab:.3f}"
            row[f"{mistake}: audit"] = f"{ours:.3f}"
            row[f"{mistake}: ratio"] = f"{ours / cleanlab:.2f}"
        rows.append(row)
    return rows


def known(runs: pd.DataFrame) -> Rows:
    titles = {"known": "ours", "known-mlp": "MLP"}
    rows = []
    for data, model, part in groups(runs, titles):
        row = {"data": data, "model": titles[model]}
        for count in COUNTS:
            row[f"{count} given"] = change(part, f"ignoring_{count}", f"given_{count}")
        if model == "known":
            before = mean(runs_of(runs, data, "default"), "subset_accuracy")
            after = mean(part, "iterated_subset")
            row["subset accuracy, iterated"] = f"{before} → {after}"
        rows.append(row)
    return rows


def hierarchy(runs: pd.DataFrame) -> Rows:
    rows = []
    for data, _, part in groups(runs, ["coherent"]):
        before = part["plain_violations"].mean()
        after = part["coherent_violations"].mean()
        rows.append(
            {
                "data": data,
                "C-HMCNN": f"*{_C_HMCNN_PUBLISHED.get(data, np.nan):.3f}*",
                "with the hierarchy": mean(part, "plain_ap"),
                "coherent": mean(part, "coherent_ap"),
                "children above their parent": f"{before:.1%} → {after:.1%}",
            }
        )
    return rows


def ablation(runs: pd.DataFrame) -> Rows:
    """The default's scores minus each variant's, seed by seed."""
    measures = [*F1S, "log_loss"]
    rows = []
    for data, model, part in groups(runs, ABLATIONS):
        default = runs_of(runs, data, "default").set_index("seed")
        if default.empty:
            continue
        variant = part.set_index("seed")
        gains = (default[measures] - variant[measures]).dropna()
        row = {"data": data, "compared with": model, "seeds": len(gains)}
        for f1 in F1S:
            row[TITLES[f1]] = interval(gains[f1], "+")
        percent = 100 * gains["log_loss"] / default["log_loss"]
        row["log loss"] = f"{percent.mean():+.1f}%"
        rows.append(row)
    return rows
