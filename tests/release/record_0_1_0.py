"""Record a release: its API, its flags, and small files of each kind that it stores.

The files stand for what users hold, so they are never written again. This script shows how
release 0.1.0 (commit 17aaef9) made them, with a checkout of that commit in RELEASE:

    PYTHONPATH=RELEASE python tests/release/record_0_1_0.py
"""

import json
import shutil
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from cases_0_1_0 import COMMANDS, QUIET, RECIPES, STORED, modules

import torch_rgmp
from torch_rgmp import RGMPClassifier, load
from torch_rgmp.cli import main
from torch_rgmp.graph import Relation
from torch_rgmp.training.checkpoint import Checkpoint
from torch_rgmp.training.loop import Trainer

RELEASE = STORED / "0.1.0"
RNG = np.random.default_rng(0)
X = RNG.normal(size=(24, 2)).round(2)
Y = np.stack([X[:, 0] > 0, X.sum(1) > 0, X[:, 0] < -0.3], axis=1).astype(int)


def write_command_inputs():
    words = ["Weizen harvest", "crude-oil prices", "café 2nd_quarter", "小麦 价格 🌾"]
    rows = range(len(X))
    tags = [[tag for tag, on in zip("abc", row, strict=True) if on] for row in Y]
    table = {
        "id": [f"{i:04d}" for i in rows],
        "price": [f"{12.5 + 3 * x:.2f}".replace(".", ",") for x in X[:, 0]],
        "count": ["" if i % 7 == 3 else str(round(40 + 9 * x)) for i, x in enumerate(X[:, 1])],
        "day": [f"{1 + i:02d}.{1 + i % 12:02d}.{2020 + i % 3}" for i in rows],
        "in stock": ["yes" if x > 0 else "no" for x in X[:, 1]],
        "checked": ["TRUE" if i % 3 else "FALSE" for i in rows],
        "colour": [["Red", "red ", "blue", "", "grün"][i % 5] for i in rows],
        "title": [f"A note on {words[2 * a + b]}, it's no. {i}" for i, (a, b, _) in enumerate(Y)],
        "weight": [1 + i % 2 for i in rows],
        "tags": ["|".join(row) for row in tags],
    }
    pd.DataFrame(table).to_csv("table.csv", sep=";", index=False)
    columns = pd.DataFrame(X, columns=["u", "v"]).assign(
        code=[f"0{i % 3}" for i in rows], on=[f"2024-03-{1 + i:02d}" for i in rows]
    )
    columns[["tag_a", "tag_b", "tag_c"]] = Y
    columns.to_csv("columns.csv", index=False)
    header = ["@relation generated", "@attribute u numeric", "@attribute v numeric"]
    header += [*(f"@attribute {label} {{0,1}}" for label in "abc"), "@data"]
    lines = [f"{{0 {u},1 {v},2 {a},3 {b},4 {c}}}" for (u, v), (a, b, c) in zip(X, Y, strict=True)]
    Path("matrix.arff").write_text("\n".join([*header, *lines, ""]))
    labels = [",".join(map(str, np.flatnonzero(row))) for row in Y]
    lines = [f"{own} 1:{u} 2:{v}\n" for own, (u, v) in zip(labels, X, strict=True)]
    Path("matrix.libsvm").write_text("".join(lines))


def record_commands(folder):
    folder.mkdir()
    with chdir(folder):
        write_command_inputs()
        for name, (file, options) in COMMANDS.items():
            model, small = f"{name}.safetensors", ["--channels", "4", "--max-epochs", "3", "-q"]
            # Fewer trees and hidden units than the recipe's, to keep the file small.
            with small_experts():
                assert not main(["fit", file, *options.split(), *small, "-o", model])
            assert not main(["predict", model, file, "--probabilities", "-o", f"{name}-proba.csv"])
            assert not main(["predict", model, file, "-o", f"{name}-tags.csv"])
            with open(f"{name}-scores.json", "w") as scores, mock.patch("sys.stdout", scores):
                assert not main(["evaluate", model, file, "--json"])


def small_experts():
    from torch_rgmp.estimators.stack import experts, sizes

    plan = sizes.Sizes(hidden=8, epochs=3, networks=2, fold_rows=12, kernel_rows=24, trees=20)
    return mock.patch.object(experts, "choose_sizes", return_value=plan)


def record_relations():
    relations = [
        Relation.hierarchy([("a", "b")]),
        Relation.exclusions([("a", "c")]),
        Relation("follows", [("c", "b")], activation="none", directed=True),
    ]
    classifier = RGMPClassifier(relations=relations, respect_relations=True, channels=4, **QUIET)
    with small_experts():
        classifier.fit(X, Y, label_names=list("abc"))
    classifier.save(path := RELEASE / "relations.safetensors")
    classifier, known = load(path, device="cpu"), [["a"], [], ["c"]] * 8
    torch.save(classifier.model_.state_dict(), RELEASE / "state-dict-default.pt")
    return {
        "proba": classifier.predict_proba(X).tolist(),
        "tags": classifier.predict_tags(X),
        "known": known,
        "proba_given_known": classifier.predict_proba(X, known=known).tolist(),
        "tags_given_known": classifier.predict_tags(X, known=known),
    }


def record_state_dicts():
    torch.manual_seed(0)
    stored = {}
    for name, (module, arguments) in modules().items():
        with torch.no_grad():
            for parameter in module.parameters():  # so that no weight stays at 0 or 1
                parameter.add_(0.3 * torch.randn_like(parameter))
            stored[name] = {"state": module.state_dict(), "output": module.eval()(*arguments)}
    torch.save(stored, RELEASE / "state-dicts.pt")


def fit_until(name, folder, stage=None):
    """Fit with a checkpoint, and stop as Ctrl-C would after two epochs of `stage`."""
    epoch = Trainer.epoch

    def interrupted(trainer, bar):
        if trainer.config.name == stage and len(trainer.history) == 2:
            raise KeyboardInterrupt
        return epoch(trainer, bar)

    torch.manual_seed(0)
    with (
        mock.patch.object(Trainer, "epoch", interrupted),
        mock.patch.object(Checkpoint, "due", return_value=True),
        suppress(KeyboardInterrupt),
    ):
        return RECIPES[name](checkpoint=folder).fit(X, Y)


def record_checkpoints(folder):
    expected = {}
    for name in RECIPES:
        classifier = fit_until(name, folder / name)
        expected[name] = classifier.predict_proba(X).tolist()
        if name != "unseeded":
            fit_until(
                name, folder / f"{name}-half", "training" if name != "default" else "network 2"
            )
    with tempfile.TemporaryDirectory() as scratch:  # its other files are those of "default"
        shutil.copytree(folder / "default", scratch, dirs_exist_ok=True)
        Path(scratch, "graph.pt").unlink()
        fit_until("default", scratch, "graph")
        (folder / "default-half-graph").mkdir()
        shutil.copy(Path(scratch, "graph.pt"), folder / "default-half-graph")
    return expected


if __name__ == "__main__":
    assert torch_rgmp.__version__ == "0.1.0"
    record_commands(RELEASE / "command")  # which refuses to run a second time
    record_state_dicts()
    expected = {"X": X.tolist(), "y": Y.tolist(), "relations": record_relations()}
    expected["checkpoints"] = record_checkpoints(RELEASE / "checkpoints")
    (RELEASE / "expected.json").write_text(json.dumps(expected) + "\n")
