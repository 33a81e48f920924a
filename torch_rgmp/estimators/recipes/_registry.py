"""Every recipe, by the name that the model file stores."""

from typing import Any

from torch import nn

from torch_rgmp._utils.checks import check_choice
from torch_rgmp.estimators.recipes._base import Recipe
from torch_rgmp.estimators.recipes._default import DefaultRecipe
from torch_rgmp.estimators.recipes._encoder import EncoderRecipe
from torch_rgmp.estimators.recipes._lamp import LaMPRecipe
from torch_rgmp.estimators.recipes._paper import PaperRecipe
from torch_rgmp.estimators.recipes._refiner import RefinerRecipe
from torch_rgmp.estimators.recipes._shortlist import ShortlistRecipe
from torch_rgmp.estimators.recipes._shortlist_refiner import ShortlistRefinerRecipe

_ALL: list[Recipe[Any]] = [
    DefaultRecipe(),
    ShortlistRecipe(),
    EncoderRecipe(),
    PaperRecipe(),
    LaMPRecipe(),
    RefinerRecipe(),
    ShortlistRefinerRecipe(),
]
RECIPES = {recipe.name: recipe for recipe in _ALL}


def rgmp_recipe(name: str, encoder: nn.Module | None) -> Recipe[Any]:
    """The recipe that `RGMPClassifier`'s `recipe` and `encoder` ask for."""
    offered = [recipe.name for recipe in RECIPES.values() if recipe.offered]
    if check_choice("recipe", name, ["auto", *offered]) == "auto":
        name = DefaultRecipe.name if encoder is None else EncoderRecipe.name
    return RECIPES[name]
