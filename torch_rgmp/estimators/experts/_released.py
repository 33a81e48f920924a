"""The experts as version 1 stored them: in fixed slots, and in one checkpoint file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from torch_rgmp.estimators.experts._base import Fitted
from torch_rgmp.estimators.experts._registry import EXPERTS
from torch_rgmp.estimators.jobs import Job
from torch_rgmp.training.checkpoint import Checkpoint

STAGE = "experts"
_SCORES = {"networks": 1, "kernel": 2, "forest": 1}  # how many each expert gave, in their order


def options_from_version_1(options: Mapping[str, Any]) -> dict[str, Any]:
    """Today's options of an `ExpertSet`, from those in a version 1 model file or checkpoint."""
    sizes = {name: options[name] for name in ("width", "hidden", "num_labels")}
    words = options["kind"] != "measurements"
    experts = {"networks": {"count": options["networks"], **sizes, "words": words}}
    experts |= {name: options[name] for name in ("kernel", "forest") if options[name]}
    return {"width": options["width"], "kind": options["kind"], "experts": experts}


def read_experts(job: Job, run: str, order: np.ndarray) -> tuple[dict[str, Fitted], list[str]]:
    """The experts in a version 1 checkpoint that still hold, and the names of those that do not."""
    if job.folder is None or not (path := job.folder.path / f"{STAGE}.pt").exists():
        return {}, []
    if job.preparation:
        return {}, list(_SCORES)
    stored = Checkpoint(path, run).read()
    if stored is None:
        return {}, []
    options = options_from_version_1(stored["options"])["experts"]
    same_rows = np.array_equal(stored["rows"], order[: len(stored["rows"])])
    parts = stored["scores"].split([_SCORES[name] for name in options], dim=-1)
    usable = {}
    for name, scores in zip(options, parts, strict=True):
        if same_rows and name in EXPERTS and EXPERTS[name].revision == 1:
            expert, prefix = EXPERTS[name].from_options(options[name]), f"{name}."
            state = {k: v for k, v in stored["model"].items() if k.startswith(prefix)}
            expert.load_state_dict({k.removeprefix(prefix): v for k, v in state.items()})
            usable[name] = Fitted(expert, scores, stored["history"] if name == "networks" else ())
    return usable, [name for name in options if name not in usable]
