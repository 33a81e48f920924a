"""What the recipes of `RGMPClassifier` share: a graph of pull and push edges."""

from collections.abc import Mapping
from typing import Any, ClassVar

from scipy import sparse
from torch import nn

from torch_rgmp.decisions import Constraints
from torch_rgmp.estimators.jobs import Job
from torch_rgmp.estimators.recipes._base import Recipe, Spec, given_graph
from torch_rgmp.graph import LabelGraph, Relation

# What we changed in the paper's graph layers and training, on held-out training rows.
TUNED = {
    "num_layers": 2,
    "residual": True,
    "aggr": "mean",
    "phi_weights": True,
    "graph_dropout": 0.1,
    "reveal": 0.5,
}
#: The parameters that only the default recipe can use, as `Recipe.unused`.
NO_EXPERTS = dict.fromkeys(("text_encoder", "fine_tune", "label_descriptions"), "has no experts")


class RGMPRecipe(Recipe[Spec]):
    """A recipe that takes the parameters of `RGMPClassifier`.

    Attributes:
        top_k: How the graph is found if the user gives neither `top_k` nor `percentiles`. `None`
            means by the paper's percentiles.
    """

    offered: ClassVar[bool] = True
    top_k: ClassVar[int | None] = 16
    model_options: ClassVar[tuple[str, ...]] = (
        "channels",
        "num_layers",
        "dropout",
        "residual",
        "composition",
        "aggr",
        "backend",
        "phi_weights",
        "graph_dropout",
    )

    def check(self, params: Mapping[str, Any]) -> None:
        super().check(params)
        encoder = params.get("encoder")
        graph = params["graph"]
        if encoder is not None and not isinstance(encoder, nn.Module):
            raise ValueError(f"encoder must be a torch.nn.Module, got {encoder!r}")
        if graph is not None and not isinstance(graph, LabelGraph):
            raise ValueError(f"graph must be a LabelGraph or None, got {graph!r}")
        if graph is not None and (params["top_k"] is not None or params["percentiles"] is not None):
            raise ValueError("a given graph is used as it is: drop top_k and percentiles")

    def find_graph(self, job: Job) -> LabelGraph:
        """The given graph, or that of the training labels, with the declared relations."""
        params = job.settings.params
        names = job.data.label_names
        if params["graph"] is not None:
            graph = given_graph(params["graph"], names)
        else:
            percentiles = params["percentiles"]
            top_k = params["top_k"]
            if percentiles is None and top_k is None:
                top_k = self.top_k
            y = job.data.graph_labels()
            if percentiles is None and top_k is not None:
                graph = self.strongest(y, top_k, names)
            else:
                graph = LabelGraph.from_labels(y, percentiles, top_k=top_k, label_names=names)

        relations = params["relations"] or ()
        if isinstance(relations, Relation):
            relations = [relations]
        graph = graph.with_relations(*relations)
        if params["respect_relations"] or params.get("coherent"):
            Constraints(graph)  # refuses contradictions before training
        return graph

    def strongest(self, y: sparse.csr_array, top_k: int, names: list[str]) -> LabelGraph:
        """The graph of each label's `top_k` strongest pairs."""
        return LabelGraph.from_labels(y, top_k=top_k, label_names=names)
