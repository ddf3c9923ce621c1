"""What several of these benchmarks take in: a model, test sets, and embeddings of crops."""

import argparse
from pathlib import Path

import torch

from reid_sparse.data import Dataset, load_dataset
from reid_sparse.data.checks import check
from reid_sparse.embedding import Model
from reid_sparse.errors import InputError
from reid_sparse.evaluation import unseen_test_set
from reid_sparse.retrieval import TwoPart
from reid_sparse.retrieval.embeddings import pooled


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a run's model.safetensors")


def load_test_set(path: Path) -> Dataset:
    """Loads a dataset without its attributes, and checks that it can be scored."""
    dataset = load_dataset(path, attributes=False)
    check(dataset, training=False)
    return dataset


def refuse_seen_people(dataset: Dataset, model: Model) -> None:
    """Refuses a test set with people whom the model has seen, since its score would not compare."""
    unseen = unseen_test_set(dataset, model.provenance)
    if unseen.left_out:
        raise InputError(unseen.explain())


def mean_embedding(stills: TwoPart) -> TwoPart:
    """Returns the one row that a sighting with these stills has."""
    return pooled(stills, torch.ones(1, len(stills)))
