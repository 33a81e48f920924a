"""Migrating which recipe made a model, and its `spec`. The tensors keep their names."""

from typing import Any

from torch_rgmp.estimators.experts import options_from_version_1


def from_version_1(contents: dict[str, Any]) -> dict[str, Any]:
    """Version 1 named the architecture inside the spec, and had a fixed slot for each expert."""
    spec = dict(contents["spec"])
    recipe = spec.pop("model")
    if recipe == "stack":
        recipe, spec["experts"] = "default", options_from_version_1(spec["experts"])
    elif contents["params"].get("recipe") == "paper":  # also with the user's encoder
        recipe = "paper"
    return {**contents, "recipe": recipe, "spec": spec}
