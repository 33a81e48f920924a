"""The experts that the default recipe chooses from, in the order of their scores."""

from pkgutil import resolve_name

from torch_rgmp.experts._base import Expert

_PATHS = (
    "torch_rgmp.experts._networks:NetworkBag",
    "torch_rgmp.experts._kernel:KernelExpert",
    "torch_rgmp.experts._forest:ForestExpert",
    "torch_rgmp.experts._linear:LinearExpert",
    "torch_rgmp.experts._text_kernel:TextKernelExpert",
    "torch_rgmp.experts._fine_tuned:FineTunedExpert",
)

EXPERTS: dict[str, type[Expert]] = {kind.name: kind for kind in map(resolve_name, _PATHS)}
