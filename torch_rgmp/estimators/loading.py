"""Opening a saved classifier."""

import os
from typing import Any

from torch import nn

from torch_rgmp.estimators import model_file, single
from torch_rgmp.estimators.features import Features
from torch_rgmp.estimators.lamp import LaMPClassifier
from torch_rgmp.estimators.rgmp import RGMPClassifier
from torch_rgmp.estimators.rules import DecisionRules
from torch_rgmp.estimators.stack import recipe
from torch_rgmp.training.runtime import pick_device, seeded

_CLASSES = {cls._stored_as: cls for cls in (RGMPClassifier, LaMPClassifier)}


def load(
    path: str | os.PathLike[str], *, encoder: nn.Module | None = None, device: Any = None
) -> RGMPClassifier | LaMPClassifier:
    """Open a file written by `save`. It holds no code, and loading runs none.

    Args:
        path: The model file.
        encoder: For a model trained with `encoder=`, a module of the same architecture. The stored
            weights go into a copy of it.
        device: Where to put the model; by default CUDA if there is one.

    Raises:
        ValueError: If the file is foreign, truncated, damaged or of a newer format.
    """
    contents, tensors = model_file.read(path)
    spec, graph = contents["spec"], model_file.stored_graph(contents, tensors)
    params = model_file.stored_params(contents, graph) | {"device": device}
    if spec["model"] == "encoder":
        if encoder is None:
            raise ValueError(
                f"{path} was trained with your own encoder, whose code it does not hold: "
                "pass the module again, as load(path, encoder=module)"
            )
        params["encoder"] = encoder
    elif encoder is not None:
        raise ValueError(f"{path} has its own encoder: leave out `encoder`")

    with seeded(0, pick_device("cpu")):  # building draws weights, and must not move the user's RNG
        stacked = spec["model"] == "stack"
        model = recipe.blank(spec, graph) if stacked else single.blank(spec, graph, encoder)
    weights = {k.removeprefix("model."): v for k, v in tensors.items() if k.startswith("model.")}
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(
            f"the weights in {path} do not fit the model or encoder: {error}"
        ) from None
    estimator: Any = _CLASSES[contents["estimator"]](**params)
    features = Features.from_state(contents["features"])
    rules = DecisionRules.from_state(contents["rules"])
    estimator._adopt(
        model.to(pick_device(device)), spec, graph, features, rules, contents["history"]
    )
    estimator.metadata_ = contents["metadata"]
    return estimator
