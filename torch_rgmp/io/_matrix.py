"""The options that choose and name columns, for the formats that hold a matrix."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.messages import option
from torch_rgmp._utils.names import are_numbered
from torch_rgmp.io._label_columns import chosen_columns, label_order
from torch_rgmp.io._label_matrix import moved_labels
from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._source import Source
from torch_rgmp.io._tag_changes import new_names, wanted_labels
from torch_rgmp.io._tag_names import named
from torch_rgmp.io._types import Dataset, label_matrix


def with_chosen_features(source: Source, data: Dataset, options: ReadOptions) -> Dataset:
    """`data` under `keep` and `columns`."""
    X: Any = data.X.iloc if isinstance(data.X, pd.DataFrame) else data.X
    names = data.feature_names
    if options.keep:
        kept = chosen_columns(source, names, options.keep, "keep")
        cells = X[:, kept]
        if sparse.issparse(cells):
            cells = cells.toarray()
        data = replace(data, kept=pd.DataFrame(cells, columns=[names[i] for i in kept]))
    if options.columns:
        if are_numbered(names):
            raise source.error(f"its features have no names for {option('columns')} to choose by")
        chosen = sorted(chosen_columns(source, names, options.columns, "columns"))
        data = replace(data, X=X[:, chosen], feature_names=[names[i] for i in chosen])
    return data


def with_named_labels(source: Source, data: Dataset, options: ReadOptions) -> Dataset:
    """`data` under `tag_names`, `rename_tags` and `label_names`."""
    if data.y is None:
        return data
    if options.tag_names is not None and are_numbered(data.label_names):
        used = np.unique(sparse.coo_matrix(data.y).col)
        data = data.with_labels([data.label_names[label] for label in used])
        is_training = options.label_names is None
        names = named(source, data.label_names, options.tag_names, is_training=is_training)
        data = _renamed(data, names, sorted(set(options.tag_names.names.values())))
    names = new_names(source, data.label_names, options)
    if options.rename_tags:
        data = _renamed(data, names, list(dict.fromkeys(names.values())))
    wanted = wanted_labels(data.label_names, options)
    if wanted == data.label_names:
        return data
    order = label_order(source, data.label_names, wanted)
    y: Any = data.y
    return replace(data, y=y[:, order], label_names=wanted)


def _renamed(data: Dataset, names: Mapping[str, str], labels: list[str]) -> Dataset:
    """`data` with these `labels`, each of which gathers those that `names` maps to it."""
    y = moved_labels(data.y, [names[name] for name in data.label_names], labels)
    pairs = dict.fromkeys((names[child], names[parent]) for child, parent in data.hierarchy)
    return replace(
        data,
        y=label_matrix(y),
        label_names=labels,
        hierarchy=[(child, parent) for child, parent in pairs if child != parent],
    )
