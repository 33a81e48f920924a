"""Migrating which recipe made a model, and its `spec`. The tensors keep their names."""

from collections.abc import Mapping
from typing import Any


def from_version_1(contents: dict[str, Any]) -> dict[str, Any]:
    """Version 1 named the architecture inside the spec, and had a fixed slot for each expert."""
    spec = dict(contents["spec"])
    recipe = spec.pop("model")
    if recipe == "stack":
        recipe = "default"
        spec["experts"] = experts_from_version_1(spec["experts"])
    elif contents["params"].get("recipe") == "paper":  # also with the user's encoder
        recipe = "paper"
    return {**contents, "recipe": recipe, "spec": spec}


def experts_from_version_1(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of an `ExpertSet`, from those that release 0.1.0 stored."""
    networks = {
        "count": options["networks"],
        "width": options["width"],
        "hidden": options["hidden"],
        "num_labels": options["num_labels"],
        "words": options["kind"] != "measurements",
    }
    experts = {"networks": networks}
    for name in ("kernel", "forest"):
        if options[name]:
            experts[name] = options[name]
    return {"width": options["width"], "kind": options["kind"], "experts": experts}


def from_version_2(contents: dict[str, Any]) -> dict[str, Any]:
    """Write out `store_rows`, whose default has changed, where the file does not have it."""
    return {**contents, "params": {"store_rows": True, **contents["params"]}}
