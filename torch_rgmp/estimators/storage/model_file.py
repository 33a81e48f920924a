"""The model file: safetensors, with everything that is not a tensor as JSON in its header."""

import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from torch_rgmp import __version__
from torch_rgmp._utils.atomic import atomic_path
from torch_rgmp._utils.typing import FilePath, History
from torch_rgmp.decisions import DecisionRules
from torch_rgmp.estimators.storage._migrations import CURRENT_VERSION, upgraded
from torch_rgmp.estimators.storage._packing import packed, unpacked
from torch_rgmp.features import Features
from torch_rgmp.graph import LabelGraph, Relation

FORMAT = "torch_rgmp"
FORMAT_VERSION = CURRENT_VERSION

_EDGES = ("edge_index", "edge_type", "edge_phi")
_RELATION_FIELDS = ("relation_names", "activations", "constraints")
_GRAPH_FIELDS = ("label_names", *_RELATION_FIELDS)
# These describe one machine or hold code, so they are not stored.
_UNSTORED = ("encoder", "estimator", "device", "checkpoint")


@dataclass(frozen=True)
class FittedModel:
    """All that `fit` gives an estimator, and that a model file holds beside its parameters.

    Attributes:
        recipe: The name of the recipe that builds `model` from `spec` and `graph`.
        spec: The architecture, in JSON's types.
        model: From features to logits.
        graph: The label graph that it uses.
        features: How `X` becomes those features.
        rules: How probabilities become labels.
        history: One record per epoch and stage.
        held_out: The metrics on rows that it did not learn from.
        metadata: The user's notes.
    """

    recipe: str
    spec: Mapping[str, Any]
    model: nn.Module
    graph: LabelGraph
    features: Features
    rules: DecisionRules
    history: History
    held_out: dict[str, float]
    metadata: dict[str, Any]


def _in_json_types(value: object) -> object:
    if isinstance(value, Relation):
        return asdict(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.random.RandomState):
        return None
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a parameter of type {type(value).__name__} cannot be stored")


def _checksum(tensors: dict[str, Tensor], header: str) -> str:
    checksum = zlib.crc32(header.encode())
    for name in sorted(tensors):
        as_bytes = tensors[name].reshape(-1).view(torch.uint8).numpy()
        checksum = zlib.crc32(as_bytes.data, checksum)
    return str(checksum)


def _tensors(fitted: FittedModel) -> dict[str, Tensor]:
    tensors = {f"model.{name}": value for name, value in fitted.model.state_dict().items()}
    tensors |= {f"graph.{name}": fitted.graph[name] for name in _EDGES}
    # Copies, because safetensors refuses tensors that share memory, as tied weights do.
    return {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }


def _storable(params: Mapping[str, Any]) -> dict[str, Any]:
    """Without the user's code, or a given graph, which `stored_params` cuts from the model's."""
    return {
        name: value
        for name, value in params.items()
        if name not in _UNSTORED and not callable(value) and not isinstance(value, LabelGraph)
    }


def _check_no_code(graph: LabelGraph) -> None:
    for name, activation in zip(graph.relation_names, graph.activations, strict=True):
        if callable(activation):
            raise ValueError(
                f"a model file holds no code, so it cannot store the activation of the relation "
                f'{name!r}: use "pull", "push" or "none", or keep model_.state_dict()'
            )


def save(path: FilePath, estimator: str, params: Mapping[str, Any], fitted: FittedModel) -> None:
    """Write a fitted classifier, whose class has the name `estimator`."""
    _check_no_code(fitted.graph)
    tensors, changed = packed(_tensors(fitted))
    given_relations = None
    if isinstance(params["graph"], LabelGraph):
        given_relations = params["graph"].num_relations
    contents = {
        "estimator": estimator,
        "params": _storable(params),
        "given_relations": given_relations,
        "recipe": fitted.recipe,
        "spec": fitted.spec,
        "graph": {name: fitted.graph[name] for name in _GRAPH_FIELDS},
        "cuts": getattr(fitted.graph, "cuts", None),
        "features": fitted.features.state(),
        "rules": fitted.rules.state(),
        "metadata": fitted.metadata,
        "history": fitted.history,
        "held_out": fitted.held_out,
        "packed": changed,
    }
    header = json.dumps(contents, default=_in_json_types)
    metadata = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "written_by": __version__,
        "contents": header,
        "crc32": _checksum(tensors, header),
    }
    _write(path, tensors, metadata)


def _write(path: FilePath, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    with atomic_path(path) as temporary:
        temporary.touch()
        mode = temporary.stat().st_mode  # the user's umask, which safetensors does not follow
        try:
            save_file(tensors, temporary, metadata)
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None
        temporary.chmod(mode)


def read(path: FilePath) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A file's checked header, in today's format, and its tensors."""
    with open(path, "rb"):  # Python's errors for a missing or unreadable file are the clearer ones
        pass
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise ValueError(f"{path} is a safetensors file, but not a torch_rgmp model")
            version = int(metadata["format_version"])
            if version > FORMAT_VERSION:
                raise ValueError(
                    f"{path} has format version {version}, and this torch_rgmp "
                    f"reads up to {FORMAT_VERSION}: upgrade torch_rgmp"
                )
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError) as error:
        raise ValueError(f"{path} is not a torch_rgmp model, or is truncated ({error})") from None
    if _checksum(tensors, metadata.get("contents", "")) != metadata.get("crc32"):
        raise ValueError(f"{path} is damaged: its checksum does not match its contents")
    contents = upgraded(json.loads(metadata["contents"]), version)
    return contents, unpacked(tensors, contents["packed"])


def stored_graph(contents: dict[str, Any], tensors: dict[str, Tensor]) -> LabelGraph:
    """The model's graph."""
    graph = LabelGraph(*(tensors[f"graph.{name}"] for name in _EDGES), **contents["graph"])
    cuts = contents["cuts"]
    graph.cuts = None if cuts is None else tuple(cuts)
    return graph


def stored_params(contents: dict[str, Any], graph: LabelGraph) -> dict[str, Any]:
    """The constructor's arguments, so that the loaded estimator can be cloned and refitted."""
    params = dict(contents["params"])
    if params.get("percentiles") is not None:
        params["percentiles"] = tuple(params["percentiles"])
    relations = params.get("relations")
    if isinstance(relations, dict):  # one that was given without a list
        relations = [relations]
    if relations:
        params["relations"] = [Relation(**relation) for relation in relations]
    count = contents["given_relations"]
    if count is not None:
        given = graph.edge_subgraph(graph.edge_type < count)
        for name in _RELATION_FIELDS:
            given[name] = graph[name][:count]
        params["graph"] = given
    return params
