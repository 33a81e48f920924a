"""How much known labels help the others."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from studies.data import Data
from studies.results import Scores
from torch_rgmp import RGMPClassifier, metrics
from torch_rgmp.estimators.experts import Network
from torch_rgmp.features import Scaled
from torch_rgmp.training import TrainConfig, predict_proba, train

COUNTS = (1, 2, 3)


class TaggedMLP(nn.Module):
    """One of the recipe's networks, with the known tags as further inputs."""

    def __init__(self, like: Network) -> None:
        super().__init__()
        self.network = Network(**like.options)
        self.tags = nn.Parameter(torch.zeros(2 * like.out.out_features, like.out.in_features))

    def forward(self, x: Tensor, known: Tensor | None = None) -> Tensor:
        if known is None:
            return self.network(x)
        confirmed = (known == 1).float()
        rejected = (known == 0).float() / known.size(1) ** 0.5
        from_tags = torch.cat([confirmed, rejected], dim=1) @ self.tags

        def add_tags(_layer: nn.Module, _inputs: Any, from_features: Tensor) -> Tensor:
            return from_features + from_tags

        # A hook on the first layer leaves all else as the recipe has it, with one layer or two.
        with self.network.encoder.linear.register_forward_hook(add_tags):
            return self.network(x)


def _precision(data: Data, predict: Callable[[Any, Any], np.ndarray], seed: int) -> Scores:
    """Precision at 1 among the other labels, on the rows that have more than `count` true ones."""
    X, y = data.part(data.test)
    # Each row's true labels get the first ranks, in a random order.
    priority = np.random.default_rng(seed).random(y.shape) * y
    rank = (-priority).argsort(1).argsort(1)
    plain = predict(X, None)
    scores = {}
    for count in COUNTS:
        rows = np.flatnonzero(y.sum(1) > count)
        if len(rows):
            shown = rank[rows] < count
            others = np.where(shown, np.nan, y[rows])
            known = np.where(shown, 1, np.nan)
            scores[f"ignoring_{count}"] = metrics.precision_at_k(others, plain[rows])
            scores[f"given_{count}"] = metrics.precision_at_k(others, predict(X[rows], known))
    return scores


def _iterated(classifier: RGMPClassifier, X: Any, rounds: int = 6) -> np.ndarray:
    """Decide the clear labels, then feed back the surest remaining one, again and again."""
    proba = classifier.predict_proba(X)
    known = np.where(proba < 0.02, 0, np.nan)
    rows = np.arange(len(proba))
    for _ in range(rounds):
        surest = np.where(np.isnan(known), np.abs(proba - 0.5), -1).argmax(1)
        known[rows, surest] = proba[rows, surest] > 0.5
        proba = classifier.predict_proba(X, known=known)
    return classifier.decide(proba, metric="subset_accuracy")


def ours(data: Data, classifier: RGMPClassifier, seed: int) -> Scores:
    X, y = data.part(data.test)
    scores = _precision(data, lambda X, known: classifier.predict_proba(X, known=known), seed)
    return scores | {"iterated_subset": metrics.subset_accuracy(y, _iterated(classifier, X))}


def mlp(data: Data, classifier: Any, seed: int) -> Scores:
    """Trained like the recipe's networks, but stopped early on the validation rows."""
    experts = classifier.model_.experts
    torch.manual_seed(seed)
    model = TaggedMLP(experts.networks[0])
    model.network.out.bias.data = classifier.model_.head.rates.logit().cpu()
    first_stage = classifier.history_[0]["stage"]
    config = TrainConfig(
        max_epochs=sum(record["stage"] == first_stage for record in classifier.history_),
        learning_rate=2e-3,
        weight_decay=0.1,
        decoupled=True,
        schedule="one_cycle",
        patience=10,
        monitor="loss",
        reveal=0.5,
        seed=seed,
        verbose=False,
    )
    scaled = Scaled(experts.scaler, model)
    train(scaled, *data.part(data.train), *data.part(data.val), config=config)
    return _precision(data, lambda X, known: predict_proba(scaled, X, known=known), seed)
