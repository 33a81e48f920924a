"""The ways to build and train a whole model: one object each, in one registry."""

from torch_rgmp.estimators.recipes._base import Recipe, Trained
from torch_rgmp.estimators.recipes._default import DefaultRecipe
from torch_rgmp.estimators.recipes._lamp import LaMPRecipe
from torch_rgmp.estimators.recipes._network import NetworkRecipe, NetworkSpec
from torch_rgmp.estimators.recipes._registry import RECIPES, rgmp_recipe
from torch_rgmp.estimators.recipes._rgmp import RGMPRecipe

__all__ = [
    "RECIPES",
    "DefaultRecipe",
    "LaMPRecipe",
    "NetworkRecipe",
    "NetworkSpec",
    "RGMPRecipe",
    "Recipe",
    "Trained",
    "rgmp_recipe",
]
