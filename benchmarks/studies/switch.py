"""A shortlist against scoring all labels, on a held-out fifth of the training rows."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from studies.data import Data
from studies.results import Results, Scores
from studies.text import encoder_for, fit_and_score
from torch_rgmp import RGMPClassifier

MODELS = ("switch", "switch-encoder")
RECIPES = ("default", "shortlist")  # each is the setting of a run


def _held_out_split(data: Data, seed: int) -> Data:
    """The set with a fifth of its training rows as test rows, and as raw text if it has any."""
    rows = np.random.default_rng(seed).permutation(data.full)
    held_out, others = np.split(rows, [len(rows) // 5])
    X = data.X if data.texts is None else pd.Series(data.texts)
    return replace(data, X=X, full=others, test=held_out)


def _scores(data: Data, model: str, recipe: str, seed: int) -> Scores:
    data = _held_out_split(data, seed)
    encoder = encoder_for(data) if model == "switch-encoder" else None
    classifier = RGMPClassifier(
        recipe=recipe, text_encoder=encoder, random_state=seed, verbose=False
    )
    scores = fit_and_score(data, classifier)
    y = data.y[data.full]
    return scores | {"labels": y.shape[1], "labels_per_row": (y == 1).sum() / len(y)}


def run(results: Results, data: Data, models: list[str], seeds: range) -> None:
    for seed in seeds:
        for model in models:
            for recipe in RECIPES:
                work = partial(_scores, data, model, recipe, seed)
                results.run(data, model, seed, work, setting=recipe)
