"""The tables of `docs/many-labels.md`."""

import argparse

import pandas as pd
from report import caption, markdown, publish

# The title and format of each column.
_COLUMNS = {
    "rows": ("rows", "{:,.0f}"),
    "labels": ("labels", "{:,.0f}"),
    "p_at_1": ("P@1", "{:.3f}"),
    "p_at_3": ("P@3", "{:.3f}"),
    "p_at_5": ("P@5", "{:.3f}"),
    "ndcg_at_5": ("nDCG@5", "{:.3f}"),
    "psp_at_5": ("PSP@5", "{:.3f}"),
    "mean_f1": ("mean F1", "{:.3f}"),
    "others_untold": ("P@1 among the others", "{:.3f}"),
    "others_told": ("given one subject", "{:.3f}"),
    "fit_seconds": ("fit", "{:,.0f} s"),
    "rows_per_second": ("rows a second", "{:,.0f}"),
    "model_mb": ("model", "{:,.0f} MB"),
    "peak_gb": ("peak memory", "{:.1f} GB"),
}
_ACCURACY = ["p_at_1", "p_at_3", "p_at_5", "ndcg_at_5", "psp_at_5"]
_COSTS = ["fit_seconds", "rows_per_second", "model_mb", "peak_gb"]


def write(runs: pd.DataFrame, args: argparse.Namespace) -> None:
    """Publish each table that has any runs."""
    runs = runs.assign(
        title=runs["model"] + (", " + runs["settings"].str.replace(r"[{}']", "", regex=True)),
        rows_per_second=runs["test_rows"] / runs["predict_seconds"],
        mean_f1=runs.filter(like="_f1").mean(axis=1),
    )
    runs["title"] = runs["title"].str.removesuffix(", ")
    is_ours = runs["model"] == "RGMPClassifier"
    is_finna = runs["data"] == "finna"
    is_shuffled = runs["settings"] == "shuffled graph"
    is_part = runs["data"].str.startswith("finna-")
    is_generated = runs["data"].str.startswith("generated-")
    chosen = {
        "finna": (is_finna & ~is_shuffled, [*_ACCURACY, *_COSTS]),
        "finna-graph": (is_finna & is_ours, [*_ACCURACY[:3], "others_untold", "others_told"]),
        "finna-switch": (is_part & is_ours, ["labels", "rows", "p_at_1", "mean_f1", *_COSTS[:2]]),
        "many-scale": (is_generated & ~is_shuffled, ["labels", "rows", *_COSTS]),
    }
    for name, (is_shown, columns) in chosen.items():
        if is_shown.any():
            shown = runs[is_shown]
            publish(name, f"{markdown(_formatted(shown, columns))}\n\n{caption(shown)}", args)


def _formatted(runs: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    table = {"": runs["title"]}
    for column in columns:
        title, form = _COLUMNS[column]
        table[title] = runs[column].map(form.format, na_action="ignore")
    return pd.DataFrame(table)
