"""Migrating how a model reads its columns: `features`, and the command's part of `metadata`."""

from typing import Any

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
