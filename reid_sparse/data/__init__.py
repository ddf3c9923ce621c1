"""Datasets, and the batches made from them."""

from reid_sparse.data.dataset import UNKNOWN, Attribute, Dataset, Sample
from reid_sparse.data.layouts import load_dataset

__all__ = ["UNKNOWN", "Attribute", "Dataset", "Sample", "load_dataset"]
