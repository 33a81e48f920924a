"""Tables of the two papers' models, beside their published figures."""

import pandas as pd
from report import Rows

from studies.results import F1S
from studies.tables.cells import TITLES, groups, interval, mean, mean_columns, runs_of
from torch_rgmp.datasets import PUBLISHED

LDM_PUBLISHED = {  # percent gained, in the order of TITLES, from the RGMP paper's table 4
    "bibtex": (3.55, 1.69, 5.25, 0.02, 0.64, 2.11, 2.06, 2.50),
    "scene": (1.32, 1.80, 1.90, 0.46, 5.28, 1.54, 0.09, 0.09),
    "sider": (0.52, 0.20, 0.18, 0.55, 200.00, 3.85, 0.25, 0.16),
    "yeast": (2.03, 2.03, 1.84, 1.28, 24.97, 2.32, 1.98, 1.73),
}
_LAMP_PUBLISHED = {  # example-F1, from the poster
    "bibtex": {"el": 0.435, "pr": 0.447, "fc": 0.445},
    "sider": {"el": 0.766, "pr": 0.766, "fc": 0.764},
    "reuters": {"el": 0.883, "pr": 0.902, "fc": 0.906},
    "delicious": {"el": 0.369, "pr": 0.372, "fc": 0.372},
    "bookmarks": {"el": 0.375, "pr": 0.386, "fc": 0.389},
}


def paper(runs: pd.DataFrame) -> Rows:
    """Each measured set after its published figures, and then the sets that are only published."""
    measured = {}
    for data, model, part in groups(runs, ["paper", "paper-residual"]):
        settings = f"{part['setting'].iloc[0]}, {len(part)} seeds"
        row = {"data": data, "model": model, "settings": settings, **mean_columns(part, TITLES)}
        measured.setdefault(data, []).append(row)

    rows = []
    for data, rows_of_data in measured.items():
        if data in PUBLISHED:
            rows.append(_published_row(data, note=""))
        rows += rows_of_data
    for data in PUBLISHED:
        if data not in measured:
            rows.append(_published_row(data, note="not measured here"))
    return rows


def _published_row(data: str, note: str) -> dict[str, str]:
    row = {"data": data, "model": "*published*", "settings": note}
    for measure, value in PUBLISHED[data].items():
        row[TITLES[measure]] = f"*{value:.3f}*"
    return row


def ldm(runs: pd.DataFrame) -> Rows:
    """The paper's table 4: each seed's gain from the LDM, in percent of the other arm's mean."""
    measures = list(TITLES)
    rows = []
    for data, model, part in groups(runs, ["paper-no-ldm", "paper-rewired"]):
        arm = {"data": data, "compared with": model.removeprefix("paper-")}
        if model == "paper-no-ldm" and data in LDM_PUBLISHED:
            published = {**arm, "seeds": "*published*"}
            for title, gain in zip(TITLES.values(), LDM_PUBLISHED[data], strict=True):
                published[title] = f"*{gain:+.1f}*"
            rows.append(published)

        with_ldm = runs_of(runs, data, "paper").set_index("seed")[measures]
        other = part.set_index("seed")[measures]
        gains = (100 * (with_ldm - other) / other.mean()).dropna(how="all")
        row = {**arm, "seeds": len(gains)}
        for measure, title in TITLES.items():
            row[title] = interval(gains[measure], "+", digits=1)
        rows.append(row)
    return rows


def stock(runs: pd.DataFrame) -> Rows:
    """Every single run of both, on the sets that the stock model was run on."""
    titles = {"paper": "torch_rgmp", "paper-stock": "stock"}
    sets = runs.loc[runs["model"] == "paper-stock", "data"]
    rows = []
    for data, model, part in groups(runs[runs["data"].isin(sets)], titles):
        for seed, run in part.groupby("seed"):
            row = {"data": data, "model": titles[model], "seed": seed}
            row |= mean_columns(run, F1S)
            row["epochs"] = mean(run, "epochs", digits=0)
            rows.append(row)
    return rows


def lamp(runs: pd.DataFrame) -> Rows:
    rows = []
    for data, model, all_settings in groups(runs, ["lamp-el", "lamp-pr", "lamp-fc"]):
        graph = model.removeprefix("lamp-")
        published = ""
        if data in _LAMP_PUBLISHED:
            published = f"*{_LAMP_PUBLISHED[data][graph]:.3f}*"
        for setting, part in all_settings.groupby("setting"):
            rows.append(
                {
                    "data": data,
                    "graph": graph,
                    "settings": setting,
                    "seeds": len(part),
                    "validation F1": mean(part, "val_f1"),
                    "example-F1": mean(part, "example_f1"),
                    "published": published,
                    "CPU s": mean(part, "cpu_s", digits=0),
                }
            )
    return rows
