"""PETA (Deng et al. 2014), as its ten subsets or as PETA.mat with numbered images."""

import random
import re
from pathlib import Path

from reid_sparse.data.dataset import Attribute, Dataset, Sample
from reid_sparse.data.listing import folders_in, images_in
from reid_sparse.data.matlab import reading
from reid_sparse.data.splits import by_identity
from reid_sparse.data.table import read_text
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
_PEOPLE, _TRAINED, _QUERIES = 8699, 4558, 423  # in all, and in the paper's split


def recognise(root: Path) -> bool:
    folders = [folder.name for folder in folders_in(root)]
    subsets = [name for name in folders if name in _SUBSETS and (root / name / "archive").is_dir()]
    return (root / "PETA.mat").is_file() or 2 * len(subsets) > len(folders)


def _from_mat(root: Path) -> list[Sample]:
    if not (root / "images").is_dir():
        raise InputError(f"{root} has PETA.mat, but no folder images")
    with reading(root / "PETA.mat", "PETA's label file") as variables:
        names, rows = list(variables["peta"]["attribute"]), variables["peta"]["data"].astype(int)
        labels = rows[:, [4 + names.index(tag) for tag in _TAGS]].tolist()
        # Columns 2 and 3 hold the subset and the number within it: the identity as the other layout names it.
        return [
            Sample(root / "images" / f"{n + 1:05d}.png", f"{_SUBSETS[subset - 1]}-{number}", None, tuple(labels[n]))
            for n, (subset, number) in enumerate(rows[:, 2:4].tolist())
        ]


def _number(text: str, where: Path) -> int:
    if not (match := re.match(r"\d+", text)):
        raise InputError(f"{where}: {text[:40]!r} does not start with a person's number")
    return int(match[0])


def _read_tags(path: Path) -> dict[int, tuple[int, ...]]:
    if not path.is_file():
        raise MissingLabelsError(
            f"{path} is missing; it is in PETA's archive. Or go without attribute labels (--no-attributes)"
        )
    lines = [line.split() for line in read_text(path).replace("footwearSneakers", "footwearSneaker").splitlines()]
    return {_number(words[0], path): tuple(int(tag in words) for tag in _TAGS) for words in lines if words}


def _from_subsets(root: Path, attributes: bool) -> list[Sample]:
    samples = []
    for subset in _SUBSETS:
        if (folder := root / subset / "archive").is_dir():
            tags = _read_tags(folder / "Label.txt") if attributes else {}
            for path in images_in(folder):
                number = _number(path.name, folder)
                if attributes and number not in tags:
                    raise InputError(f"{folder / 'Label.txt'} has no line for {path.name}")
                samples.append(Sample(path, f"{subset}-{number}", None, tags.get(number, ())))
    return samples


def load(root: Path, attributes: bool) -> Dataset:
    """People who are neither trained on nor queried stay in the gallery as wrong answers."""
    people = by_identity(_from_mat(root) if (root / "PETA.mat").is_file() else _from_subsets(root, attributes))
    rng, scale = random.Random(0), len(people) / _PEOPLE
    repeated = [identity for identity, images in people.items() if len(images) > 1]
    queried = sorted(rng.sample(repeated, min(len(repeated), max(2, round(_QUERIES * scale)))))
    others = sorted(people.keys() - set(queried))
    trained = set(rng.sample(others, min(len(others), round(_TRAINED * scale))))
    query = tuple(people[identity].pop(rng.randrange(len(people[identity]))) for identity in queried)
    train, gallery = (
        tuple(sample for identity, images in people.items() if (identity in trained) == side for sample in images)
        for side in (True, False)
    )
    note = (
        "PETA's own splits share people between training and test, and the paper's was not published. "
        "This is a seeded split of the paper's size, so its scores do not compare exactly with published ones."
    )
    return Dataset("PETA", train, query, gallery, tuple(map(Attribute, _TAGS)), notes=(note,), published=True)
