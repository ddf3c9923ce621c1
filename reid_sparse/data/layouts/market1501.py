"""Market-1501 (Zheng et al. 2015), with the attributes of Lin et al. 2019."""

import re
from dataclasses import replace
from pathlib import Path

from reid_sparse.data.dataset import Attribute, Dataset
from reid_sparse.data.layouts.matlab import AttributeFile

IMAGE_NAME = re.compile(r"_c\d+s\d+_\d+_\d+")  # 0002_c1s1_000451_03.jpg
LABELS = AttributeFile(
    "market_attribute",
    "vana77/Market-1501_Attribute",
    numbered={
        "gender": Attribute("gender", ("male", "female")),
        "age": Attribute("age", ("young", "teenager", "adult", "old")),
        "hair": Attribute("hair", ("short", "long")),
        "up": Attribute("sleeves", ("long", "short")),
        "down": Attribute("lower_length", ("long", "short")),
        "clothes": Attribute("lower_type", ("dress", "pants")),
        **{name: Attribute(name) for name in ("hat", "backpack", "bag", "handbag")},
    },
    colours={
        "up": Attribute("upper", ("black", "white", "red", "purple", "yellow", "gray", "blue", "green")),
        "down": Attribute("lower", ("black", "white", "pink", "purple", "yellow", "gray", "blue", "green", "brown")),
    },
)

_DISTRACTOR_ID = "0000"  # nobody: a wrong answer in the gallery


def has_published_size(listed: Dataset) -> bool:
    """Returns whether `listed` has as many training images, or as many queries, as Market-1501."""
    return len(listed.train) == 12936 or len(listed.query) == 3368


def as_published(listed: Dataset, root: Path, attributes: bool) -> Dataset:
    """Names the set, keeps distractors in the gallery alone and, if `attributes` is set, adds the attribute labels."""
    train = tuple(sample for sample in listed.train if sample.identity != _DISTRACTOR_ID)
    query = tuple(sample for sample in listed.query if sample.identity != _DISTRACTOR_ID)
    dataset = replace(listed, name="Market-1501", train=train, query=query)
    return LABELS.label(dataset, root) if attributes else dataset
