"""Recipes, and the run that trains and scores a model."""

from reid_sparse.training.recipes import RECIPES, Recipe
from reid_sparse.training.run import Run, train
from reid_sparse.training.settings import override

__all__ = ["RECIPES", "Recipe", "Run", "override", "train"]
