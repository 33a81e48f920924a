"""Opening a saved classifier."""

import os

from sklearn.base import BaseEstimator
from torch import nn

from torch_rgmp._utils.messages import argument
from torch_rgmp._utils.typing import Device, FilePath
from torch_rgmp.decisions import DecisionRules
from torch_rgmp.estimators._refiner import RGMPRefiner
from torch_rgmp.estimators.lamp import LaMPClassifier
from torch_rgmp.estimators.recipes import RECIPES
from torch_rgmp.estimators.rgmp import RGMPClassifier
from torch_rgmp.estimators.storage import model_file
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
    if contents["recipe"] not in RECIPES:
        raise ValueError(
            f"{path} was made by the recipe {contents['recipe']!r}, which this torch_rgmp lacks: "
            "upgrade torch_rgmp"
        )
    recipe, spec = RECIPES[contents["recipe"]], contents["spec"]
    graph = model_file.stored_graph(contents, tensors)
    params = model_file.stored_params(contents, graph)
    params["device"] = device
    if recipe.needs_encoder(spec):
        if encoder is None:
            raise ValueError(
                f"{path} was trained with your own encoder, whose code it does not hold: "
                "pass the module again, as load(path, encoder=module)"
            )
        params["encoder"] = encoder
    elif encoder is not None:
        raise ValueError(f"{path} has its own encoder: leave out `encoder`")
    if estimator is None and spec.get("estimator"):
        raise ValueError(
            f"{path} refines your own {spec['estimator']}, which it does not hold: keep the "
            "refiner's fitted `estimator_`, and pass it as load(path, estimator=fitted)"
        )
    if estimator is not None and not spec.get("estimator"):
        raise ValueError(f"{path} was not trained with an estimator: leave out `estimator`")
    fields = {"device": str(pick_device(device)), "verbose": bool(params["verbose"])}
    if text_encoder is not None:
        if not contents["features"].get("encoder"):
            raise ValueError(f"{path} has no text encoder: leave out {argument('text_encoder')}")
        fields |= {"name": os.fspath(text_encoder), "revision": None}
        params["text_encoder"] = text_encoder

    with seeded(0, pick_device("cpu")):  # building draws weights, and must not move the user's RNG
        model = recipe.build(spec, graph, encoder)
    weights = {k.removeprefix("model."): v for k, v in tensors.items() if k.startswith("model.")}
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(
            f"the weights in {path} do not fit the model or encoder: {error}"
        ) from None
    loaded = _CLASSES[contents["estimator"]](**params)
    if isinstance(loaded, RGMPRefiner) and estimator is not None:
        loaded._adopt(estimator)
    loaded._set_fitted(
        recipe=recipe,
        model=model.to(pick_device(device)),
        spec=spec,
        graph=graph,
        features=Features.from_state(contents["features"], **fields),
        rules=DecisionRules.from_state(contents["rules"]),
        history=contents["history"],
        held_out=contents.get("held_out", {}),
    )
    loaded.metadata_ = contents["metadata"]
    return loaded
