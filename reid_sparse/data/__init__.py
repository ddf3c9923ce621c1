"""Datasets, and the batches made from them."""

from reid_sparse.data.dataset import UNKNOWN, Attribute, Dataset, Sample
from reid_sparse.data.layouts import load_dataset
from reid_sparse.data.mixture import all_for_training, mix
from reid_sparse.data.splits import holdout
from reid_sparse.data.unlabelled import Unlabelled, load_unlabelled

__all__ = [
    "UNKNOWN",
    "Attribute",
    "Dataset",
    "Sample",
    "Unlabelled",
    "all_for_training",
    "holdout",
    "load_dataset",
    "load_unlabelled",
    "mix",
]
