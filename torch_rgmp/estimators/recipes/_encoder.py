"""The user's encoder under the graph, trained from end to end."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch_rgmp.estimators.jobs import Job
from torch_rgmp.estimators.recipes._base import Trained
from torch_rgmp.estimators.recipes._network import NetworkRecipe, NetworkSpec
from torch_rgmp.estimators.recipes._rgmp import NO_EXPERTS, TUNED, RGMPRecipe
from torch_rgmp.training.batches import is_one_graph

_GRAPH_STEPS = 32  # the most in an epoch over one graph's nodes, since each encodes all of them


class EncoderRecipe(RGMPRecipe[NetworkSpec], NetworkRecipe):
    """`RGMP` on the `encoder` parameter, at a rate that suits one that is not pretrained."""

    name = "encoder"
    defaults: ClassVar[Mapping[str, Any]] = {
        **TUNED,
        "channels": 64,
        "dropout": 0.1,
        "readout": "label",
        "learning_rate": 2e-3,
        "batch_size": 64,
    }
    training: ClassVar[Mapping[str, Any]] = {"decoupled": True, "weight_decay": 0.01}
    unused = NO_EXPERTS
    model_options = (*RGMPRecipe.model_options, "readout")

    def fit(self, job: Job) -> Trained[NetworkSpec]:
        training = job.data.training
        if is_one_graph(training.X) and "batch_size" not in job.settings.given:
            batch_size = max(job.config.batch_size, len(training.rows) // _GRAPH_STEPS)
            job = job.with_config(batch_size=batch_size)
        return super().fit(job)
