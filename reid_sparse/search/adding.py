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
from reid_sparse.embedding import BulkExtractor, as_rgb
from reid_sparse.errors import InputError
from reid_sparse.index import CropEntry, FileCrop, Gap, Index, MemoryCrop, Tags, Vectors, put_crops, unchanged_files
from reid_sparse.search.image_sources import PendingImage

log = logging.getLogger(__name__)

PARTLY_INDEXED = "is only partly indexed"

_IMAGES_PER_TRANSACTION = 256  # that is all that a kill can lose
_MAX_FILE_BYTES = 512 << 20


class DecodedImage(NamedTuple):
    """An image that is read and resized for the model."""

    entry: CropEntry
    pixels: np.ndarray


def decode_file(path: Path, size: tuple[int, int]) -> DecodedImage:
    """Reads an image file, and resizes it to `size` = (height, width).

    The digest and the pixels come from one reading, so they belong together whatever happens to the file.
    """
    try:
        stamp = stamp_of(path)
        size_bytes, *_ = stamp
        if not path.is_file() or size_bytes > _MAX_FILE_BYTES:
            raise InputError(f"cannot read the image {path}: it is not a file, or is over {_MAX_FILE_BYTES >> 20} MiB")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the image {path}: {error.strerror}") from error
    image = open_image(path, content)
    entry = FileCrop(str(path), Tags(), digest_of(content), picture_key(sketch_of(image)), stamp)
    return DecodedImage(entry, resized(image, size))


def _decode_pending(pending: PendingImage, size: tuple[int, int]) -> DecodedImage:
    if isinstance(pending.image, Path):
        entry, pixels = decode_file(pending.image, size)
        return DecodedImage(replace(entry, tags=pending.tags), pixels)
    image = as_rgb(pending.image)
    digest = digest_of(f"{image.size}".encode() + image.tobytes())
    thumbnail = jpeg_of(image.resize(THUMBNAIL_SIZE), quality=85)
    suffix = digest_of(f"{digest} {pending.tags}".encode())[:16]  # the same picture with the same tags stays one item
    name = pending.name or f"memory/{suffix}"
    entry = MemoryCrop(name, pending.tags, digest, picture_key(sketch_of(image)), thumbnail)
    return DecodedImage(entry, resized(image, size))


def _add_batch(
    index: Index,
    extractor: BulkExtractor,
    batch: Sequence[PendingImage],
    to_come: int,
    named_cameras: dict,
    restore: bool,
) -> tuple[Counter, list[str]]:
    """Adds images in one transaction. Returns the count of each outcome, and each broken image's error.

    `to_come` is the number of images in later batches.
    """
    files = {pending.image: pending.tags for pending in batch if isinstance(pending.image, Path)}
    current = unchanged_files(index.store, files)
    to_read = [pending for pending in batch if not (isinstance(pending.image, Path) and pending.image in current)]
    results = list(read_each(to_read, lambda pending: _decode_pending(pending, extractor.image_size)))
    images = [result for result in results if isinstance(result, DecodedImage)]
    broken = [
        (pending.image, error) for pending, error in zip(to_read, results, strict=True) if isinstance(error, InputError)
    ]
    index.set_gaps(dict(Gap.skipped(path, error) for path, error in broken if isinstance(path, Path)))

    def embed(positions: list[int]) -> Vectors:
        features = extractor.extract_resized([images[position].pixels for position in positions], to_come)
        return Vectors(features.two_part, features.probabilities)

    entries = [image.entry for image in images]
    outcomes = put_crops(index.store, entries, embed, named_cameras, restore) if entries else Counter()
    return outcomes, [str(error) for _, error in broken]


def _mark_folders_unfinished(index: Index, images: Sequence[PendingImage]) -> set[Path]:
    """Records that the folders of these images are not yet covered, nor are videos that lie there. Returns them."""
    folders = {pending.folder for pending in images if pending.folder}
    reasons: dict[Path, str | None] = {}
    if folders:
        unfinished = (gap.path for gap in index.gaps() if gap.reason == PARTLY_INDEXED)
        reasons |= {path: None for path in unfinished if folders.intersection(path.parents)}  # the outer one counts now
        videos = index.videos.at(video for folder in folders for video in videos_under(folder))
        reasons |= {
            video: "was skipped, since it lies among crops" for video, recordings in videos.items() if not recordings
        }
    single_files = [pending.image for pending in images if isinstance(pending.image, Path) and not pending.folder]
    if len(single_files) > _IMAGES_PER_TRANSACTION:
        folders.add(Path(os.path.commonpath(single_files)))
    index.set_gaps(reasons | dict.fromkeys(folders, PARTLY_INDEXED))
    return folders


def add_images(
    index: Index, extractor: BulkExtractor, images: Sequence[PendingImage], restore: bool, later_images: int = 0
) -> tuple[int, list[str]]:
    """Adds the images that are new or have changed. Returns how many are new, and each broken one's fault.

    `later_images` is how many more the same job may add with this extractor.
    """
    names = Counter(pending.name for pending in images if pending.name)
    if duplicates := [name for name, count in names.items() if count > 1]:
        raise InputError(f"several images have the name {duplicates[0]}; give each a different name")
    paths = [pending.image for pending in images if isinstance(pending.image, Path)]
    named_cameras = dict(zip(map(str, paths), cameras_in_names(paths), strict=True))
    folders = _mark_folders_unfinished(index, images)
    outcomes: Counter = Counter()
    broken = []
    with tqdm(desc="indexing", total=len(images), unit="image", disable=None, delay=1) as progress:
        for start in range(0, len(images), _IMAGES_PER_TRANSACTION):
            batch = images[start : start + _IMAGES_PER_TRANSACTION]
            to_come = len(images) - start - len(batch) + later_images
            batch_outcomes, faults = _add_batch(index, extractor, batch, to_come, named_cameras, restore)
            outcomes += batch_outcomes
            broken += faults
            progress.update(len(batch))
    index.set_gaps(dict.fromkeys(folders))
    if outcomes["moved"]:
        log.info("%d file(s) have moved; the index now has their new paths.", outcomes["moved"])
    if outcomes["erased"]:
        log.warning("%d image(s) were erased before, and are left out; --restore adds them.", outcomes["erased"])
    return outcomes["added"], broken
