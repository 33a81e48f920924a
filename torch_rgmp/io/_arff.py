"""ARFF, dense or sparse, with Mulan's, MEKA's or Clus' way of naming the labels."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.labels import ones_at
from torch_rgmp._utils.messages import option, shorten
from torch_rgmp.io import _limits
from torch_rgmp.io._arff_syntax import Attribute, parse
from torch_rgmp.io._hierarchy import Hierarchy
from torch_rgmp.io._label_columns import label_columns
from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import Dataset, first_invalid_label, label_matrix
from torch_rgmp.io.cells import TRUTH, parse_java_dates


def read_arff(source: Source, options: ReadOptions) -> Dataset:
    """Read an ARFF file. Labels come from `options`, else from its header."""
    relation, attributes, codes = parse(source)
    names = [attribute.name for attribute in attributes]
    if options.labels:
        labels = label_columns(source, names, options.labels)
    else:
        labels = _meka_labels(source, relation, len(names))
        labels = labels or [i for i, attribute in enumerate(attributes) if attribute.hierarchy]
    features = sorted(set(range(len(names))).difference(labels))
    X = _features(source, [attributes[i] for i in features], codes[:, features])
    columns = [names[i] for i in labels]
    data = Dataset(X, None, [names[i] for i in features], [], label_columns=columns)
    if not labels:
        return data
    hierarchy = attributes[labels[0]].hierarchy
    if len(labels) == 1 and hierarchy is not None:
        y = _terms(hierarchy, list(attributes[labels[0]].codes), codes[:, labels])
        return replace(data, y=y, label_names=list(hierarchy.parents), hierarchy=hierarchy.pairs())
    y = _labels(source, [attributes[i] for i in labels], codes[:, labels])
    return replace(data, y=y, label_names=columns)


def _terms(hierarchy: Hierarchy, cells: list[str], codes: Any) -> Any:
    """The labels of rows whose `codes` are places in `cells`. A `?` makes all of them missing."""
    place = {term: label for label, term in enumerate(hierarchy.parents)}
    labels = [sorted(place[term] for term in hierarchy.terms_of(cell)) for cell in cells]
    missing = sparse.csr_matrix(np.full((1, len(place)), np.nan))
    by_code = sparse.vstack([ones_at(labels, len(place)), missing], "csr")
    if sparse.issparse(codes):
        codes = codes.toarray()
    rows = np.nan_to_num(np.ravel(codes), nan=len(cells)).astype(int)
    return label_matrix(by_code[rows])


def _meka_labels(source: Source, relation: str, width: int) -> list[int]:
    # What follows "-weka." is the history of filters, which have a -C option of their own.
    match = re.search(r"(?:^|[\s:'\"])-[Cc]\s*(-?[0-9]{1,9})", relation.partition("-weka.")[0])
    count = int(match[1]) if match else 0
    if abs(count) > width:
        raise source.error(f"@relation says -C {count}, but there are {width} attributes")
    if count < 0:  # the last attributes
        return list(range(width + count, width))
    return list(range(count))


def _labels(source: Source, attributes: list[Attribute], codes: Any) -> Any:
    for attribute in attributes:
        if attribute.kind != "numeric" and not _is_binary(attribute):
            raise source.error(
                f"attribute {shorten(attribute.name)} is not binary, so it cannot be a label; "
                f"check {option('labels')}"
            )
    y = _decode_binary(source, attributes, codes)
    invalid = first_invalid_label(y)
    if invalid is not None:
        row, column, value = invalid
        name = shorten(attributes[column].name)
        source.unit = "data row"
        raise source.error(f"label {name} is {value:g}, not 0, 1 or ?", row + 1)
    return label_matrix(y)


def _features(source: Source, attributes: list[Attribute], codes: Any) -> Any:
    values = _decode_binary(source, attributes, codes)
    numeric = [attribute.kind == "numeric" or _is_binary(attribute) for attribute in attributes]
    if all(numeric):
        with np.errstate(over="ignore"):
            return values.astype(np.float32)
    is_sparse = sparse.issparse(values)
    if is_sparse:
        _check_implied(source, values.shape[0] * numeric.count(False))
        values = values.tocsc()
    columns = {}
    for i, attribute in enumerate(attributes):
        if not is_sparse:
            column = values[:, i]
        elif numeric[i]:
            column = pd.arrays.SparseArray.from_spmatrix(values[:, [i]])
        else:
            column = values[:, [i]].toarray().ravel()
        columns[attribute.name] = column if numeric[i] else _decode(source, attribute, column)
    return pd.DataFrame(columns)


def _is_binary(attribute: Attribute) -> bool:
    return attribute.kind == "nominal" and all(v.lower() in TRUTH for v in attribute.codes)


def _decode_binary(source: Source, attributes: list[Attribute], codes: Any) -> Any:
    """Turn codes into 0 and 1 where they differ from them, as for `{1,0}` or `{yes,no}`."""
    tables = {
        i: [TRUTH[value.lower()] for value in attribute.codes]
        for i, attribute in enumerate(attributes)
        if _is_binary(attribute)
    }
    tables = {i: table for i, table in tables.items() if table not in ([0], [0, 1])}
    if tables:
        _check_implied(source, codes.shape[0] * len(tables))
        codes = _looked_up(codes, tables)
    if sparse.issparse(codes):
        codes.eliminate_zeros()
        codes.sort_indices()
        return codes
    return np.ascontiguousarray(codes)


def _looked_up(codes: Any, tables: dict[int, list[float]]) -> Any:
    """`codes`, with those of some columns replaced by their entries in the column's table."""
    changed = list(tables)
    block = codes[:, changed]
    if sparse.issparse(block):
        block = block.toarray()
    for column, table in zip(block.T, tables.values(), strict=True):
        is_known = ~np.isnan(column)
        column[is_known] = np.take(table, column[is_known].astype(int))
    # Assigning to the columns of a CSR matrix is slow, so the new ones are appended and picked.
    width = codes.shape[1]
    order = np.arange(width)
    order[changed] = width + np.arange(len(changed))
    if sparse.issparse(codes):
        return sparse.hstack([codes, sparse.csr_matrix(block)], "csr")[:, order]
    return np.hstack([codes, block])[:, order]


def _decode(source: Source, attribute: Attribute, codes: np.ndarray) -> Any:
    places = np.nan_to_num(codes, nan=-1).astype(int)
    column = pd.Categorical.from_codes(places, list(attribute.codes))
    if attribute.kind == "nominal":
        return column
    texts = pd.Series(column, dtype=object).where(column != "")
    if attribute.kind == "string":
        return texts.infer_objects()
    try:
        return parse_java_dates(texts, attribute.date_format)
    except (ValueError, re.error) as error:
        raise source.error(
            f"the dates of {shorten(attribute.name)} do not fit the format "
            f"{shorten(attribute.date_format or 'ISO 8601')}; declare the attribute as string"
        ) from error


def _check_implied(source: Source, cells: int) -> None:
    if cells > _limits.IMPLIED_CELLS:
        raise source.error(
            f"its sparse rows imply {cells:,} nominal cells; the limit is {_limits.IMPLIED_CELLS:,}"
        )
