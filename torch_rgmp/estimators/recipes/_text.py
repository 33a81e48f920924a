"""The parameters about text, for the recipes that read it in further views."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from torch_rgmp._utils.messages import argument
from torch_rgmp._utils.typing import Rows
from torch_rgmp.estimators.jobs import Settings
from torch_rgmp.features import Features, GramView, TextEncoder
from torch_rgmp.training.runtime import pick_device


def check_text_params(params: Mapping[str, Any]) -> None:
    """Refuse a bad `text_encoder`, `fine_tune` or `label_descriptions`."""
    name = params.get("text_encoder")
    if name is not None and not isinstance(name, str | os.PathLike):
        raise ValueError(f"text_encoder must be a name or a folder, got {name!r}")
    if params.get("fine_tune") and name is None:
        raise ValueError(f"{argument('fine_tune')} needs {argument('text_encoder')}")
    descriptions = params.get("label_descriptions")
    if descriptions is not None and not _maps_to_texts(descriptions):
        raise ValueError("label_descriptions must map the names of labels to texts")


def with_text_views(
    plain: Features,
    X: Rows,
    names: list[str],
    settings: Settings,
    distinct: np.ndarray | None,
    grams: type[GramView],
) -> Features:
    """`Recipe.features`, with a view of the kind `grams` and those of any text encoder."""
    params = settings.params
    for name in ("text_encoder", "label_descriptions"):
        if params.get(name) and not plain.has_text:
            raise ValueError(f"{argument(name)} needs a column of text, and there is none")
    encoder = None
    if params.get("text_encoder") is not None:
        source = os.fspath(params["text_encoder"])
        device = str(pick_device(params["device"]))
        encoder = TextEncoder.open(source, device, settings.config.verbose)
    return plain.with_views(
        X,
        names,
        params.get("label_descriptions"),
        encoder,
        distinct=distinct,
        tokens=bool(params.get("fine_tune")),
        grams=grams,
    )


def _maps_to_texts(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(text, str) for text in value.values())
