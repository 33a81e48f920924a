"""A study of protocols: how much a figure rises when its epoch or threshold is chosen on test rows.

No figure from here measures a model's accuracy. The paper's model trains once for each seed, with
and without its label dependency module, and each protocol then reads the same epochs.
"""

import argparse
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from report import Rows, add_output_options, caption, machine, markdown, publish, save
from studies import data as data_sets
from studies.results import F1S
from studies.tables.papers import LDM_PUBLISHED

from torch_rgmp import RGMPClassifier
from torch_rgmp.datasets import PUBLISHED
from torch_rgmp.metrics.sweep import Sweep

WITH = "with the LDM"
WITHOUT = "without"

# What `accuracy.py --models paper paper-no-ldm` chose on validation rows.
SETTINGS = {
    "yeast": {
        WITH: {"percentiles": (30, 70), "learning_rate": 5e-4},
        WITHOUT: {"num_layers": 0, "learning_rate": 1e-3},
    },
    "scene": {
        WITH: {"percentiles": (10, 90), "learning_rate": 3e-3, "composition": "sub"},
        WITHOUT: {"num_layers": 0, "learning_rate": 1e-3},
    },
}


class Protocol(NamedTuple):
    epoch_on_test: bool
    threshold_on_test: bool


PROTOCOLS = {
    "nothing": Protocol(epoch_on_test=False, threshold_on_test=False),
    "the threshold": Protocol(epoch_on_test=False, threshold_on_test=True),
    "the epoch": Protocol(epoch_on_test=True, threshold_on_test=False),
    "both": Protocol(epoch_on_test=True, threshold_on_test=True),
}


def figure(validation: np.ndarray, test: np.ndarray, protocol: Protocol) -> float:
    """What a protocol reports, from one metric's `[epochs, thresholds]` on both sets of rows."""
    for_thresholds = test if protocol.threshold_on_test else validation
    by_epoch = test[np.arange(len(test)), for_thresholds.argmax(1)]
    if protocol.epoch_on_test:
        return by_epoch.max()
    return by_epoch[validation.max(1).argmax()]


def curves(y: np.ndarray, proba: np.ndarray) -> dict[str, np.ndarray]:
    sweep = Sweep(y.shape[1])
    sweep.update(y, proba)
    return sweep.curves()


def measure(name: str, model: str, seed: int, epochs: int) -> Rows:
    data = data_sets.load(name)
    cut = len(data.val)
    on_validation = []
    on_test = []

    def record(y: np.ndarray, proba: np.ndarray) -> float:
        """As the fit's monitor it sees each epoch. It always improves, so that none is left out."""
        on_validation.append(curves(y[:cut], proba[:cut]))
        on_test.append(curves(y[cut:], proba[cut:]))
        return len(on_test)

    X_watched, y_watched = data.part(np.concatenate([data.val, data.test]))
    options = {"max_epochs": epochs, "monitor": record, "random_state": seed, "verbose": False}
    classifier = RGMPClassifier.paper(**SETTINGS[name][model], **options)
    classifier.fit(*data.part(data.train), X_val=X_watched, y_val=y_watched)

    rows = []
    for chosen, protocol in PROTOCOLS.items():
        row = {"data": name, "model": model, "seed": seed, "chosen_on_test": chosen}
        for metric in F1S:
            validation = np.stack([epoch[metric] for epoch in on_validation])
            test = np.stack([epoch[metric] for epoch in on_test])
            row[metric] = figure(validation, test, protocol)
        rows.append(row | machine(torch.device("cpu")))
    return rows


def table(rows: pd.DataFrame) -> str:
    lines = []
    for name, runs in rows.groupby("data", sort=False):
        published = " / ".join(f"{PUBLISHED[name][metric]:.3f}" for metric in F1S)
        gains = " / ".join(f"{gain:+.1f}" for gain in LDM_PUBLISHED[name][: len(F1S)])
        lines.append([name, "*published; not known*", f"*{published}*", "", f"*{gains}*"])
        for chosen, part in runs.groupby("chosen_on_test", sort=False):
            scores = part.set_index(["model", "seed"])[F1S]
            percent = 100 * (scores.loc[WITH] / scores.loc[WITHOUT] - 1)
            line = [name, chosen]
            for model in (WITH, WITHOUT):
                line.append(" / ".join(f"{mean:.3f}" for mean in scores.loc[model].mean()))
            gains = [f"{percent[f1].mean():+.1f} ± {percent[f1].sem():.1f}" for f1 in F1S]
            lines.append([*line, " / ".join(gains)])
    columns = ["data", "chosen on test rows", WITH, WITHOUT, "the module's gain, in percent"]
    return f"{markdown(pd.DataFrame(lines, columns=columns))}\n\n{caption(rows)}"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=list(SETTINGS), choices=list(SETTINGS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=50)
    add_output_options(parser)
    args = parser.parse_args(argv)
    records = []
    for name in args.data:
        for seed in range(args.seeds):
            print(f"{name}, seed {seed}", flush=True)
            records += measure(name, WITH, seed, args.epochs)
            records += measure(name, WITHOUT, seed, args.epochs)
    publish("protocols", table(save("protocols", records, args)), args)


if __name__ == "__main__":
    main()
