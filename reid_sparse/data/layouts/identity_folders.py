"""Own data as folders: [SPLIT/]IDENTITY/[CAMERA/]IMAGE, or [SPLIT/]CAMERA/IDENTITY/IMAGE."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from reid_sparse.data.cameras import camera_from_text, is_camera_name
from reid_sparse.data.dataset import JUNK, Dataset, Sample
from reid_sparse.data.images import even_sample, is_whole_frame
from reid_sparse.data.listing import folders_in, images_in, images_under, left_out_of
from reid_sparse.data.own_data import SPLIT_NAMES, UNSPLIT, assemble_dataset
from reid_sparse.data.spelling import normalize_text
from reid_sparse.errors import InputError
from reid_sparse.tables import abbreviate

LAYOUT = "a folder of identity folders"

_PERSON_NAME = re.compile(r"(person|people|subject|identity|pid|id|p)[-_ ]?\d+", re.IGNORECASE)
_MAX_CAMERAS = 16  # more outer folders than this are taken for people, unless their inner names recur
_CSV_ADVICE = "or list the images in a CSV with the columns path, identity and camera"


class _NestedImage(NamedTuple):
    """An image, and the names of the one or two folders that it is in."""

    path: Path
    outer: str
    inner: str  # empty if the image is in the outer folder itself


def _list_images(root: Path) -> list[_NestedImage]:
    images = []
    for outer in folders_in(root):
        images += [_NestedImage(path, outer.name, "") for path in images_in(outer)]
        for inner in folders_in(outer):
            images += [_NestedImage(path, outer.name, inner.name) for path in images_under(inner)]
    return images


def recognise(root: Path) -> bool:
    """Returns whether `root` has folders with images. It looks no deeper than a split, an identity and a camera."""
    level = [root]
    for _ in range(3):
        level = [inner for folder in level for inner in folders_in(folder)]
        if any(map(images_in, level)):
            return True
    return False


def _skip_wrapper_folders(root: Path) -> Path:
    """Descends through the folders that an archive has put around the data, which are not people."""
    folders = folders_in(root)
    if len(folders) == 1 and folders[0].name.lower() not in SPLIT_NAMES and recognise(folders[0]):
        return _skip_wrapper_folders(folders[0])
    return root


def _split_folders(root: Path) -> dict[Path, str]:
    """Returns the split that each folder in `root` holds, or `root` itself as UNSPLIT."""
    folders = folders_in(root)
    named = {folder: SPLIT_NAMES[folder.name.lower()] for folder in folders if folder.name.lower() in SPLIT_NAMES}
    has_sure_split = any(split != "val" for split in named.values())  # Val may be a person
    if has_sure_split or len(named) == len(folders):
        return named
    return {root: UNSPLIT}


def _refuse_frames(root: Path, images: Sequence[_NestedImage]) -> None:
    sampled = even_sample(images)
    if all(image.inner == "img1" for image in sampled) or all(is_whole_frame(image.path) for image in sampled):
        raise InputError(
            f"{root} holds sequences of whole video frames, such as MOTChallenge's, not crops of people; "
            "cut out each person's boxes into a folder of their own. If these are crops, list them in a CSV"
        )


def _starts_the_file_name(folder_name: str, path: Path) -> bool:
    return bool(folder_name) and re.split(r"[-_ ]", path.stem)[0] == folder_name and path.stem != folder_name


def _could_be_people_within_cameras(images: Sequence[_NestedImage]) -> bool:
    """Returns whether the counts fit CAMERA/IDENTITY better than IDENTITY/CAMERA: people outnumber cameras."""
    pairs = {(image.outer, image.inner) for image in images if image.inner}
    outer_count = len({image.outer for image in images})
    inner_names = {inner for _, inner in pairs}
    if outer_count > _MAX_CAMERAS and len(pairs) == len(inner_names):  # each person's own tracks
        return False
    are_small_numbers = all(name.isdecimal() and len(name) <= 2 for name in inner_names)
    if are_small_numbers:
        return len(inner_names) >= 2 * outer_count
    return len(inner_names) > outer_count


def _cameras_come_first(root: Path, images: Sequence[_NestedImage]) -> bool:
    """Returns whether the outer folders are cameras, by their names. Raises an error where those do not say."""
    outer = sorted({image.outer for image in images})
    inner = sorted({image.inner for image in images})
    if all(map(is_camera_name, inner)) or all(map(_PERSON_NAME.fullmatch, outer)):
        return False
    if all(map(_PERSON_NAME.fullmatch, inner)):
        return True
    if all(map(is_camera_name, outer)):
        if "" in inner:
            raise InputError(
                f"the folders in {root} are named like cameras ({abbreviate(outer, 3)}), not people; "
                f"put each person's images in a folder of their own, {_CSV_ADVICE}"
            )
        return True
    if not _could_be_people_within_cameras(images):
        return False
    if all(_starts_the_file_name(image.outer, image.path) for image in images):
        return False
    raise InputError(
        f"cannot tell whether the folders in {root} ({abbreviate(outer, 3)}) or those within them "
        f"({abbreviate(filter(None, inner), 3)}) are the people; "
        f"name the cameras' folders like cam1, or the people's like person1, {_CSV_ADVICE}"
    )


def load(root: Path, attributes: bool) -> Dataset:
    """Lists the folders as a dataset. They hold no attribute labels, so `attributes` changes nothing."""
    top = _skip_wrapper_folders(root)
    images_by_split: dict[str, list[_NestedImage]] = defaultdict(list)
    for folder, split in _split_folders(top).items():
        images = _list_images(folder)
        if not images:
            raise InputError(f"{folder} holds no identity folders with images")
        images_by_split[split] += images
    all_images = [image for images in images_by_split.values() for image in images]
    _refuse_frames(top, all_images)
    without_junk = [image for image in all_images if JUNK not in (image.outer, image.inner)]
    cameras_first = _cameras_come_first(top, without_junk)

    parts: dict[str, list[Sample]] = {split: [] for split in images_by_split}
    for split, images in images_by_split.items():
        for path, outer, inner in images:
            identity = normalize_text(inner if cameras_first else outer)
            camera_folder = outer if cameras_first else inner
            if identity != JUNK:
                parts[split].append(Sample(path, identity, camera_from_text(camera_folder)))
    dataset = assemble_dataset(root.name, parts, prefer_file_names=not cameras_first)
    if cameras_first:
        dataset = dataset.with_notes("The folders are read as CAMERA/IDENTITY: a name is one person on all cameras.")
    used = [sample.path for samples in parts.values() for sample in samples]
    return dataset.with_notes(*left_out_of(root, used))
