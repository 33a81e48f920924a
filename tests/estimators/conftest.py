import pytest

from tests.support import toy
from torch_rgmp import LaMPClassifier, RGMPClassifier

QUIET = {"verbose": False, "random_state": 0, "device": "cpu"}
RECIPES = {
    "default": lambda **p: RGMPClassifier(**{"max_epochs": 3, **QUIET, **p}),
    "paper": lambda **p: RGMPClassifier.paper(**{"max_epochs": 3, "channels": 16, **QUIET, **p}),
    "lamp": lambda **p: LaMPClassifier(**{"max_epochs": 2, "channels": 16, **QUIET, **p}),
}


@pytest.fixture(params=RECIPES)
def make(request):
    """A quick classifier of each kind."""
    return RECIPES[request.param]


@pytest.fixture
def quick():
    return RECIPES["default"]


@pytest.fixture(scope="session")
def fitted():
    """The default recipe, trained in full on the toy data."""
    return RGMPClassifier(**QUIET).fit(*toy(600), label_names=list("abcde"))
