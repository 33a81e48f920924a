"""Tables of the default classifier, beside its options and its peers."""

import pandas as pd
from report import Rows

from studies.copies import CASES
from studies.peers import PEERS
from studies.recipe import MEMBERSHIP, STATED
from studies.results import F1S
from studies.switch import MODELS as SWITCH_MODELS
from studies.tables.cells import (
    MAIN_MEASURES,
    groups,
    interval,
    mean,
    mean_columns,
    mean_f1,
    runs_of,
)
from studies.text import MODELS as TEXT_MODELS

_TEXT_SETS = ("banking-200", "banking", "brighter-deu", "cooking", "goemotions")
# The sets that are judged by ROC-AUC, with any published figure.
_RANKED_SETS = {"norberg-birds": "*0.846*, DMVP-DRNets", "tox21": ""}


def overview(runs: pd.DataFrame) -> Rows:
    """The default beside logistic regression, and beside the peer that did best on test rows."""
    rows = []
    for data, _, ours in groups(runs, ["default"]):
        of_peers = groups(runs[runs["data"] == data], PEERS)
        if not of_peers:
            continue
        f1_by_peer = {peer: mean_f1(part) for _, peer, part in of_peers}
        best_peer = max(f1_by_peer, key=f1_by_peer.get)
        rows.append(
            {
                "data": data,
                "seeds": len(ours),
                "default": mean(ours, *F1S),
                "logistic regression": mean(runs_of(runs, data, "logistic"), *F1S),
                "best peer": best_peer,
                "lead": f"{mean_f1(ours) - f1_by_peer[best_peer]:+.3f}",
            }
        )
    return rows


def peers(runs: pd.DataFrame) -> Rows:
    single_f1s = [f"single_{f1}" for f1 in F1S]
    return [
        {
            "data": data,
            "model": f"**{model}**" if model == "default" else model,
            "seeds": len(part),
            **mean_columns(part, MAIN_MEASURES),
            "the three F1s, one threshold": mean(part, *single_f1s),
            "log loss": mean(part, "log_loss", digits=4),
            "ECE": mean(part, "calibration_error", digits=4),
            "CPU s": mean(part, "cpu_s", digits=0),
        }
        for data, model, part in groups(runs, ["default", "mlp", *PEERS])
    ]


def text(runs: pd.DataFrame) -> Rows:
    of_texts = runs[runs["data"].isin(_TEXT_SETS)]
    return [
        {
            "data": data,
            "model": model,
            "the three F1s": mean(part, *F1S),
            "their mean": f"{mean_f1(part):.3f}",
            "file, MB": mean(part, "mb", digits=1),
            "CPU s": mean(part, "cpu_s", digits=0),
            "rows/s": mean(part, "rows_per_s", digits=0),
        }
        for data, model, part in groups(of_texts, ["default", "store-rows", *TEXT_MODELS])
    ]


def stored_rows(runs: pd.DataFrame) -> Rows:
    """What `store_rows=True` changes, on the sets that are not raw text."""
    rows = []
    of_tables = runs[~runs["data"].isin(_TEXT_SETS)]
    for data, _, default in groups(of_tables, ["default"]):
        storing = runs_of(runs, data, "store-rows")
        if storing.empty:
            continue
        if data in _RANKED_SETS:
            title = "ROC-AUC"
            measures = ["roc_auc"]
        else:
            title = "mean F1"
            measures = F1S
        without_rows = default[measures].mean(axis=None)
        with_rows = storing[measures].mean(axis=None)
        rows.append(
            {
                "data": data,
                "measure": title,
                "default": f"{without_rows:.3f}",
                "with rows": f"{with_rows:.3f}",
                "difference": f"{without_rows - with_rows:+.3f}",
                "file, MB": f"{mean(default, 'mb', digits=1)} / {mean(storing, 'mb', digits=1)}",
            }
        )
    return rows


def membership(runs: pd.DataFrame) -> Rows:
    titles = dict(zip(MEMBERSHIP, ["default", "with rows", "logistic regression"], strict=True))
    empty_cells = dict.fromkeys(titles.values(), "")
    row_by_data = {}
    for data, model, part in groups(runs, MEMBERSHIP):
        row = row_by_data.setdefault(data, {"data": data, **empty_cells})
        row[titles[model]] = mean(part, "by_confidence", "by_likelihood", digits=2)
    return list(row_by_data.values())


def rankings(runs: pd.DataFrame) -> Rows:
    ranked = runs[runs["data"].isin(_RANKED_SETS)]
    return [
        {"data": data, "mean ROC-AUC": mean(part, "roc_auc"), "published": _RANKED_SETS[data]}
        for data, _, part in groups(ranked, ["default"])
    ]


def curves(runs: pd.DataFrame) -> Rows:
    generated = runs[runs["data"].str.startswith("generated-")]
    runs_by_size = {}
    for data, _, part in groups(generated, ["default"]):
        runs_by_size[int(data.removeprefix("generated-"))] = part
    return [
        {
            "rows": f"{size:,}",
            "seeds": len(part),
            "the three F1s": mean(part, *F1S),
            "CPU s": mean(part, "cpu_s", digits=0),
        }
        for size, part in sorted(runs_by_size.items())
    ]


def switch(runs: pd.DataFrame) -> Rows:
    """What a shortlist gains over scoring all labels, with the same rows held out."""
    rows = []
    for data, model, part in groups(runs, SWITCH_MODELS):
        default = part[part["setting"] == "default"].set_index("seed")
        shortlist = part[part["setting"] == "shortlist"].set_index("seed")
        gains = (shortlist[F1S] - default[F1S]).mean(axis=1).dropna()
        speed_ups = shortlist["rows_per_s"] / default["rows_per_s"]
        rows.append(
            {
                "data": data if model == "switch" else f"{data}, with an encoder",
                "labels": f"{part['labels'].max():,.0f}",
                "in a row": mean(part, "labels_per_row", digits=1),
                "seeds": len(gains),
                "all labels scored": f"{mean_f1(default):.3f}",
                "the shortlist's gain": interval(gains, "+"),
                "its speed in predicting": f"{speed_ups.mean():.1f}x",
            }
        )
    return rows


def precision(runs: pd.DataFrame) -> Rows:
    rows = []
    for data, _, part in groups(runs, ["precision"]):
        row = {"data": data}
        for stated in STATED:
            row[f"precision at {stated}"] = mean(part, f"precision_at_{stated}")
            recalls = mean(part, f"recall_at_{stated}", f"hindsight_at_{stated}")
            row[f"its recall / best in hindsight, at {stated}"] = recalls
        rows.append(row)
    return rows


def copies(runs: pd.DataFrame) -> Rows:
    rows = []
    for data, _, part in groups(runs, ["copies"]):
        for case in CASES:
            of_case = part[part["setting"] == case]
            if of_case.empty:
                continue
            rows.append(
                {
                    "data": data,
                    "the rows given to `fit`": case,
                    "`fit` said": mean(of_case, "stated_micro_f1", digits=2),
                    "new rows gave": mean(of_case, "micro_f1", digits=2),
                    "precision at `min_precision=0.9`": _pooled_precision(of_case),
                }
            )
    return rows


def _pooled_precision(runs: pd.DataFrame) -> str:
    given = runs["labels_given"].sum()
    if not given:
        return "no label given"
    right = runs["labels_right"].sum()
    return f"{right / given:.2f} of {given:,.0f} labels"
