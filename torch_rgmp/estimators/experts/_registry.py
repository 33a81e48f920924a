"""The experts that the default recipe chooses from, in the order of their scores."""

from pkgutil import resolve_name

from torch_rgmp.estimators.experts._base import Expert

_PATHS = (
    "torch_rgmp.estimators.experts._networks:NetworkBag",
    "torch_rgmp.estimators.experts._kernel:KernelExpert",
    "torch_rgmp.estimators.experts._centroids:CentroidExpert",
    "torch_rgmp.estimators.experts._terms:TermExpert",
    "torch_rgmp.estimators.experts._forest:ForestExpert",
    "torch_rgmp.estimators.experts._linear:LinearExpert",
    "torch_rgmp.estimators.experts._text_kernel:TextKernelExpert",
    "torch_rgmp.estimators.experts._embedding:EmbeddingExpert",
    "torch_rgmp.estimators.experts._fine_tuned:FineTunedExpert",
)

EXPERTS: dict[str, type[Expert]] = {kind.name: kind for kind in map(resolve_name, _PATHS)}
