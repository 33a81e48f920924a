"""The default recipe on raw text, with its options, beside what a user would run instead."""

import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from studies import peers
from studies.data import Data
from studies.results import Results, Scores, score_test
from torch_rgmp import RGMPClassifier
from torch_rgmp.features import TextEncoder

_ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
OURS = ("text-encoder", "text-encoder-store-rows", "fine-tune-store-rows")
MODELS = (*OURS, "fasttext", "encoder-logistic")
_LBFGS_STEPS = 100
_BIAS_GAIN = 3  # the bias has no penalty, and would otherwise be the slowest to settle
_FASTTEXT_THREADS = 12  # each initialises a tenth of the weights, so fewer leave some as garbage
_FASTTEXT_EPOCHS = {True: (10, 25, 100), False: (25, 100, 400)}  # by whether the set is large


def fitted_scores(data: Data, classifier: RGMPClassifier, fit_seconds: float) -> Scores:
    """The test scores, the model file's size, and the CPU time to fit and to predict."""
    X, y = data.part(data.test)
    started = time.process_time()
    classifier.predict_proba(X)
    speed = len(y) / (time.process_time() - started)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        classifier.save(path)
        size = path.stat().st_size / 1e6
    return classifier.evaluate(X, y) | {"cpu_s": fit_seconds, "rows_per_s": speed, "mb": size}


def fit_and_score(data: Data, classifier: RGMPClassifier) -> Scores:
    """Fit on the whole training file, and return the `fitted_scores`."""
    started = time.process_time()
    classifier.fit(*data.part(data.full), label_names=data.names)
    return fitted_scores(data, classifier, time.process_time() - started)


def encoder_for(data: Data) -> str:
    return _MULTILINGUAL if data.name.endswith("-deu") else _ENGLISH


def recipe_for(store_rows: bool) -> str:
    """Stored rows are measured with the kernels that use them, and so never with a shortlist."""
    return "default" if store_rows else "auto"


def _ours(data: Data, model: str, seed: int) -> Scores:
    store_rows = model.endswith("store-rows")
    classifier = RGMPClassifier(
        recipe=recipe_for(store_rows),
        text_encoder=encoder_for(data),
        fine_tune=model.startswith("fine-tune"),
        store_rows=store_rows,
        random_state=seed,
        verbose=False,
    )
    return fit_and_score(data, classifier)


def _fasttext(
    texts: np.ndarray, y: np.ndarray, new: np.ndarray, seed: int, **options: Any
) -> np.ndarray:
    import fasttext

    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        for text, row in zip(texts, y, strict=True):
            print(*(f"__label__{label}" for label in np.flatnonzero(row)), text, file=file)
        file.flush()
        sizes = {"dim": 50, "bucket": 200_000, "thread": _FASTTEXT_THREADS, "verbose": 0}
        model = fasttext.train_supervised(file.name, loss="ova", seed=seed, **sizes, **options)
    proba = np.zeros((len(new), y.shape[1]))
    for row, labels, values in zip(proba, *model.predict(list(new), k=-1), strict=True):
        row[[int(label.removeprefix("__label__")) for label in labels]] = values
    return proba.clip(max=1)


def logistic(X: np.ndarray, y: np.ndarray, new: np.ndarray, seed: int, C: float) -> np.ndarray:
    """One-vs-rest, for all labels at once: scikit-learn would take an hour over cooking's 733."""
    x = torch.from_numpy(X).double()
    target = torch.from_numpy(y).double()
    x_new = torch.from_numpy(new).double()
    rates = (target.sum(0) + 0.5) / (len(x) + 1)
    scale = (len(x) * rates * (1 - rates) + 1 / C).rsqrt()  # so that all labels curve alike
    weights = torch.zeros(x.size(1) + 1, len(rates), dtype=x.dtype, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weights], max_iter=_LBFGS_STEPS, history_size=20, line_search_fn="strong_wolfe"
    )

    def logits(rows: torch.Tensor) -> torch.Tensor:
        return rows @ (scale * weights[1:]) + _BIAS_GAIN * scale * weights[0] + rates.logit()

    def objective() -> torch.Tensor:
        optimizer.zero_grad()
        loss = binary_cross_entropy_with_logits(logits(x), target, reduction="sum")
        loss = loss + (scale * weights[1:]).square().sum() / (2 * C)
        loss.backward()
        return loss

    optimizer.step(objective)
    return logits(x_new).detach().sigmoid().numpy()


def _inputs_of_peer(data: Data, model: str) -> np.ndarray:
    texts = data.X.iloc[:, 0].fillna("")
    if model == "fasttext":  # which splits at spaces alone
        tokens = texts.str.lower().str.findall(r"\w+|[^\w\s]")
        return tokens.str.join(" ").to_numpy(object)
    encoder = TextEncoder.open(encoder_for(data), "cpu", False)
    means, _maxima = np.hsplit(encoder.embed(texts.tolist()), 2)
    of_training = means[data.full]
    return (means - of_training.mean(0)) / of_training.std()  # some dimensions never vary


def _peer(data: Data, model: str, seed: int) -> Scores:
    """Tuned on folds, as the other peers are, and then refitted."""
    started = time.process_time()
    X = _inputs_of_peer(data, model)
    large = len(data.full) > peers.LARGE
    if model == "fasttext":
        fit = _fasttext
        epochs = _FASTTEXT_EPOCHS[large]
        grid = [{"epoch": count, "lr": 0.5, "wordNgrams": n} for count in epochs for n in (1, 2)]
    else:
        fit = logistic
        grid = [{"C": C} for C in (0.003, 0.02, 0.15, 1)]

    folds = np.array_split(np.random.default_rng(seed).permutation(data.full), 5)
    if large:
        folds = folds[:1]
    held_y = data.y[np.concatenate(folds)]
    trials = []
    for options in grid:
        of_folds = []
        for fold in folds:
            rest = np.setdiff1d(data.full, fold)
            of_folds.append(fit(X[rest], data.y[rest], X[fold], seed, **options))
        trials.append(peers.Trial(options, np.vstack(of_folds)))
    best = peers.best_trial(trials, held_y)

    proba = fit(X[data.full], data.y[data.full], X[data.test], seed, **best.options)
    scores = score_test(data, proba, held_y, best.held_proba)
    return scores | {"cpu_s": time.process_time() - started}


def run(results: Results, data: Data, models: list[str], seeds: range) -> None:
    for seed in seeds:
        for model in models:
            work = _ours if model in OURS else _peer
            results.run(data, model, seed, partial(work, data, model, seed))
