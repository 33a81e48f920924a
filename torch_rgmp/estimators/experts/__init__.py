"""The default recipe's experts: models from features to scores, behind one interface."""

from torch_rgmp.estimators.experts._base import Expert, Fitted, Shape, Task
from torch_rgmp.estimators.experts._fit import FittedExperts, fit_experts
from torch_rgmp.estimators.experts._forest import ForestExpert, fit_forest, from_sklearn
from torch_rgmp.estimators.experts._kernel import KernelExpert, fit_kernel
from torch_rgmp.estimators.experts._networks import Network, NetworkBag
from torch_rgmp.estimators.experts._registry import EXPERTS
from torch_rgmp.estimators.experts._released import options_from_version_1
from torch_rgmp.estimators.experts._set import ExpertSet
from torch_rgmp.estimators.experts._store import expert_stages

__all__ = [
    "EXPERTS",
    "Expert",
    "ExpertSet",
    "Fitted",
    "FittedExperts",
    "ForestExpert",
    "KernelExpert",
    "Network",
    "NetworkBag",
    "Shape",
    "Task",
    "expert_stages",
    "fit_experts",
    "fit_forest",
    "fit_kernel",
    "from_sklearn",
    "options_from_version_1",
]
