"""Recipes, the run that trains and scores a model, and the one that adapts it to new cameras."""

from reid_sparse.training.adaptation.adapting import Adapted, adapt
from reid_sparse.training.recipe.inheritance import recipe_for_adapting
from reid_sparse.training.recipe.overrides import override
from reid_sparse.training.recipe.recipes import RECIPES, Recipe
from reid_sparse.training.run import Run, train

__all__ = ["RECIPES", "Adapted", "Recipe", "Run", "adapt", "override", "recipe_for_adapting", "train"]
