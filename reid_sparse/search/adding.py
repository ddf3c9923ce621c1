"""Brings an index up to date with some images. Only pictures that it does not hold are embedded."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from reid_sparse.data.cameras import cameras_in_names
from reid_sparse.data.copies import picture_key, sketch_of
from reid_sparse.data.fingerprints import digest_of, stamp_of
from reid_sparse.data.footage import videos_under
from reid_sparse.data.images import THUMBNAIL_SIZE, open_image, read_each, resized
from reid_sparse.data.masking import jpeg_of
from reid_sparse.embedding import Extractor, as_rgb
from reid_sparse.errors import InputError
from reid_sparse.index import CropEntry, FileCrop, Gap, Index, MemoryCrop, Tags, Vectors, current_files, put_crops
from reid_sparse.search.sources import Offer

log = logging.getLogger(__name__)

PARTLY_INDEXED = "is only partly indexed"

_BATCH = 256  # images in one transaction, which is all that a kill can lose
_MAX_FILE_BYTES = 512 << 20


class Decoded(NamedTuple):
    """An image that is read and resized for the model."""

    entry: CropEntry
    pixels: np.ndarray


def decode_file(path: Path, size: tuple[int, int]) -> Decoded:
    """Reads an image file, and resizes it to `size` = (height, width).

    The digest and the pixels come from one reading, so they belong together whatever happens to the file.
    """
    try:
        stamp = stamp_of(path)
        if not path.is_file() or stamp[0] > _MAX_FILE_BYTES:
            raise InputError(f"cannot read the image {path}: it is no file, or has over {_MAX_FILE_BYTES >> 20} MiB")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the image {path}: {error.strerror}") from error
    image = open_image(path, content)
    entry = FileCrop(str(path), Tags(), digest_of(content), picture_key(sketch_of(image)), stamp)
    return Decoded(entry, resized(image, size))


def _decode(offer: Offer, size: tuple[int, int]) -> Decoded:
    if isinstance(offer.image, Path):
        entry, pixels = decode_file(offer.image, size)
        return Decoded(replace(entry, tags=offer.tags), pixels)
    image = as_rgb(offer.image)
    digest = digest_of(f"{image.size}".encode() + image.tobytes())
    thumbnail = jpeg_of(image.resize(THUMBNAIL_SIZE), quality=85)
    suffix = digest_of(f"{digest} {offer.tags}".encode())[:16]  # the same picture with the same tags stays one item
    name = offer.name or f"memory/{suffix}"
    entry = MemoryCrop(name, offer.tags, digest, picture_key(sketch_of(image)), thumbnail)
    return Decoded(entry, resized(image, size))


def _add_batch(
    index: Index, extractor: Extractor, offers: Sequence[Offer], named_cameras: dict, restore: bool
) -> tuple[Counter, list[str]]:
    files = {offer.image: offer.tags for offer in offers if isinstance(offer.image, Path)}
    current = current_files(index.store, files)
    due = [offer for offer in offers if not (isinstance(offer.image, Path) and offer.image in current)]
    results = list(read_each(due, lambda offer: _decode(offer, extractor.image_size)))
    images = [result for result in results if isinstance(result, Decoded)]
    broken = [(offer.image, error) for offer, error in zip(due, results, strict=True) if isinstance(error, InputError)]
    index.set_gaps(dict(Gap.skipped(path, error) for path, error in broken if isinstance(path, Path)))

    def embed(places: list[int]) -> Vectors:
        features = extractor.extract_resized(images[place].pixels for place in places)
        return Vectors(features.two_part, features.probabilities)

    entries = [image.entry for image in images]
    outcomes = put_crops(index.store, entries, embed, named_cameras, restore) if entries else Counter()
    return outcomes, [str(error) for _, error in broken]


def _begin_folders(index: Index, offers: Sequence[Offer]) -> set[Path]:
    """Records that the folders of these images are not yet covered, nor are videos that lie there. Returns them."""
    folders = {offer.folder for offer in offers if offer.folder}
    reasons: dict[Path, str | None] = {}
    if folders:
        unfinished = (gap.path for gap in index.gaps() if gap.reason == PARTLY_INDEXED)
        reasons |= {path: None for path in unfinished if folders.intersection(path.parents)}  # the outer one counts now
        videos = index.videos.at(video for folder in folders for video in videos_under(folder))
        reasons |= {video: "was skipped, since it lies among crops" for video, known in videos.items() if not known}
    loose = [offer.image for offer in offers if isinstance(offer.image, Path) and not offer.folder]
    if len(loose) > _BATCH:
        folders.add(Path(os.path.commonpath(loose)))
    index.set_gaps(reasons | dict.fromkeys(folders, PARTLY_INDEXED))
    return folders


def add_images(index: Index, extractor: Extractor, offers: Sequence[Offer], restore: bool) -> tuple[int, list[str]]:
    """Adds the images that are new or have changed. Returns how many are new, and each broken one's fault."""
    names = Counter(offer.name for offer in offers if offer.name)
    if twice := [name for name, count in names.items() if count > 1]:
        raise InputError(f"several images have the name {twice[0]}; give each its own")
    paths = [offer.image for offer in offers if isinstance(offer.image, Path)]
    named_cameras = dict(zip(map(str, paths), cameras_in_names(paths), strict=True))
    folders = _begin_folders(index, offers)
    outcomes: Counter = Counter()
    broken = []
    with tqdm(desc="indexing", total=len(offers), unit="image", disable=None, delay=1) as progress:
        for start in range(0, len(offers), _BATCH):
            batch = offers[start : start + _BATCH]
            its_outcomes, faults = _add_batch(index, extractor, batch, named_cameras, restore)
            outcomes += its_outcomes
            broken += faults
            progress.update(len(batch))
    index.set_gaps(dict.fromkeys(folders))
    if outcomes["moved"]:
        log.info("%d file(s) have moved, and keep their items.", outcomes["moved"])
    if outcomes["erased"]:
        log.warning("%d image(s) were erased before, and are left out; --restore adds them.", outcomes["erased"])
    return outcomes["added"], broken
