"""The data and estimators that `record_0_2_0.py` gave that release, and the tests give today's."""

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from torch_rgmp import LaMPClassifier, RGMPClassifier

_RNG = np.random.RandomState(0)  # its stream is frozen, unlike that of `default_rng`
X = _RNG.normal(size=(60, 2)).round(2)
Y = np.stack([X[:, 0] > 0, X.sum(1) > 0, X[:, 0] < -0.3], axis=1).astype(int)
NAMES = ["wheat", "crude_oil", "café"]
KNOWN = [["wheat"], [], ["café"]] * 20

_WORDS = ["wheat harvest", "oil prices", "café au lait"]
_PLACES = ["north", "south", "east", "west", "coast"]
TEXTS = [
    f"{', '.join(np.compress(labels, _WORDS))} in the {_PLACES[row % 5]}, day {row % 7}"
    for row, labels in enumerate(Y)
]
TABLE = pd.DataFrame(
    {
        "id": [f"{row:04d}" for row in range(60)],
        "price": np.where(np.arange(60) % 9 == 4, np.nan, X[:, 0]),
        "colour": [["Red", "blue", None, "grün"][row % 4] for row in range(60)],
        "day": [f"{1 + row % 28:02d}.{1 + row % 12:02d}.2024" for row in range(60)],
        "in stock": ["yes" if value > 0 else "no" for value in X[:, 1]],
        "note": TEXTS,
    }
)
_VECTORS = X @ _RNG.normal(size=(2, 32)) + _RNG.normal(size=(60, 32))
EMBEDDED = pd.DataFrame(_VECTORS.round(2)).add_prefix("emb_").assign(price=X[:, 0])
_BUCKETS = 1000 * np.arange(3) + 7 * Y + 30_000 * (_RNG.uniform(size=Y.shape) < 0.2)
HASHED = sparse.csr_array(
    (np.ones(Y.size), (np.arange(60).repeat(3), _BUCKETS.ravel())), shape=(60, 40_000)
)
_NOISY = Y + _RNG.normal(size=(2, *Y.shape))
SCORES = pd.concat(
    [
        pd.DataFrame(_NOISY[0].round(2), columns=NAMES).add_prefix("svm_"),
        pd.DataFrame((0.5 + _NOISY[1] / 5).clip(0, 1).round(2), columns=NAMES).add_suffix("_net"),
    ],
    axis=1,
)

#: Each stored model file, with the rows that it was fitted on and is asked about.
MODELS = {
    "text": TEXTS,
    "text-no-rows": TEXTS,
    "text-encoder": TEXTS,
    "table": TABLE,
    "embedded": EMBEDDED,
    "hashed": HASHED,
    "relations": X,
    "refiner": SCORES,
    "refiner-estimator": X,
    "paper": TABLE,
    "encoder": X,
    "lamp": X,
}

QUIET = {"channels": 4, "max_epochs": 4, "device": "cpu", "verbose": False, "random_state": 0}
SMALL = {**QUIET, "batch_size": 8, "dropout": 0.0}


def checkpointed(name, folder):
    """The unfitted estimator of a stored checkpoint folder, and the arguments of its `fit`."""
    if name == "default":
        return RGMPClassifier(checkpoint=folder, store_rows=True, **QUIET), (X[:24], Y[:24])
    if name == "text":
        return RGMPClassifier(checkpoint=folder, store_rows=True, **QUIET), (TEXTS[:24], Y[:24])
    if name == "encoder":
        return RGMPClassifier(checkpoint=folder, encoder=torch.nn.Linear(2, 4), **SMALL), (X, Y)
    if name == "lamp":
        return LaMPClassifier(checkpoint=folder, num_steps=1, encoder_layers=1, **SMALL), (X, Y)
    if name == "unseeded":
        return RGMPClassifier.paper(checkpoint=folder, **SMALL | {"random_state": None}), (X, Y)
    assert name == "paper"
    return RGMPClassifier.paper(checkpoint=folder, **SMALL), (X, Y)


CHECKPOINTS = ["default", "text", "paper", "encoder", "lamp", "unseeded"]

MEASURED = np.hstack([X, np.random.RandomState(1).normal(size=(60, 4)).round(2)])
#: Stored folders of fits with copies that that release did not look for: the estimator, and the
#: numbers of the training rows and of the validation rows.
WITH_COPIES = {
    "default-some-copies": ("default", np.r_[0:24], np.r_[14:60]),
    "paper-some-copies": ("paper", np.r_[0:24], np.r_[14:60]),
    "paper-only-copies": ("paper", np.r_[0:24], np.r_[0:24]),
    "encoder-repeated-rows": ("encoder", np.r_[0:60, 0:20], None),
}


def with_copies(stored_as, folder):
    """The unfitted estimator of such a folder, and the keyword arguments of its `fit`."""
    name, training, validation = WITH_COPIES[stored_as]
    estimator, _ = checkpointed(name, folder)
    if name == "encoder":
        estimator.set_params(encoder=torch.nn.Linear(6, 4))
    arguments = {"X": MEASURED[training], "y": Y[training]}
    if validation is not None:
        arguments.update(X_val=MEASURED[validation], y_val=Y[validation])
    return estimator, arguments


#: Each model that `rgmp` wrote: the file that it was fitted on, and the command's arguments.
COMMANDS = {
    "table": ("table.csv", "fit --labels tags --tag-separator | --sample-weight weight"),
    "headless": ("headless.tsv", "fit --labels 2 --header-row 0 --tag-separator |"),
    "fasttext": ("notes.txt", "fit"),
    "refiner": ("scores.csv", "refine --labels tags --tag-separator |"),
}
