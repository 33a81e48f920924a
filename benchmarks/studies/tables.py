"""The tables and the plot of docs/accuracy.md, from whatever results there are."""

import argparse

import numpy as np
import pandas as pd
from report import markdown, publish
from scipy import stats

from studies.known import COUNTS
from studies.recipe import ABLATIONS
from studies.results import F1S
from torch_rgmp.datasets import PUBLISHED

ORDER = ["yeast", "scene", "bibtex", "delicious", "reuters", "sider", "emotions", "flags", "enron"]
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
LAMP_PUBLISHED = {  # example-F1, from the poster
    "bibtex": {"el": 0.435, "pr": 0.447, "fc": 0.445},
    "sider": {"el": 0.766, "pr": 0.766, "fc": 0.764},
    "reuters": {"el": 0.883, "pr": 0.902, "fc": 0.906},
    "delicious": {"el": 0.369, "pr": 0.372, "fc": 0.372},
    "bookmarks": {"el": 0.375, "pr": 0.386, "fc": 0.389},
}
Rows = list[dict[str, object]]


def _groups(runs: pd.DataFrame, models: list[str]) -> list[tuple[str, str, pd.DataFrame]]:
    names = dict.fromkeys([*ORDER, *runs["data"]])
    found = [
        (d, m, runs[(runs["data"] == d) & (runs["model"] == m)]) for d in names for m in models
    ]
    return [group for group in found if len(group[2])]


def _mean(part: pd.DataFrame, *measures: str, digits: int = 3) -> str:
    means = part.reindex(columns=measures).mean()
    return "" if means.isna().any() else " / ".join(f"{mean:.{digits}f}" for mean in means)


def _interval(values: pd.Series, sign: str = "") -> str:
    """The mean, and half of its 95% Student's t interval if there are several values."""
    if len(values) < 2:
        return f"{values.mean():{sign}.3f}"
    return f"{values.mean():{sign}.3f} ± {stats.t.ppf(0.975, len(values) - 1) * values.sem():.3f}"


def peers(runs: pd.DataFrame) -> Rows:
    return [
        {
            "data": data,
            "model": f"**{model}**" if model == "default" else model,
            "seeds": len(part),
            **{TITLES[m]: _mean(part, m) for m in (*F1S, "subset_accuracy", "precision_at_1")},
            "the three F1s, one threshold": _mean(part, *(f"single_{m}" for m in F1S)),
            "log loss": _mean(part, "log_loss", digits=4),
            "ECE": _mean(part, "calibration_error", digits=4),
            "CPU s": _mean(part, "cpu_s", digits=0),
        }
        for data, model, part in _groups(
            runs, ["default", "mlp", "logistic", "svm", "extra-trees", "napkinxc"]
        )
    ]


def paper(runs: pd.DataFrame) -> Rows:
    rows: Rows = []
    groups = _groups(runs, ["paper", "paper-residual"])
    for data in dict.fromkeys([*(group[0] for group in groups), *PUBLISHED]):
        figures = {TITLES[m]: f"*{value:.3f}*" for m, value in PUBLISHED.get(data, {}).items()}
        own = [(model, part) for name, model, part in groups if name == data]
        note = "" if own else "not measured here"
        rows += [{"data": data, "model": "*published*", "settings": note, **figures}] * bool(
            figures
        )
        for model, part in own:
            settings = f"{part['setting'].iloc[0]}, {len(part)} seeds"
            measured = {title: _mean(part, m) for m, title in TITLES.items()}
            rows.append({"data": data, "model": model, "settings": settings, **measured})
    return rows


def lamp(runs: pd.DataFrame) -> Rows:
    return [
        {
            "data": data,
            "graph": model[-2:],
            "seeds": len(part),
            "example-F1": _mean(part, "example_f1"),
            "published": f"*{LAMP_PUBLISHED[data][model[-2:]]:.3f}*"
            if data in LAMP_PUBLISHED
            else "",
            "CPU s": _mean(part, "cpu_s", digits=0),
        }
        for data, model, part in _groups(runs, ["lamp-el", "lamp-pr", "lamp-fc"])
    ]


def ablation(runs: pd.DataFrame) -> Rows:
    rows: Rows = []
    for data, model, part in _groups(runs, list(ABLATIONS)):
        full = runs[(runs["data"] == data) & (runs["model"] == "default")].set_index("seed")
        if len(full):
            gain = (full[[*F1S, "log_loss"]] - part.set_index("seed")[[*F1S, "log_loss"]]).dropna()
            relative = (100 * gain["log_loss"] / full["log_loss"]).mean()
            gains = {TITLES[m]: _interval(gain[m], "+") for m in F1S} | {
                "log loss": f"{relative:+.1f}%"
            }
            rows.append({"data": data, "compared with": model, "seeds": len(gain), **gains})
    return rows


def known(runs: pd.DataFrame) -> Rows:
    rows: Rows = []
    for data, model, part in _groups(runs, ["known", "known-mlp"]):
        row: dict[str, object] = {"data": data, "model": "default" if model == "known" else "MLP"}
        for count in COUNTS:
            pair = _mean(part, f"ignoring_{count}", f"given_{count}")
            row[f"{count} given"] = pair.replace("/", "→")
        plain = runs[(runs["data"] == data) & (runs["model"] == "default")]
        if model == "known":
            before, after = _mean(plain, "subset_accuracy"), _mean(part, "iterated_subset")
            row["subset accuracy, iterated"] = f"{before} → {after}"
        rows.append(row)
    return rows


def splits(runs: pd.DataFrame) -> Rows:
    measures = (*F1S, "subset_accuracy", "precision_at_1")
    return [
        {"data": data, "model": model, "splits": part["split"].nunique()}
        | {TITLES[m]: _interval(part.groupby("split")[m].mean()) for m in measures}
        for data, model, part in _groups(runs, ["paper", "paper-residual", "default"])
    ]


def plot_splits(runs: pd.DataFrame, path: object) -> None:
    from matplotlib.figure import Figure

    groups = _groups(runs, ["paper", "paper-residual", "default"])
    names = list(dict.fromkeys(group[0] for group in groups))
    figure = Figure(figsize=(8, 2.5 * len(names)), layout="constrained")
    for name, row in zip(names, figure.subplots(len(names), 3, squeeze=False), strict=True):
        own = {model: part for data, model, part in groups if data == name}
        for measure, axes in zip(F1S, row, strict=True):
            values = [part[measure].to_numpy() for part in own.values()]
            axes.violinplot(values, showmeans=True)
            for place, points in enumerate(values, 1):
                axes.plot(np.full(len(points), place), points, "k.", markersize=3)
            axes.set_xticks(range(1, len(own) + 1), list(own))
            axes.set_title(f"{name}: {TITLES[measure]}", fontsize="medium")
    figure.savefig(path, dpi=110)


def write(runs: pd.DataFrame, args: argparse.Namespace) -> None:
    standard, repeated = runs[runs["split"] == 0], runs[runs["split"] > 0]
    for table in (peers, paper, lamp, ablation, known, splits):
        if rows := table(repeated if table is splits else standard):
            publish(f"accuracy-{table.__name__}", markdown(pd.DataFrame(rows)), args)
    if splits(repeated) and repeated["split"].nunique() > 1:
        plot_splits(repeated, args.out / "accuracy-splits.png")
