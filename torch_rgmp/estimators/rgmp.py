"""The RGMP classifier."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import pandas as pd
from torch import nn
from torch_geometric.data.data import BaseData

from torch_rgmp._utils.typing import Device, FilePath, Labels, Monitor, Numbers, RandomState, Rows
from torch_rgmp.decisions import Adjustments
from torch_rgmp.estimators._predictor import DeclaredRelations
from torch_rgmp.estimators.base import MultiLabelClassifier
from torch_rgmp.estimators.recipes import RECIPES, Recipe, needs_shortlist, rgmp_recipe
from torch_rgmp.estimators.shortlist import OneShortlist, ShortlistRGMP
from torch_rgmp.estimators.storage import began_with_all_labels
from torch_rgmp.explain import Explanation, explain_row
from torch_rgmp.features import Features, FeatureScaler, RowParts
from torch_rgmp.graph import LabelGraph, Relation


class GraphClassifier(MultiLabelClassifier):
    """What the estimators with pull and push edges share: declared relations, and explanations."""

    respect_relations: bool
    coherent: bool = False

    def _adjustments(self, relations: DeclaredRelations, unobserved: Sequence[int]) -> Adjustments:
        if self.respect_relations or self.coherent:
            return Adjustments(unobserved, relations.constraints, self.coherent)
        return Adjustments(unobserved)

    def _row_parts(self, X: Rows) -> RowParts | None:
        """What an explanation can leave out of a one-row `X`."""
        scalers = (part for part in self.model_.modules() if isinstance(part, FeatureScaler))
        return RowParts.of(self.features_, X, any(scaler.words for scaler in scalers))

    def explain(
        self,
        row: Rows | pd.Series | BaseData,
        *,
        top_k: int = 5,
        known: Labels | None = None,
        node: int | None = None,
    ) -> Explanation:
        """The words, columns and other labels that raised and lowered one row's best labels.

        Args:
            row: One row of `X`: a 1-D array, a Series, a dict of column values, a text or a PyG
                `Data`; or an `X` with one row.
            top_k: How many labels to explain.
            known: The row's known labels: a vector as in `predict_proba`, or a list of tags.
            node: For a model of nodes, the one to explain; `row` is then the whole graph.
        """
        X, known = self._one_row(row, known)
        if self._spec.get("nodes", False) != (node is not None):
            raise ValueError("name the `node` if, and only if, the model was fitted on one graph")
        given = None if known is None else self._scoring().known_values(known)
        if node is None:
            parts = self._row_parts(self.features_.as_batch(row))
        else:  # a node is explained within its whole graph
            X = row
            parts = None
        explain = partial(
            explain_row,
            X=X,
            top_k=top_k,
            known=given,
            row=node,
            parts=parts,
            transform=partial(self.features_.transform, owner=type(self).__name__),
            adjust=partial(self._fitted_adjustments().proba, known=given),
        )
        if not isinstance(self.model_, ShortlistRGMP):
            return explain(self.model_, self.graph_)
        held = OneShortlist(self.model_, self.graph_, X, known)
        found = explain(held, held.graph)
        places_in_whole = held.edges[found.edges["edge"].to_numpy(int)]
        return replace(found, edges=found.edges.assign(edge=places_in_whole), graph=self.graph_)


class RGMPClassifier(GraphClassifier):
    """A multi-label classifier that passes messages along pull and push edges between labels.

    With no arguments it sizes a bag of networks, kernel ridge regression, extra trees and logistic
    regression to the data, and trains the graph layers on their held-out scores. With very many
    labels it ranks a shortlist of them for each row instead. With `encoder`, or from `paper()`, it
    trains one network from end to end. A parameter left at `None` takes the recipe's value, and
    one that the recipe cannot use gives a warning.

    Args:
        recipe: `"default"`, which scores all labels; `"shortlist"`; `"encoder"`; `"paper"` for the
            paper's model and training; or `"auto"`, which is `"encoder"` if you give one, and
            otherwise chooses between the first two by the size and kind of the data.
        encoder: Your own module, giving `[B, h]` or `[B, L, channels]`. A copy is trained.
        text_encoder: A Hugging Face name or a folder. That pretrained encoder reads the columns of
            text, for further experts. It needs the `text` extra.
        fine_tune: Whether to also train a copy of `text_encoder`, which the model file then holds.
        label_descriptions: What some labels mean, by their names. Like the names themselves, these
            are matched with the text.
        store_rows: Whether the model may hold its training rows, and what only one or two of them
            have. That can add a little accuracy, but the model file then gives the data away.
        graph: A `LabelGraph` to use as it is. By default one is found in the training labels.
        percentiles: Find the graph by these percentiles of phi. The paper's is `(5, 95)`.
        top_k: Find it from each label's `k` strongest pairs of each sign. The default is 16.
        relations: `Relation` objects to add to the graph.
        respect_relations: Whether decisions obey their implications and exclusions.
        coherent: Whether probabilities do too: no label is more probable than one that it implies,
            and what follows from a known label is certain.
        channels: Size of each label's state.
        num_layers: Rounds of message passing; 0 for none.
        dropout: Rate in the graph layers, and in the paper's encoder.
        residual: Whether the graph layers have residual connections.
        composition: As for `RGMPConv`.
        aggr: As for `RGMPConv`.
        readout: `"flat"` or `"label"`, as for `RGMP`. Only with `encoder` or the paper's recipe.
        backend: As for `RGMPConv`.
        loss: `"bce"`, or `"asl"` for the asymmetric loss.
        pos_weight: A factor on the loss of positive cells: a number, or one per label.
        reveal: The share of training rows in which some labels are shown, to learn to use `known`.
            The default is 0.5, and 0 in the paper's recipe.
        max_epochs: The most epochs for each network.
        batch_size: Rows per update. In the default recipe it applies to the bag of networks.
        learning_rate: Adam's peak rate; likewise.
        patience: Epochs without a validation gain before stopping. The default recipe has fixed
            schedules and does not use it.
        monitor: What early stopping follows in place of `metric`, as for `TrainConfig`: `"loss"`,
            a metric such as `"roc_auc"`, or a function. A model file does not keep a function.
        max_time: Seconds of training, after which the best model so far is kept.
        validation_fraction: The share of rows held out when `fit` gets no `X_val`. The default
            recipe cross-validates instead.
        metric: What `predict` decides for, `score` reports and early stopping keeps.
        decision: `"auto"` for the best rule per metric, or `"threshold"` for the paper's single
            threshold per metric.
        column_types: For a DataFrame, types that override the inferred ones, by column name.
        device: Where to train and predict; by default CUDA if there is one.
        precision: As for `TrainConfig`.
        compile: As for `TrainConfig`.
        checkpoint: A folder for the state of training. A later `fit` resumes from it.
        verbose: Whether to show progress on stderr.
        random_state: Makes a fit repeatable on CPU. Global random state is never touched.

    Examples:
        >>> from torch_rgmp import RGMPClassifier
        >>> texts = ["wheat harvest", "crude oil", "corn harvest"] * 10
        >>> tags = [["grain", "wheat"], ["oil"], ["grain"]] * 10
        >>> clf = RGMPClassifier(random_state=0, verbose=False).fit(texts, tags)
        >>> clf.label_names_
        ['grain', 'oil', 'wheat']
        >>> clf.predict(["a wheat harvest", "oil"]).tolist()
        [[1, 0, 1], [0, 1, 0]]
        >>> clf.explain("crude oil", top_k=1).labels.index.tolist()
        ['oil']
    """

    _stored_as = "RGMPClassifier"

    def __init__(
        self,
        *,
        recipe: str = "auto",
        encoder: nn.Module | None = None,
        text_encoder: FilePath | None = None,
        fine_tune: bool = False,
        label_descriptions: Mapping[str, str] | None = None,
        store_rows: bool = False,
        graph: LabelGraph | None = None,
        percentiles: tuple[float, float] | None = None,
        top_k: int | None = None,
        relations: Sequence[Relation] | None = None,
        respect_relations: bool = True,
        coherent: bool = False,
        channels: int | None = None,
        num_layers: int | None = None,
        dropout: float | None = None,
        residual: bool | None = None,
        composition: str = "mult",
        aggr: str | None = None,
        readout: str | None = None,
        backend: str = "auto",
        loss: str = "bce",
        pos_weight: Numbers | None = None,
        reveal: float | None = None,
        max_epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        patience: int | None = 5,
        monitor: Monitor | None = None,
        max_time: float | None = None,
        validation_fraction: float = 0.1,
        metric: str = "example_f1",
        decision: str | None = None,
        column_types: Mapping[str, str] | None = None,
        device: Device = None,
        precision: str = "auto",
        compile: bool = False,
        checkpoint: FilePath | None = None,
        verbose: bool = True,
        random_state: RandomState = None,
    ) -> None:
        self.recipe = recipe
        self.encoder = encoder
        self.text_encoder = text_encoder
        self.fine_tune = fine_tune
        self.label_descriptions = label_descriptions
        self.store_rows = store_rows
        self.graph = graph
        self.percentiles = percentiles
        self.top_k = top_k
        self.relations = relations
        self.respect_relations = respect_relations
        self.coherent = coherent
        self.channels = channels
        self.num_layers = num_layers
        self.dropout = dropout
        self.residual = residual
        self.composition = composition
        self.aggr = aggr
        self.readout = readout
        self.backend = backend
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
        self.column_types = column_types
        self.device = device
        self.precision = precision
        self.compile = compile
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state

    @classmethod
    def paper(cls, **params: Any) -> Self:
        """The paper's model and training, as printed; `params` change any part of it."""
        return cls(recipe="paper", **params)

    def _recipe(self) -> Recipe[Any]:
        return rgmp_recipe(self.recipe, self.encoder)

    def _recipe_for(
        self, X: Rows, y: Labels, num_rows: int, num_labels: int, features: Features | None
    ) -> Recipe[Any]:
        recipe = self._recipe()
        if self.recipe != "auto" or recipe.for_many_labels is None or self.fine_tune:
            return recipe
        if began_with_all_labels(self.checkpoint):
            return recipe
        if needs_shortlist(X, y, num_rows, num_labels, features, self._params()):
            return RECIPES[recipe.for_many_labels]
        return recipe
