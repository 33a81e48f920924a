"""Opening a saved classifier."""

import os
from typing import Any

from sklearn.base import BaseEstimator
from torch import Tensor, nn

from torch_rgmp._utils.messages import argument
from torch_rgmp._utils.typing import Device, FilePath
from torch_rgmp.decisions import DecisionRules
from torch_rgmp.estimators._refiner import RGMPRefiner
from torch_rgmp.estimators.lamp import LaMPClassifier
from torch_rgmp.estimators.recipes import RECIPES, Recipe
from torch_rgmp.estimators.rgmp import RGMPClassifier
from torch_rgmp.estimators.storage import FittedModel, model_file
from torch_rgmp.features import Features
from torch_rgmp.training.runtime import pick_device, seeded

Classifier = RGMPClassifier | LaMPClassifier | RGMPRefiner
_CLASSES: dict[str, type[Classifier]] = {
    kind._stored_as: kind for kind in (RGMPClassifier, LaMPClassifier, RGMPRefiner)
}


def load(
    path: FilePath,
    *,
    encoder: nn.Module | None = None,
    estimator: BaseEstimator | None = None,
    text_encoder: FilePath | None = None,
    device: Device = None,
) -> Classifier:
    """Open a file written by `save`. It holds no code, and loading runs none.

    Args:
        path: The model file.
        encoder: For a model trained with `encoder=`, a module of the same architecture. The stored
            weights go into a copy of it.
        estimator: For a refiner trained with `estimator=`, its fitted `estimator_`.
        text_encoder: For a model trained with `text_encoder=`, another name or folder of that same
            encoder. By default it is fetched, when first needed, as the model file names it.
        device: Where to put the model; by default CUDA if there is one.

    Raises:
        ValueError: If the file is foreign, truncated, damaged or of a newer format.

    Examples:
        >>> from torch_rgmp import RGMPClassifier, load
        >>> texts, tags = ["wheat harvest", "crude oil"] * 10, [["grain"], ["oil"]] * 10
        >>> RGMPClassifier(random_state=0, verbose=False).fit(texts, tags).save("news.safetensors")
        >>> load("news.safetensors").predict_tags(["oil prices"])
        [['oil']]
    """
    contents, tensors = model_file.read(path)
    recipe = _recipe(path, contents["recipe"])
    spec = contents["spec"]
    _check_encoder(path, encoder, is_needed=recipe.needs_encoder(spec))
    _check_estimator(path, estimator, stored_class=spec.get("estimator"))
    if text_encoder is not None and not contents["features"].get("encoder"):
        raise ValueError(f"{path} has no text encoder: leave out {argument('text_encoder')}")

    graph = model_file.stored_graph(contents, tensors)
    with seeded(0, pick_device("cpu")):  # building draws weights, and must not move the user's RNG
        model = recipe.build(spec, graph, encoder)
    _fill_in_weights(model, tensors, path)

    params = model_file.stored_params(contents, graph)
    params["device"] = device
    if encoder is not None:
        params["encoder"] = encoder
    if text_encoder is not None:
        params["text_encoder"] = text_encoder
    loaded = _CLASSES[contents["estimator"]](**params)
    if isinstance(loaded, RGMPRefiner) and estimator is not None:
        loaded._adopt(estimator)
    fitted = FittedModel(
        recipe=recipe.name,
        spec=spec,
        model=model.to(pick_device(device)),
        graph=graph,
        features=_features(contents["features"], text_encoder, device, bool(params["verbose"])),
        rules=DecisionRules.from_state(contents["rules"]),
        history=contents["history"],
        held_out=contents["held_out"],
        metadata=contents["metadata"],
    )
    loaded._set_fitted(fitted)
    return loaded


def _recipe(path: FilePath, name: str) -> Recipe[Any]:
    if name not in RECIPES:
        raise ValueError(
            f"{path} was made by the recipe {name!r}, which this torch_rgmp lacks: "
            "upgrade torch_rgmp"
        )
    return RECIPES[name]


def _check_encoder(path: FilePath, encoder: nn.Module | None, is_needed: bool) -> None:
    if is_needed and encoder is None:
        raise ValueError(
            f"{path} was trained with your own encoder, whose code it does not hold: "
            "pass the module again, as load(path, encoder=module)"
        )
    if encoder is not None and not is_needed:
        raise ValueError(f"{path} has its own encoder: leave out `encoder`")


def _check_estimator(
    path: FilePath, estimator: BaseEstimator | None, stored_class: str | None
) -> None:
    if stored_class and estimator is None:
        raise ValueError(
            f"{path} refines your own {stored_class}, which it does not hold: keep the "
            "refiner's fitted `estimator_`, and pass it as load(path, estimator=fitted)"
        )
    if estimator is not None and not stored_class:
        raise ValueError(f"{path} was not trained with an estimator: leave out `estimator`")


def _fill_in_weights(model: nn.Module, tensors: dict[str, Tensor], path: FilePath) -> None:
    weights = {}
    for name, tensor in tensors.items():
        if name.startswith("model."):
            weights[name.removeprefix("model.")] = tensor
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(
            f"the weights in {path} do not fit the model or encoder: {error}"
        ) from None


def _features(
    state: dict[str, Any], text_encoder: FilePath | None, device: Device, verbose: bool
) -> Features:
    """The stored features, with any text encoder set up for this machine."""
    encoder_fields = {"device": str(pick_device(device)), "verbose": verbose}
    if text_encoder is not None:
        encoder_fields |= {"name": os.fspath(text_encoder), "revision": None}
    return Features.from_state(state, **encoder_fields)
