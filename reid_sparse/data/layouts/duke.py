"""DukeMTMC-reID (Ristani et al. 2016, Zheng et al. 2017), with the attributes of Lin et al. 2019."""

import re
from dataclasses import replace
from pathlib import Path

from reid_sparse.data.dataset import Attribute, Dataset
from reid_sparse.data.layouts.matlab import AttributeFile

IMAGE_NAME = re.compile(r"_c\d+_f\d+")  # 0001_c2_f0046182.jpg
LABELS = AttributeFile(
    "duke_attribute",
    "vana77/DukeMTMC-attribute",
    numbered={
        "gender": Attribute("gender", ("male", "female")),
        "top": Attribute("upper_length", ("short", "long")),
        "shoes": Attribute("shoes", ("dark", "light")),
        **{name: Attribute(name) for name in ("boots", "hat", "backpack", "bag", "handbag")},
    },
    colours={
        "up": Attribute("upper", ("black", "white", "red", "purple", "gray", "blue", "green", "brown")),
        "down": Attribute("lower", ("black", "white", "red", "gray", "blue", "green", "brown")),
    },
)


def has_published_size(listed: Dataset) -> bool:
    """Returns whether `listed` has as many training images, or as many queries, as DukeMTMC-reID."""
    return len(listed.train) == 16522 or len(listed.query) == 2228


def as_published(listed: Dataset, root: Path, attributes: bool) -> Dataset:
    """Gives the listed folders the set's name and, if `attributes` is set, its attribute labels."""
    note = "DukeMTMC was withdrawn by its makers. Check that you may still use your copy."
    dataset = replace(listed, name="DukeMTMC-reID", notes=(note,))
    return LABELS.label(dataset, root) if attributes else dataset
