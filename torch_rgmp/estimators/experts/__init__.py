"""The default recipe's experts: models from features to scores, behind one interface."""

from torch_rgmp.estimators.experts._base import Expert, Fitted, Shape, Task
from torch_rgmp.estimators.experts._fit import FittedExperts, fit_experts
from torch_rgmp.estimators.experts._kernel import KernelExpert
from torch_rgmp.estimators.experts._networks import Network, NetworkBag
from torch_rgmp.estimators.experts._registry import EXPERTS
from torch_rgmp.estimators.experts._set import ExpertSet
from torch_rgmp.estimators.experts._store import expert_stages, fingerprint_of_fit

__all__ = [
    "EXPERTS",
    "Expert",
    "ExpertSet",
    "Fitted",
    "FittedExperts",
    "KernelExpert",
    "Network",
    "NetworkBag",
    "Shape",
    "Task",
    "expert_stages",
    "fingerprint_of_fit",
    "fit_experts",
]
