"""Label files in MATLAB's format, and the one that Lin et al. 2019 use for Market-1501 and DukeMTMC-reID."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from reid_sparse.data.dataset import UNKNOWN, Attribute, Dataset
from reid_sparse.errors import InputError, MissingLabelsError


@contextmanager
def open_mat_file(path: Path, description: str) -> Iterator[dict[str, Any]]:
    """Yields the file's variables. Any failure in the block becomes an error: the file is not `description`."""
    import scipy.io

    try:
        yield scipy.io.loadmat(path, simplify_cells=True)
    except Exception as error:  # scipy raises many kinds for a damaged file
        raise InputError(f"{path} is not {description} ({type(error).__name__}: {error})") from error


@dataclass(frozen=True)
class AttributeFile:
    """Where a set's attribute file is published and what its fields mean. It holds one row for each identity."""

    variable: str  # also the file's name, without .mat
    repository: str  # on GitHub
    numbered: dict[str, Attribute]  # fields whose numbers 1, 2, ... name a value
    colours: dict[str, Attribute]  # prefixes of one field for each colour, which is 2 where it is worn

    @property
    def attributes(self) -> tuple[Attribute, ...]:
        return *self.numbered.values(), *self.colours.values()

    def find(self, root: Path) -> Path:
        """Returns the file's path. It may be in the dataset's folder, beside it, or in a clone of its repository."""
        name = f"{self.variable}.mat"
        clone = self.repository.split("/")[1]
        for folder in (root, root.parent):
            for inner in ("", "attribute", clone, f"{clone}-master"):
                path = folder / inner / name
                if path.is_file():
                    return path
        raise MissingLabelsError(
            f"{name} is not in {root}; get it from https://github.com/{self.repository}, "
            "or go without attribute labels (--no-attributes)"
        )

    def describes(self, dataset: Dataset, root: Path) -> bool:
        """Returns whether the file is at hand, and has the training people and the queries each on their own side."""
        with suppress(InputError), open_mat_file(self.find(root), "an attribute file") as variables:
            splits = variables[self.variable]
            train_identities = set(np.atleast_1d(splits["train"]["image_index"]))
            test_identities = set(np.atleast_1d(splits["test"]["image_index"]))
            queried = {sample.identity for sample in dataset.query}
            return train_identities.issuperset(dataset.train_identities) and test_identities.issuperset(queried)
        return False

    def read(self, path: Path) -> dict[str, tuple[int, ...]]:
        """Returns each identity's labels, in the order of `attributes`. A 0, or not exactly one colour, is UNKNOWN."""
        labels: dict[str, tuple[int, ...]] = {}
        with open_mat_file(path, f"the attribute file of {self.repository}") as variables:
            for split in ("train", "test"):
                fields = variables[self.variable][split]  # the splits differ in order, so read by name
                columns = []
                for field, attribute in self.numbered.items():
                    index = np.atleast_1d(fields[field]).astype(int) - 1
                    columns.append(np.where((index >= 0) & (index < len(attribute.values)), index, UNKNOWN))
                for prefix, attribute in self.colours.items():
                    worn = np.stack([np.atleast_1d(fields[prefix + colour]) == 2 for colour in attribute.values])
                    columns.append(np.where(worn.sum(0) == 1, worn.argmax(0), UNKNOWN))
                rows = map(tuple, np.stack(columns, 1).tolist())
                identities = map(str, np.atleast_1d(fields["image_index"]))
                labels.update(zip(identities, rows, strict=True))
        return labels

    def label(self, dataset: Dataset, root: Path) -> Dataset:
        """Returns the dataset with the file's attributes and labels. People whom it does not list get UNKNOWN."""
        labels = self.read(self.find(root))
        unknown = (UNKNOWN,) * len(self.attributes)
        return dataset.relabelled(self.attributes, lambda sample: labels.get(sample.identity, unknown))
