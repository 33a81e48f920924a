"""Record small files of each kind that release 0.2.0 stores.

The files stand for what users hold, so they are never written again. This script shows how that
release (commit bc877be) made them, with a checkout of that commit in RELEASE:

    PYTHONPATH=RELEASE python tests/release/record_0_2_0.py
"""

import json
import shutil
import string
import tempfile
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from unittest import mock

import cases_0_2_0 as cases
import numpy as np
import pandas as pd
import torch
import transformers
from sklearn.linear_model import LogisticRegression
from torch_rgmp.experts import _forest, _networks

from torch_rgmp import LaMPClassifier, RGMPClassifier, RGMPRefiner, load
from torch_rgmp.cli import main
from torch_rgmp.estimators import model_file
from torch_rgmp.graph import Relation
from torch_rgmp.training.checkpoint import Checkpoint
from torch_rgmp.training.loop import Trainer

RELEASE = Path(__file__).resolve().parent / "stored" / "0.2.0"


@contextmanager
def small_experts():
    """Fewer trees and hidden units than the recipe's, to keep a file small."""
    with (
        mock.patch.multiple(_networks, _HIDDEN=8, _NARROW_HIDDEN=8),
        mock.patch.multiple(_forest, _MIN_TREES=20, _MAX_TREES=20),
    ):
        yield


def write_text_encoder(folder):
    """A tiny untrained BERT that spells out every word."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
    words += [f"##{letter}" for letter in string.ascii_lowercase]
    config = transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=8,
        max_position_embeddings=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=8,
    )
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(words))


def estimators(text_encoder):
    quiet = cases.QUIET
    relations = [
        Relation.hierarchy([("wheat", "crude_oil")]),
        Relation.exclusions([("wheat", "café")]),
    ]
    return {
        "text": RGMPClassifier(label_descriptions={"café": "coffee with lait"}, **quiet),
        "text-no-rows": RGMPClassifier(store_rows=False, **quiet),
        "text-encoder": RGMPClassifier(text_encoder=text_encoder, fine_tune=True, **quiet),
        "table": RGMPClassifier(**quiet),
        "embedded": RGMPClassifier(**quiet),
        "hashed": RGMPClassifier(**quiet),
        # The relations are not obeyed, as by that release's default.
        "relations": RGMPClassifier(relations=relations, **quiet),
        "refiner": RGMPRefiner(relations=relations, coherent=True, **quiet),
        "refiner-estimator": RGMPRefiner(LogisticRegression(), **quiet),
        "paper": RGMPClassifier.paper(**cases.SMALL),
        "encoder": RGMPClassifier(encoder=torch.nn.Linear(2, 4), **cases.SMALL),
        "lamp": LaMPClassifier(num_steps=1, encoder_layers=1, **cases.SMALL),
    }


def record_models(folder, text_encoder):
    folder.mkdir()
    expected = {}
    for name, estimator in estimators(text_encoder).items():
        rows = cases.MODELS[name]
        with small_experts():
            estimator.fit(rows, cases.Y, label_names=cases.NAMES)
        estimator.metadata_["owner"] = "ops"
        estimator.save(folder / f"{name}.safetensors")
        expected[name] = {
            "proba": rounded(estimator.predict_proba(rows)),
            "tags": estimator.predict_tags(rows),
            "proba_given_known": rounded(estimator.predict_proba(rows, known=cases.KNOWN)),
            "tags_given_known": estimator.predict_tags(rows, known=cases.KNOWN),
            "tags_at_precision": estimator.predict_tags(rows, min_precision=0.5),
            "held_out": estimator.held_out_,
        }
    torch.save(load(folder / "table.safetensors").model_.state_dict(), folder / "table-state.pt")
    return expected


def rounded(proba):
    return proba.astype(float).round(7).tolist()


def write_command_inputs():
    tags = [np.compress(labels, cases.NAMES).tolist() for labels in cases.Y]
    joined = ["|".join(row) for row in tags]
    table = cases.TABLE.assign(weight=[1, 2] * 30, tags=joined)
    table.to_csv("table.csv", sep=";", decimal=",", index=False)
    headless = pd.DataFrame({"text": cases.TEXTS, "tags": joined})
    headless.to_csv("headless.tsv", sep="\t", header=False, index=False)
    cases.SCORES.assign(tags=joined).to_csv("scores.csv", index=False)
    with open("notes.txt", "w", encoding="utf-8") as file:
        for row, text in zip(tags, cases.TEXTS, strict=True):
            print(*(f"__label__{tag}" for tag in row or ["other"]), text.strip(), file=file)


def record_commands(folder):
    folder.mkdir()
    with chdir(folder), small_experts():
        write_command_inputs()
        for name, (file, arguments) in cases.COMMANDS.items():
            command, *options = arguments.split()
            model = f"{name}.safetensors"
            assert not main([command, file, *options, "--max-epochs", "3", "-q", "-o", model])
            assert not main(["predict", model, file, "--probabilities", "-o", f"{name}-proba.csv"])
            assert not main(["predict", model, file, "-o", f"{name}-tags.csv"])
            with open(f"{name}-scores.json", "w") as scores, mock.patch("sys.stdout", scores):
                assert not main(["evaluate", model, file, "--json"])


def fit_until(name, folder, stage=None):
    """Fit with a checkpoint, and stop as Ctrl-C would after two epochs of `stage`."""
    epoch = Trainer.epoch

    def interrupted(trainer, bar):
        if trainer.config.name == stage and len(trainer.history) == 2:
            raise KeyboardInterrupt
        return epoch(trainer, bar)

    torch.manual_seed(0)
    estimator, data = cases.checkpointed(name, folder)
    with (
        mock.patch.object(Trainer, "epoch", interrupted),
        mock.patch.object(Checkpoint, "due", return_value=True),
        suppress(KeyboardInterrupt),
    ):
        return rounded(estimator.fit(*data).predict_proba(data[0]))


def record_checkpoints(folder):
    expected = {name: fit_until(name, folder / name) for name in cases.CHECKPOINTS}
    fit_until("default", folder / "default-half", "network 2")
    for name in ("paper", "encoder", "lamp"):
        fit_until(name, folder / f"{name}-half", "training")
    return expected


if __name__ == "__main__":
    assert model_file.FORMAT_VERSION == 2
    RELEASE.mkdir()  # which refuses to run a second time
    write_text_encoder(RELEASE / "text-encoder")
    with tempfile.TemporaryDirectory() as scratch:  # the model file names the encoder's folder
        text_encoder = shutil.copytree(RELEASE / "text-encoder", Path(scratch, "text-encoder"))
        expected = {"models": record_models(RELEASE / "models", text_encoder)}
    record_commands(RELEASE / "command")
    expected["checkpoints"] = record_checkpoints(RELEASE / "checkpoints")
    (RELEASE / "expected.json").write_text(json.dumps(expected) + "\n")
