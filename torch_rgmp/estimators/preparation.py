"""From the arguments of `fit` to its `FitData`: the one place where they are checked."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.frames import as_pandas
from torch_rgmp._utils.labels import aligned_labels, from_tensor, label_matrix
from torch_rgmp._utils.messages import argument, option
from torch_rgmp._utils.typing import Labels, Numbers, Rows
from torch_rgmp.estimators.jobs import FitData, Settings
from torch_rgmp.estimators.recipes import Recipe
from torch_rgmp.estimators.storage import began_in_earlier_release
from torch_rgmp.features import Copies, Features, are_common, find_copies
from torch_rgmp.graph import LabelGraph
from torch_rgmp.io.cells import are_rare
from torch_rgmp.training.batches import is_one_graph
from torch_rgmp.training.data import Labelled

_ENOUGH_NEW_ROWS = 50  # to validate on, even if most validation rows are copies


def prepare_data(
    recipe: Recipe[Any],
    settings: Settings,
    X: Rows,
    y: Labels,
    *,
    owner: str,
    sample_weight: Numbers | None = None,
    groups: Numbers | None = None,
    X_val: Rows | None = None,
    y_val: Labels | None = None,
    label_names: Sequence[str] | None = None,
    features: Features | None = None,
) -> FitData:
    """Check and convert the arguments of `MultiLabelClassifier.fit`. `owner` is named in errors."""
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None")
    if (X_val is None) != (y_val is None):
        raise ValueError("give both X_val and y_val, or neither")

    has_encoder = "encoder" in settings.given
    if not has_encoder:
        X = _as_table_or_matrix(X, owner)
    if features is None:
        features = Features.fit(X, settings.params.get("column_types"), has_encoder)
    y, label_names = named_labels(y, label_names, settings.params["graph"])
    _check_pos_weight(settings.config.pos_weight, len(label_names))

    plain = features.without_views()
    training = Labelled.checked(plain.transform(X, owner), y, sample_weight)
    _check_some_are_absent(training)
    validation = None
    if X_val is not None:
        validation = validation_rows(plain.transform_new(X_val, owner), y_val, label_names)

    # Copies are told by their rarest words, so they are looked for before those are left out.
    copies = find_copies(plain, training, validation, only_equal=recipe.takes_scores)
    training = replace(training, groups=copies.groups(groups))
    left_out = None
    if validation is not None:
        must_resume = began_in_earlier_release(recipe, settings.params.get("checkpoint"))
        left_out = copies_to_leave_out(copies, training, validation, must_resume=must_resume)
        validation = replace(validation, groups=copies.validation_groups())
        if left_out is not None:
            validation = validation.subset(np.setdiff1d(validation.rows, left_out))

    features = plain
    distinct = None
    if not settings.params["store_rows"]:
        distinct = copies.distinct(training.rows)
        _warn_if_all_is_rare(plain, training.X, distinct)
        features = plain.without_rare(X, distinct)
    features = recipe.features(features, X, label_names, settings, distinct)

    training = replace(training, X=features.transform_again(X, owner, plain, training.X))
    if validation is not None:
        matrix = features.transform_again(X_val, owner, plain, validation.X)
        validation = replace(validation, X=matrix)
    return FitData(training, validation, label_names, features, distinct, left_out, groups)


def validation_rows(X_val: Any, y_val: Labels, label_names: list[str]) -> Labelled:
    """The checked validation rows, with their labels in the order of `label_names`."""
    y_val = aligned_labels(y_val, label_names, "y_val", extra=False).sorted_indices()
    validation = Labelled.checked(X_val, y_val, suffix="_val")
    if not (validation.y.data == 1).any():
        raise ValueError("y_val has none of the labels of y, so nothing can be judged by it")
    return validation


def copies_to_leave_out(
    copies: Copies, training: Labelled, validation: Labelled, *, must_resume: bool = False
) -> np.ndarray | None:
    """The validation rows that copy training rows, if any do.

    If too few others are left, the rows are refused; or, with `must_resume`, they all stay.
    """
    is_copy = copies.trained_on(training.rows)[validation.rows]
    num_copies = int(is_copy.sum())
    if not num_copies:
        return None
    if are_rare(num_copies, len(is_copy)):  # as nearly all real data has, so it is no news
        return validation.rows[is_copy]
    found = f"{num_copies:,} of the {len(is_copy):,} validation rows are copies of training rows"
    if len(is_copy) - num_copies >= min(num_copies, _ENOUGH_NEW_ROWS):
        warnings.warn(f"{found}, and are left out", stacklevel=4)  # the caller of `fit`
        return validation.rows[is_copy]
    if not must_resume:
        raise ValueError(f"{found}; give other rows as {argument('X_val')}, or leave it out")
    warnings.warn(
        f"{found}. The checkpoint began with them and goes on with them, so the held-out figures "
        "and any stated precision flatter the model: evaluate it on new rows",
        stacklevel=4,
    )
    return None


def named_labels(
    y: Labels, names: Sequence[str] | None, graph: object = None
) -> tuple[sparse.csr_array, list[str]]:
    """`y` as a matrix, and its labels' names. Both are in the order of a `graph` that has names."""
    y = as_pandas(y)
    if isinstance(graph, LabelGraph) and graph.label_names != _numbers(graph.num_nodes):
        return _in_order_of_graph(y, names, graph.label_names), graph.label_names

    y, found = label_matrix(y, names)
    if isinstance(graph, LabelGraph) and graph.num_nodes != y.shape[1]:
        raise ValueError(f"the graph has {graph.num_nodes} labels, but y has {y.shape[1]}")
    if names is None:
        names = found or _numbers(y.shape[1])
    return y, [str(name) for name in names]


def _numbers(count: int) -> list[str]:
    """What labels are called that have no names."""
    return [str(number) for number in range(count)]


def _in_order_of_graph(
    y: Labels, names: Sequence[str] | None, graph_names: list[str]
) -> sparse.csr_array:
    if names is None:
        if isinstance(y, pd.DataFrame) and set(y) < set(graph_names):
            y = y.reindex(columns=graph_names, fill_value=0)  # unseen, as with tags
        return label_matrix(y, graph_names)[0]
    odd = set(names).symmetric_difference(graph_names)
    if odd:
        raise ValueError(f"the labels differ from the graph's in {sorted(odd)[:5]}")
    y, _ = label_matrix(y, names)
    return y[:, pd.Index(names).get_indexer(graph_names)].sorted_indices()


def _as_table_or_matrix(X: Rows, owner: str) -> Rows:
    if is_one_graph(X):
        raise ValueError("X is a graph: pass a module that encodes its nodes, as `encoder`")
    X = as_pandas(X)
    if getattr(X, "ndim", 0) == 2 and not isinstance(X, pd.DataFrame):
        return Features(width=None).transform(X, owner)  # so that it is copied to float32 once
    return X


def _check_pos_weight(pos_weight: Numbers | None, num_labels: int) -> None:
    if np.shape(from_tensor(pos_weight)) not in ((), (num_labels,)):
        raise ValueError(f"pos_weight must be a number, or {num_labels} of them")


def _check_some_are_absent(training: Labelled) -> None:
    y = training.y[training.rows]
    if y.nnz == y.shape[0] * y.shape[1] and np.isnan(y.data).any():
        raise ValueError(
            "y holds only 1 and NaN, so every label would be predicted for every row; write 0 "
            f"for an absent label, or read the file with {option('empty_labels', 'absent')}"
        )


def _warn_if_all_is_rare(plain: Features, X: Any, distinct: np.ndarray) -> None:
    if plain.table is not None and not are_common(X[distinct]).any():
        warnings.warn(
            "no word or level is in three different rows, and rarer ones are kept out of the "
            f"model, so it can learn little: add rows, or set {option('store_rows', True)}",
            stacklevel=4,  # the caller of `fit`
        )
