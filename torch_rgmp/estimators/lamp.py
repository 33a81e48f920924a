"""The LaMP classifier."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from torch_rgmp._utils.typing import Device, FilePath, Labels, Monitor, Numbers, RandomState, Rows
from torch_rgmp.estimators.base import MultiLabelClassifier
from torch_rgmp.estimators.recipes import RECIPES, Recipe
from torch_rgmp.graph import LabelGraph
from torch_rgmp.nn import LaMPTrace
from torch_rgmp.training.batches import count_rows
from torch_rgmp.training.predict import device_of
from torch_rgmp.training.takers import taker


class LaMPClassifier(MultiLabelClassifier):
    """Label message passing (LaMP) as a classifier. At 512 channels it is its authors' recipe.

    Wide and mostly zero features are read as a set of words, and others as one token. Parameters
    not listed here are those of `LaMP` and `RGMPClassifier`.

    Args:
        graph: `"pr"` (labels that co-occur in training), `"el"` (no edges), `"fc"` (all edges),
            or a `LabelGraph`.
        encoder_layers: By default 2; but 0 for words below 512 channels.
        word_dropout: By default 0; but 0.3 below 512 channels.
        learning_rate: By default 2e-4 from 512 channels on, rising to 1.6e-3 at 128, and to 2e-3.
        reveal: As for `RGMPClassifier`. The default of 0 does not learn to use `known`.

    Examples:
        >>> from sklearn.datasets import make_multilabel_classification
        >>> from torch_rgmp import LaMPClassifier
        >>> X, y = make_multilabel_classification(60, n_classes=4, random_state=0)
        >>> clf = LaMPClassifier(channels=16, max_epochs=2, verbose=False).fit(X, y)
        >>> clf.predict_proba(X[:3]).shape
        (3, 4)
    """

    _stored_as = "LaMPClassifier"

    def __init__(
        self,
        *,
        graph: LabelGraph | str = "pr",
        channels: int = 512,
        num_steps: int = 2,
        encoder_layers: int | None = None,
        heads: int = 4,
        dropout: float = 0.2,
        max_tokens: int = 512,
        word_dropout: float | None = None,
        loss: str = "bce",
        pos_weight: Numbers | None = None,
        reveal: float = 0.0,
        max_epochs: int = 50,
        batch_size: int = 32,
        learning_rate: float | None = None,
        patience: int | None = 5,
        monitor: Monitor | None = None,
        max_time: float | None = None,
        validation_fraction: float = 0.1,
        metric: str = "example_f1",
        decision: str | None = None,
        store_rows: bool = False,
        column_types: Mapping[str, str] | None = None,
        device: Device = None,
        precision: str = "auto",
        compile: bool = False,
        checkpoint: FilePath | None = None,
        verbose: bool = True,
        random_state: RandomState = None,
    ) -> None:
        self.graph = graph
        self.channels = channels
        self.num_steps = num_steps
        self.encoder_layers = encoder_layers
        self.heads = heads
        self.dropout = dropout
        self.max_tokens = max_tokens
        self.word_dropout = word_dropout
        self.loss = loss
        self.pos_weight = pos_weight
        self.reveal = reveal
        self.max_epochs = max_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.patience = patience
        self.monitor = monitor
        self.max_time = max_time
        self.validation_fraction = validation_fraction
        self.metric = metric
        self.decision = decision
        self.store_rows = store_rows
        self.column_types = column_types
        self.device = device
        self.precision = precision
        self.compile = compile
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state

    def _recipe(self) -> Recipe[Any]:
        return RECIPES["lamp"]

    def trace(self, X: Rows, *, known: Labels | None = None) -> LaMPTrace:
        """The intermediate predictions and attention weights for a few rows, on the CPU."""
        X, known = self._prepared(X, known)
        model: Any = self.model_
        device = device_of(model)
        rows = np.arange(count_rows(X))
        x = taker(X, device)(rows)
        given = None
        if known is not None:
            given = taker(known, device)(rows)
        with torch.no_grad():
            trace = model.network.trace(model.scaler(x), known=given)
        return LaMPTrace(*(part.cpu() for part in trace))
