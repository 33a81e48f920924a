"""Migrating how a model reads its columns: `features`, and the command's part of `metadata`."""

from dataclasses import asdict
from typing import Any

from torch_rgmp.features import CategoryColumn, SetColumn, hashed

_COMMAND_FIELDS = {"labels", "tag_separator", "zero_based", "feature_names"}


def from_version_1(contents: dict[str, Any]) -> dict[str, Any]:
    """Write out what version 1 left to its code, so that such a model's features never change."""
    features = dict(contents["features"])
    metadata = contents["metadata"]
    features["file"] = {}
    layout = metadata.get("command") if isinstance(metadata, dict) else None
    if isinstance(layout, dict) and layout.keys() == _COMMAND_FIELDS:  # else it is the user's own
        features["file"] = layout
        metadata = {key: value for key, value in metadata.items() if key != "command"}
    table = features["table"]
    if table:
        features["table"] = table | {"columns": list(map(_column, table["columns"]))}
    return contents | {"features": features, "metadata": metadata}


def _column(stored: dict[str, Any]) -> dict[str, Any]:
    column = dict(stored)
    lenient = column.pop("lenient", False)
    if column["type"] == "text":
        column["tokenizer"] = "words"
    elif column["type"] == "date":
        order = column.pop("day_first")
        column["format"] = {
            "day_first": order,
            "dotted_day_first": order,
            "last_year": 2068,
            "any_shape": lenient,
        }
    return column


def from_version_2(contents: dict[str, Any]) -> dict[str, Any]:
    """Version 2 held terms and levels as text. Their hashes keep their order."""
    features = {"views": [], **contents["features"]}
    if features["table"]:
        features["table"] = _hashed_table(features["table"])
    views = []
    for kind, view in features["views"]:
        if kind == "grams":
            view = {name: _hashed_terms(column) for name, column in view.items()}
        elif kind == "features":
            view = {**view, "table": _hashed_table(view["table"])}
        views.append([kind, view])
    return {**contents, "features": {**features, "views": views}}


def _hashed_table(table: dict[str, Any]) -> dict[str, Any]:
    columns = []
    for stored in table["columns"]:
        column = dict(stored)
        if column["type"] == "text":
            column = _hashed_terms(column)
        elif column["type"] == "category":
            column.update(asdict(CategoryColumn.of_levels(column.pop("levels"))))
        elif column["type"] == "set":
            column.update(asdict(SetColumn.of_levels(column.pop("levels"))))
        columns.append(column)
    return {**table, "columns": columns}


def _hashed_terms(stored: dict[str, Any]) -> dict[str, Any]:
    column = dict(stored)
    terms = column.pop("terms")
    column["hashes"] = [hashed(term) for term in terms.split(" ")] if terms else []
    return column
