"""The ways to build and train a whole model: one object each, in one registry."""

from torch_rgmp.estimators.recipes._base import Recipe, Trained
from torch_rgmp.estimators.recipes._default import DefaultRecipe
from torch_rgmp.estimators.recipes._lamp import LaMPRecipe
from torch_rgmp.estimators.recipes._network import NetworkRecipe, NetworkSpec
from torch_rgmp.estimators.recipes._registry import RECIPES, rgmp_recipe
from torch_rgmp.estimators.recipes._rgmp import RGMPRecipe
from torch_rgmp.estimators.recipes._shortlist import ShortlistRecipe
from torch_rgmp.estimators.recipes._shortlist_refiner import ShortlistRefinerRecipe
from torch_rgmp.estimators.recipes._switch import MANY_LABELS, needs_shortlist

__all__ = [
    "MANY_LABELS",
    "RECIPES",
    "DefaultRecipe",
    "LaMPRecipe",
    "NetworkRecipe",
    "NetworkSpec",
    "RGMPRecipe",
    "Recipe",
    "ShortlistRecipe",
    "ShortlistRefinerRecipe",
    "Trained",
    "needs_shortlist",
    "rgmp_recipe",
]
