"""An import path of release 0.1. See `torch_rgmp.experts`, `.nn` and `.recipes`."""

from typing import Any

from torch_rgmp.experts import (
    ExpertSet,
    ForestExpert,
    KernelExpert,
    Network,
    NetworkBag,
    options_from_version_1,
)
from torch_rgmp.features import FeatureScaler
from torch_rgmp.nn import GraphHead
from torch_rgmp.recipes import StackedRGMP

__all__ = ["Experts", "GraphHead", "Network", "StackedRGMP"]


class Experts(ExpertSet):
    """An `ExpertSet` with the three slots of release 0.1."""

    def __init__(
        self,
        scaler: FeatureScaler,
        networks: list[Network],
        kernel: KernelExpert | None,
        forest: ForestExpert | None,
    ) -> None:
        super().__init__(scaler, {"networks": NetworkBag(networks)})
        self.kernel, self.forest = kernel, forest

    @classmethod
    def blank(cls, options: dict[str, Any]) -> ExpertSet:
        """A module to load a state dict into, from today's options or those of release 0.1."""
        current = options if "experts" in options else options_from_version_1(options)
        return ExpertSet.from_options(current)
