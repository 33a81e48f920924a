"""The ways to build and train a whole model: one object each, in one registry."""

from torch_rgmp.recipes._base import Recipe, Trained
from torch_rgmp.recipes._default import DefaultRecipe, DefaultSpec
from torch_rgmp.recipes._head import StackedRGMP, head_epochs
from torch_rgmp.recipes._network import NetworkRecipe, NetworkSpec
from torch_rgmp.recipes._registry import RECIPES, rgmp_recipe
from torch_rgmp.recipes._rgmp import RGMPRecipe

__all__ = [
    "RECIPES",
    "DefaultRecipe",
    "DefaultSpec",
    "NetworkRecipe",
    "NetworkSpec",
    "RGMPRecipe",
    "Recipe",
    "StackedRGMP",
    "Trained",
    "head_epochs",
    "rgmp_recipe",
]
