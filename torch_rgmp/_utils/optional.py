"""Optional packages, imported in one place so that a missing one comes with an install hint."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

_EXTRAS = {
    "matplotlib": "plot",
    "networkx": "plot",
    "openpyxl": "tables",
    "pyarrow": "tables",
    "river": "examples",
    "rdkit": "molecules",
    "transformers": "text",
}


@cache
def installed(package: str) -> bool:
    """Whether a top-level package can be imported. Does not import it."""
    return find_spec(package) is not None


def require(module: str, purpose: str) -> ModuleType:
    """Import `module`, or raise an `ImportError` that says what needs it and how to get it."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        message = f"{purpose} needs {package}: pip install {package}"
        if package in _EXTRAS:
            message += f" (it is in torch-rgmp's `{_EXTRAS[package]}` extra)"
        raise ImportError(message) from error
