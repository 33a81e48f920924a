"""The tables and the plot of the manual's pages on accuracy, from whatever results there are."""

import argparse
from collections.abc import Collection

import numpy as np
import pandas as pd
from report import markdown, publish
from scipy import stats

from studies.base_models import MODELS as BASE_MODELS
from studies.copies import CASES
from studies.known import COUNTS
from studies.peers import PEERS
from studies.recipe import ABLATIONS, MEMBERSHIP, STATED
from studies.results import F1S
from studies.switch import MODELS as SWITCH_MODELS
from studies.text import MODELS as TEXT_MODELS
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
LDM_PUBLISHED = {  # percent gained, in the order of TITLES, from the RGMP paper's table 4
    "bibtex": (3.55, 1.69, 5.25, 0.02, 0.64, 2.11, 2.06, 2.50),
    "scene": (1.32, 1.80, 1.90, 0.46, 5.28, 1.54, 0.09, 0.09),
    "sider": (0.52, 0.20, 0.18, 0.55, 200.00, 3.85, 0.25, 0.16),
    "yeast": (2.03, 2.03, 1.84, 1.28, 24.97, 2.32, 1.98, 1.73),
}
HIERARCHY_PUBLISHED = {"cellcycle-FUN": 0.255, "cellcycle-GO": 0.413}  # C-HMCNN
TEXTS = ("banking-200", "banking", "brighter-deu", "cooking", "goemotions")
RANKED = {"norberg-birds": "*0.846*, DMVP-DRNets", "tox21": ""}
Rows = list[dict[str, object]]


def _runs_of(runs: pd.DataFrame, data: str, model: str) -> pd.DataFrame:
    return runs[(runs["data"] == data) & (runs["model"] == model)]


def _groups(runs: pd.DataFrame, models: Collection[str]) -> list[tuple[str, str, pd.DataFrame]]:
    """The set's name, the model's name and the runs, for each pair that has any."""
    found = []
    for data in dict.fromkeys([*ORDER, *runs["data"]]):
        for model in models:
            part = _runs_of(runs, data, model)
            if len(part):
                found.append((data, model, part))
    return found


def _mean(part: pd.DataFrame, *measures: str, digits: int = 3) -> str:
    means = part.reindex(columns=measures).mean()
    return "" if means.isna().any() else " / ".join(f"{mean:.{digits}f}" for mean in means)


def _interval(values: pd.Series, sign: str = "", digits: int = 3) -> str:
    """The mean, and half of its 95% Student's t interval if there are several values."""
    if not np.isfinite(values).all():  # such as a gain in percent of 0
        return ""
    if len(values) < 2:
        return f"{values.mean():{sign}.{digits}f}"
    half = stats.t.ppf(0.975, len(values) - 1) * values.sem()
    return f"{values.mean():{sign}.{digits}f} ± {half:.{digits}f}"


def overview(runs: pd.DataFrame) -> Rows:
    """The default beside logistic regression, and beside the peer that did best on test rows."""
    rows: Rows = []
    for data, _, ours in _groups(runs, ["default"]):
        others = {model: part for name, model, part in _groups(runs, PEERS) if name == data}
        if not others:
            continue
        merit = {model: part[F1S].mean(axis=None) for model, part in others.items()}
        best = max(merit, key=merit.__getitem__)
        rows.append(
            {
                "data": data,
                "seeds": len(ours),
                "default": _mean(ours, *F1S),
                "logistic regression": _mean(_runs_of(runs, data, "logistic"), *F1S),
                "best peer": best,
                "lead": f"{ours[F1S].mean(axis=None) - merit[best]:+.3f}",
            }
        )
    return rows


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
        for data, model, part in _groups(runs, ["default", "mlp", *PEERS])
    ]


def text(runs: pd.DataFrame) -> Rows:
    of_texts = runs[runs["data"].isin(TEXTS)]
    return [
        {
            "data": data,
            "model": model,
            "the three F1s": _mean(part, *F1S),
            "their mean": f"{part[F1S].mean(axis=None):.3f}",
            "file, MB": _mean(part, "mb", digits=1),
            "CPU s": _mean(part, "cpu_s", digits=0),
            "rows/s": _mean(part, "rows_per_s", digits=0),
        }
        for data, model, part in _groups(of_texts, ["default", "store-rows", *TEXT_MODELS])
    ]


def stored_rows(runs: pd.DataFrame) -> Rows:
    """What `store_rows=True` changes, on the sets that are not raw text."""
    rows: Rows = []
    for data, _, part in _groups(runs[~runs["data"].isin(TEXTS)], ["default"]):
        other = _runs_of(runs, data, "store-rows")
        if other.empty:
            continue
        measures = ["roc_auc"] if data in RANKED else F1S
        without_rows = part[measures].mean(axis=None)
        with_rows = other[measures].mean(axis=None)
        rows.append(
            {
                "data": data,
                "measure": "ROC-AUC" if data in RANKED else "mean F1",
                "default": f"{without_rows:.3f}",
                "with rows": f"{with_rows:.3f}",
                "difference": f"{without_rows - with_rows:+.3f}",
                "file, MB": f"{_mean(part, 'mb', digits=1)} / {_mean(other, 'mb', digits=1)}",
            }
        )
    return rows


def membership(runs: pd.DataFrame) -> Rows:
    titles = dict(zip(MEMBERSHIP, ["default", "with rows", "logistic regression"], strict=True))
    rows: dict[str, dict[str, object]] = {}
    for data, model, part in _groups(runs, MEMBERSHIP):
        row = rows.setdefault(data, {"data": data, **dict.fromkeys(titles.values(), "")})
        row[titles[model]] = _mean(part, "by_confidence", "by_likelihood", digits=2)
    return list(rows.values())


def rankings(runs: pd.DataFrame) -> Rows:
    return [
        {"data": data, "mean ROC-AUC": _mean(part, "roc_auc"), "published": RANKED[data]}
        for data, _, part in _groups(runs[runs["data"].isin(RANKED)], ["default"])
    ]


def curves(runs: pd.DataFrame) -> Rows:
    groups = _groups(runs[runs["data"].str.startswith("generated-")], ["default"])
    rows = {int(data.removeprefix("generated-")): part for data, _, part in groups}
    return [
        {
            "rows": f"{count:,}",
            "seeds": len(rows[count]),
            "the three F1s": _mean(rows[count], *F1S),
            "CPU s": _mean(rows[count], "cpu_s", digits=0),
        }
        for count in sorted(rows)
    ]


def switch(runs: pd.DataFrame) -> Rows:
    """What a shortlist gains over scoring all labels, with the same rows held out."""
    rows: Rows = []
    for data, model, part in _groups(runs, SWITCH_MODELS):
        default = part[part["setting"] == "default"].set_index("seed")
        shortlist = part[part["setting"] == "shortlist"].set_index("seed")
        gains = (shortlist[F1S] - default[F1S]).mean(axis=1).dropna()
        speed_ups = shortlist["rows_per_s"] / default["rows_per_s"]
        rows.append(
            {
                "data": data if model == "switch" else f"{data}, with an encoder",
                "labels": f"{part['labels'].max():,.0f}",
                "in a row": _mean(part, "labels_per_row", digits=1),
                "seeds": len(gains),
                "all labels scored": f"{default[F1S].mean(axis=None):.3f}",
                "the shortlist's gain": _interval(gains, "+"),
                "its speed in predicting": f"{speed_ups.mean():.1f}x",
            }
        )
    return rows


def paper(runs: pd.DataFrame) -> Rows:
    rows: Rows = []
    groups = _groups(runs, ["paper", "paper-residual"])
    for data in dict.fromkeys([*(group[0] for group in groups), *PUBLISHED]):
        figures = {TITLES[m]: f"*{value:.3f}*" for m, value in PUBLISHED.get(data, {}).items()}
        of_data = [(model, part) for name, model, part in groups if name == data]
        if figures:
            note = "" if of_data else "not measured here"
            rows.append({"data": data, "model": "*published*", "settings": note, **figures})
        for model, part in of_data:
            settings = f"{part['setting'].iloc[0]}, {len(part)} seeds"
            measured = {title: _mean(part, m) for m, title in TITLES.items()}
            rows.append({"data": data, "model": model, "settings": settings, **measured})
    return rows


def ldm(runs: pd.DataFrame) -> Rows:
    """The paper's table 4: each seed's gain from the LDM, in percent of the other arm's mean."""
    rows: Rows = []
    for data, model, part in _groups(runs, ["paper-no-ldm", "paper-rewired"]):
        full = _runs_of(runs, data, "paper").set_index("seed")
        other = part.set_index("seed")[list(TITLES)]
        gain = (100 * (full[list(TITLES)] - other) / other.mean()).dropna(how="all")
        row = {"data": data, "compared with": model.removeprefix("paper-")}
        if model == "paper-no-ldm" and data in LDM_PUBLISHED:
            figures = zip(TITLES.values(), LDM_PUBLISHED[data], strict=True)
            rows.append(row | {"seeds": "*published*"} | {t: f"*{v:+.1f}*" for t, v in figures})
        gains = {title: _interval(gain[m], "+", 1) for m, title in TITLES.items()}
        rows.append({**row, "seeds": len(gain), **gains})
    return rows


def stock(runs: pd.DataFrame) -> Rows:
    compared = runs[runs["data"].isin(runs.loc[runs["model"] == "paper-stock", "data"])]
    return [
        {"data": data, "model": "torch_rgmp" if model == "paper" else "stock", "seed": run.seed}
        | {TITLES[m]: f"{getattr(run, m):.3f}" for m in F1S}
        | {"epochs": f"{run.epochs:.0f}"}
        for data, model, part in _groups(compared, ["paper", "paper-stock"])
        for run in part.itertuples()
    ]


def lamp(runs: pd.DataFrame) -> Rows:
    rows: Rows = []
    for data, model, widths in _groups(runs, ["lamp-el", "lamp-pr", "lamp-fc"]):
        graph = model.removeprefix("lamp-")
        published = f"*{LAMP_PUBLISHED[data][graph]:.3f}*" if data in LAMP_PUBLISHED else ""
        for setting, part in widths.groupby("setting"):
            rows.append(
                {
                    "data": data,
                    "graph": graph,
                    "settings": setting,
                    "seeds": len(part),
                    "validation F1": _mean(part, "val_f1"),
                    "example-F1": _mean(part, "example_f1"),
                    "published": published,
                    "CPU s": _mean(part, "cpu_s", digits=0),
                }
            )
    return rows


def ablation(runs: pd.DataFrame) -> Rows:
    rows: Rows = []
    for data, model, part in _groups(runs, list(ABLATIONS)):
        full = _runs_of(runs, data, "default").set_index("seed")
        if len(full):
            gain = (full[[*F1S, "log_loss"]] - part.set_index("seed")[[*F1S, "log_loss"]]).dropna()
            relative = (100 * gain["log_loss"] / full["log_loss"]).mean()
            gains = {TITLES[m]: _interval(gain[m], "+") for m in F1S}
            gains["log loss"] = f"{relative:+.1f}%"
            rows.append({"data": data, "compared with": model, "seeds": len(gain), **gains})
    return rows


def known(runs: pd.DataFrame) -> Rows:
    rows: Rows = []
    for data, model, part in _groups(runs, ["known", "known-mlp"]):
        row: dict[str, object] = {"data": data, "model": "ours" if model == "known" else "MLP"}
        for count in COUNTS:
            pair = _mean(part, f"ignoring_{count}", f"given_{count}")
            row[f"{count} given"] = pair.replace("/", "→")
        plain = _runs_of(runs, data, "default")
        if model == "known":
            before = _mean(plain, "subset_accuracy")
            after = _mean(part, "iterated_subset")
            row["subset accuracy, iterated"] = f"{before} → {after}"
        rows.append(row)
    return rows


def refiner(runs: pd.DataFrame) -> Rows:
    """In the mean of the three F1s."""
    rows: Rows = []
    for data, model, part in _groups(runs, [f"refined-{base}" for base in BASE_MODELS]):
        after = part.set_index("seed")[F1S].mean(axis=1)
        before = part[[f"base_{m}" for m in F1S]].mean(axis=None)
        control = _runs_of(runs, data, f"{model}-shuffled")
        lost = (after - control.set_index("seed")[F1S].mean(axis=1)).dropna()
        rows.append(
            {
                "data": data,
                "scores from": model.removeprefix("refined-"),
                "seeds": len(after),
                "as they are": f"{before:.3f}",
                "refined": f"{after.mean():.3f}",
                "gain": _interval(after - before, "+"),
                "lost by shuffling": _interval(lost, "+") if len(lost) else "",
                "log loss": _mean(part, "base_log_loss", "log_loss").replace("/", "→"),
            }
        )
    return rows


def audit(runs: pd.DataFrame) -> Rows:
    rows: Rows = []
    for data, _, part in _groups(runs, ["audit"]):
        rows.append({"data": data, "seeds": len(part)})
        for issue in ("missing", "wrong"):
            ours, theirs = part[[f"audit_{issue}", f"cleanlab_{issue}"]].mean()
            rows[-1] |= {f"{issue}: cleanlab": f"{theirs:.3f}", f"{issue}: audit": f"{ours:.3f}"}
            rows[-1][f"{issue}: ratio"] = f"{ours / theirs:.2f}"
    return rows


def precision(runs: pd.DataFrame) -> Rows:
    rows: Rows = []
    for data, _, part in _groups(runs, ["precision"]):
        rows.append({"data": data})
        for stated in STATED:
            recalls = _mean(part, f"recall_at_{stated}", f"hindsight_at_{stated}")
            rows[-1][f"precision at {stated}"] = _mean(part, f"precision_at_{stated}")
            rows[-1][f"its recall / best in hindsight, at {stated}"] = recalls
    return rows


def copies(runs: pd.DataFrame) -> Rows:
    rows: Rows = []
    for data, _, part in _groups(runs, ["copies"]):
        for case in CASES:
            seeds = part[part["setting"] == case]
            if seeds.empty:
                continue
            given = seeds["labels_given"].sum()
            precision = "no label given"
            if given:
                precision = f"{seeds['labels_right'].sum() / given:.2f} of {given:,.0f} labels"
            row: dict[str, object] = {"data": data, "the rows given to `fit`": case}
            row["`fit` said"] = _mean(seeds, "stated_micro_f1", digits=2)
            row["new rows gave"] = _mean(seeds, "micro_f1", digits=2)
            row["precision at `min_precision=0.9`"] = precision
            rows.append(row)
    return rows


def hierarchy(runs: pd.DataFrame) -> Rows:
    rows: Rows = []
    for data, _, part in _groups(runs, ["coherent"]):
        before = part["plain_violations"].mean()
        after = part["coherent_violations"].mean()
        rows.append(
            {
                "data": data,
                "C-HMCNN": f"*{HIERARCHY_PUBLISHED.get(data, np.nan):.3f}*",
                "with the hierarchy": _mean(part, "plain_ap"),
                "coherent": _mean(part, "coherent_ap"),
                "children above their parent": f"{before:.1%} → {after:.1%}",
            }
        )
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
        by_model = {model: part for data, model, part in groups if data == name}
        for measure, axes in zip(F1S, row, strict=True):
            values = [part[measure].to_numpy() for part in by_model.values()]
            axes.violinplot(values, showmeans=True)
            for place, points in enumerate(values, 1):
                axes.plot(np.full(len(points), place), points, "k.", markersize=3)
            axes.set_xticks(range(1, len(by_model) + 1), list(by_model))
            axes.set_title(f"{name}: {TITLES[measure]}", fontsize="medium")
    figure.savefig(path, dpi=110)


def write(runs: pd.DataFrame, args: argparse.Namespace) -> None:
    standard = runs[runs["split"] == 0]
    repeated = runs[runs["split"] > 0]
    for table in (
        overview,
        peers,
        text,
        stored_rows,
        membership,
        rankings,
        curves,
        switch,
        paper,
        ldm,
        stock,
        lamp,
        ablation,
        refiner,
        audit,
        precision,
        copies,
        hierarchy,
        known,
        splits,
    ):
        rows = table(repeated if table is splits else standard)
        if rows:
            name = table.__name__.replace("_", "-")
            publish(f"accuracy-{name}", markdown(pd.DataFrame(rows)), args)
    if splits(repeated) and repeated["split"].nunique() > 1:
        plot_splits(repeated, args.out / "accuracy-splits.png")
