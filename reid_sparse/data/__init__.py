"""Datasets, and the batches made from them."""

from reid_sparse.data.dataset import UNKNOWN, Attribute, Dataset, Sample
from reid_sparse.data.layouts import load_dataset
from reid_sparse.data.splits import holdout

__all__ = ["UNKNOWN", "Attribute", "Dataset", "Sample", "holdout", "load_dataset"]
