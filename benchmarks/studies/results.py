"""The CSV of results: one line per figure, appended as each run ends, so that a study resumes."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from report import machine

from studies.data import Data
from torch_rgmp import metrics
from torch_rgmp.estimators import DecisionRules

Scores = dict[str, float]
F1S = ["example_f1", "micro_f1", "macro_f1"]
KEY = ["data", "split", "model", "setting", "seed"]


class Results:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / "accuracy.csv"
        if not self.path.exists():
            self.path.write_text(",".join([*KEY, "measure", "value"]) + "\n")
            pd.DataFrame([machine(torch.device("cpu"))]).to_csv(folder / "machine.csv", index=False)

    def frame(self) -> pd.DataFrame:
        """One row per run, one column per measure."""
        lines = pd.read_csv(self.path, keep_default_na=False)
        lines = lines.drop_duplicates([*KEY, "measure"], keep="last")
        return lines.pivot(index=KEY, columns="measure", values="value").reset_index()

    def get(self, data: Data, model: str, seed: int, setting: str = "") -> Scores | None:
        runs = self.frame().set_index(KEY)
        key = (data.name, data.split, model, setting, seed)
        return runs.loc[key].dropna().to_dict() if key in runs.index else None

    def run(
        self, data: Data, model: str, seed: int, work: Callable[[], Scores], setting: str = ""
    ) -> Scores:
        """The stored scores of this run, from `work` if there are none yet."""
        scores = self.get(data, model, seed, setting)
        if scores is None:
            scores = work()
            key = (data.name, data.split, model, setting, seed)
            lines = pd.DataFrame([(*key, name, value) for name, value in scores.items()])
            with self.path.open("a") as file:
                file.write(lines.to_csv(header=False, index=False, float_format="%.5g"))
            print(*key, {k: round(v, 3) for k, v in scores.items() if k in F1S}, flush=True)
        return scores


def under_rules(y: np.ndarray, proba: np.ndarray, rules: DecisionRules) -> Scores:
    return metrics.evaluate(y, proba, {m: rules.decide(proba, m) for m in metrics.METRICS})


def single_threshold(scores: Scores) -> Scores:
    return {f"single_{name}": scores[name] for name in metrics.METRICS}


def score_test(data: Data, proba: np.ndarray, held_y: np.ndarray, held_proba: np.ndarray) -> Scores:
    """Test scores under our rules and under the paper's, both fitted on held-out rows."""
    never_empty = bool(data.y[data.full].any(1).all())
    auto = DecisionRules.fit(held_y, held_proba, never_empty=never_empty)
    single = DecisionRules.fit(held_y, held_proba, decision="threshold")
    y = data.y[data.test]
    return under_rules(y, proba, auto) | single_threshold(under_rules(y, proba, single))
