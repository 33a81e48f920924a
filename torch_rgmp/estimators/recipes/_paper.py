"""The RGMP paper's model and training, as printed."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import nn

from torch_rgmp.estimators.recipes._network import NetworkRecipe, NetworkSpec
from torch_rgmp.estimators.recipes._rgmp import NO_EXPERTS, RGMPRecipe
from torch_rgmp.graph import LabelGraph
from torch_rgmp.nn import RGMP, LabelTransformer

# The paper leaves initialisation open. With a readout that starts at 0 and a first projection of
# this share of torch's usual size, Yeast's F1s rose by 0.007 over five folds of training rows.
# Words get torch's own start: on Bibtex's validation rows, this one lost 0.009.
_PROJECTION_GAIN = 0.1


class PaperRecipe(RGMPRecipe[NetworkSpec], NetworkRecipe):
    """`RGMP` on the paper's encoder, or on the user's. `TrainConfig` defaults to its training."""

    name = "paper"
    top_k = None
    defaults: ClassVar[Mapping[str, Any]] = {
        "channels": 64,
        "num_layers": 3,
        "dropout": 0.2,
        "residual": False,
        "aggr": "sum",
        "readout": "flat",
        "decision": "threshold",
    }
    unused = NO_EXPERTS
    model_options = (*RGMPRecipe.model_options, "readout")

    def network(self, spec: NetworkSpec, graph: LabelGraph, words: bool) -> nn.Module:
        options = spec["options"]
        encoder = LabelTransformer(
            spec["width"], graph.num_nodes, options["channels"], dropout=options["dropout"]
        )
        return RGMP(encoder, graph, **options)

    @torch.no_grad()
    def initialise(self, network: Any, words: bool) -> None:
        if not words:
            network.encoder.project.weight *= _PROJECTION_GAIN
            network.readout.weight.zero_()

    def weights_per_feature(self, spec: NetworkSpec, num_labels: int) -> int:
        return num_labels * spec["options"]["channels"]
