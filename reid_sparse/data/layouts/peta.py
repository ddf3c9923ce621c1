"""PETA (Deng et al. 2014), as its ten subsets or as PETA.mat with numbered images."""

import random
import re
from pathlib import Path

from reid_sparse.data.csv_table import read_text
from reid_sparse.data.dataset import Attribute, Dataset, Sample, Split
from reid_sparse.data.layouts.matlab import open_mat_file
from reid_sparse.data.listing import folders_in, images_in
from reid_sparse.data.splits import group_by_identity
from reid_sparse.errors import InputError, MissingLabelsError

LAYOUT = "PETA (PETA.mat and images, or SUBSET/archive/Label.txt)"

_SUBSETS = ("3DPeS", "CAVIAR4REID", "CUHK", "GRID", "i-LID", "MIT", "PRID", "SARC3D", "TownCentre", "VIPeR")
_TAGS = (
    *("personalLess30", "personalLess45", "personalLess60", "personalLarger60", "carryingBackpack", "carryingOther"),
    *("lowerBodyCasual", "upperBodyCasual", "lowerBodyFormal", "upperBodyFormal", "accessoryHat", "upperBodyJacket"),
    *("lowerBodyJeans", "footwearLeatherShoes", "upperBodyLogo", "hairLong", "personalMale", "carryingMessengerBag"),
    *("accessoryMuffler", "accessoryNothing", "carryingNothing", "upperBodyPlaid", "carryingPlasticBags"),
    *("footwearSandals", "footwearShoes", "lowerBodyShorts", "upperBodyShortSleeve", "lowerBodyShortSkirt"),
    *("footwearSneaker", "upperBodyThinStripes", "accessorySunglasses", "lowerBodyTrousers", "upperBodyTshirt"),
    *("upperBodyOther", "upperBodyVNeck"),
)
_TOTAL_PEOPLE = 8699
_TRAIN_PEOPLE = 4558  # people in the paper's training set
_QUERY_COUNT = 423  # in the paper's split
_FIRST_TAG_COLUMN = 4  # of the table in PETA.mat


def recognise(root: Path) -> bool:
    """Returns whether `root` holds PETA.mat, or most of its folders are PETA's subsets."""
    folders = [folder.name for folder in folders_in(root)]
    subsets = [name for name in folders if name in _SUBSETS and (root / name / "archive").is_dir()]
    return (root / "PETA.mat").is_file() or 2 * len(subsets) > len(folders)


def _from_mat(root: Path) -> list[Sample]:
    if not (root / "images").is_dir():
        raise InputError(f"{root} has PETA.mat, but no folder images")
    with open_mat_file(root / "PETA.mat", "PETA's label file") as variables:
        names = list(variables["peta"]["attribute"])
        rows = variables["peta"]["data"].astype(int)
        labels = rows[:, [_FIRST_TAG_COLUMN + names.index(tag) for tag in _TAGS]].tolist()
        samples = []
        # Columns 2 and 3 hold the subset and the number within it: the identity as the other layout names it.
        for row, (subset, number) in enumerate(rows[:, 2:4].tolist()):
            path = root / "images" / f"{row + 1:05d}.png"
            samples.append(Sample(path, f"{_SUBSETS[subset - 1]}-{number}", labels=tuple(labels[row])))
        return samples


def _person_number(text: str, where: Path) -> int:
    match = re.match(r"\d+", text)
    if not match:
        raise InputError(f"{where}: {text[:40]!r} does not start with a person's number")
    return int(match[0])


def _read_tags(path: Path) -> dict[int, tuple[int, ...]]:
    if not path.is_file():
        raise MissingLabelsError(
            f"{path} is missing; it is in PETA's archive. Or go without attribute labels (--no-attributes)"
        )
    text = read_text(path).replace("footwearSneakers", "footwearSneaker")
    labels = {}
    for line in text.splitlines():
        words = line.split()
        if words:
            labels[_person_number(words[0], path)] = tuple(int(tag in words) for tag in _TAGS)
    return labels


def _from_subsets(root: Path, attributes: bool) -> list[Sample]:
    samples = []
    for subset in _SUBSETS:
        folder = root / subset / "archive"
        if folder.is_dir():
            tags = _read_tags(folder / "Label.txt") if attributes else {}
            for path in images_in(folder):
                number = _person_number(path.name, folder)
                if attributes and number not in tags:
                    raise InputError(f"{folder / 'Label.txt'} has no line for {path.name}")
                samples.append(Sample(path, f"{subset}-{number}", labels=tags.get(number, ())))
    return samples


def _draw_split(samples: list[Sample]) -> tuple[Split, Split, Split]:
    """Returns train, query and gallery. People who are neither trained on nor queried are wrong answers in the last."""
    people = group_by_identity(samples)
    rng = random.Random(0)
    scale = len(people) / _TOTAL_PEOPLE  # under 1 if only some subsets are there
    repeated = [identity for identity, images in people.items() if len(images) > 1]
    query_count = min(len(repeated), max(2, round(_QUERY_COUNT * scale)))
    queried = sorted(rng.sample(repeated, query_count))
    others = sorted(people.keys() - set(queried))
    trained_count = min(len(others), round(_TRAIN_PEOPLE * scale))
    trained = set(rng.sample(others, trained_count))

    query = []
    for identity in queried:
        images = people[identity]
        query.append(images.pop(rng.randrange(len(images))))
    rest = [sample for images in people.values() for sample in images]
    train = tuple(sample for sample in rest if sample.identity in trained)
    gallery = tuple(sample for sample in rest if sample.identity not in trained)
    return train, tuple(query), gallery


def load(root: Path, attributes: bool) -> Dataset:
    """Lists either layout of the set, and splits its people by a fixed seed."""
    has_mat = (root / "PETA.mat").is_file()
    samples = _from_mat(root) if has_mat else _from_subsets(root, attributes=attributes)
    train, query, gallery = _draw_split(samples)
    note = (
        "PETA's own splits share people between training and test, and the paper's was not published. "
        "This is a seeded split of the paper's size, so its scores do not compare exactly with published ones."
    )
    return Dataset("PETA", train, query, gallery, tuple(map(Attribute, _TAGS)), notes=(note,), published=True)
