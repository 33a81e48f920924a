"""Multi-label classification by message passing between labels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch_rgmp.analysis import audit, compare, compare_models
    from torch_rgmp.estimators import LaMPClassifier, RGMPClassifier, RGMPRefiner, load
    from torch_rgmp.graph import LabelGraph
    from torch_rgmp.nn import RGMP, LabelDependencyModule, LaMP, RGMPConv

__version__ = "0.3.0"

__all__ = [
    "RGMP",
    "LaMP",
    "LaMPClassifier",
    "LabelDependencyModule",
    "LabelGraph",
    "RGMPClassifier",
    "RGMPConv",
    "RGMPRefiner",
    "audit",
    "compare",
    "compare_models",
    "load",
]

# Names resolve on first use, so that `rgmp --help` does not wait for torch.
_HOMES = {
    "LabelGraph": "graph",
    "RGMPConv": "nn",
    "LabelDependencyModule": "nn",
    "RGMP": "nn",
    "LaMP": "nn",
    "RGMPClassifier": "estimators",
    "LaMPClassifier": "estimators",
    "RGMPRefiner": "estimators",
    "audit": "analysis",
    "load": "estimators",
    "compare": "analysis",
    "compare_models": "analysis",
}
_PACKAGES = (
    "analysis",
    "datasets",
    "decisions",
    "estimators",
    "explain",
    "graph",
    "io",
    "metrics",
    "nn",
    "training",
)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in _PACKAGES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_PACKAGES])
