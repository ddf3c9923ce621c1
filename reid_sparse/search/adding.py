"""Brings an index up to date with some images. Only pictures that it does not hold are embedded."""

import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from reid_sparse.data.cameras import cameras_in_names
from reid_sparse.data.copies import picture_key, sketch_of
from reid_sparse.data.dataset import Camera
from reid_sparse.data.images import THUMBNAIL_SIZE, open_image, read_each, resized
from reid_sparse.embedding.extractor import Extractor
from reid_sparse.embedding.inputs import as_rgb
from reid_sparse.errors import InputError
from reid_sparse.index.entries import Entry, Tags, digest_of, stamp_of
from reid_sparse.index.index import Index
from reid_sparse.index.store import Transaction
from reid_sparse.index.vectors import embeddings_in, make_rows, set_tags
from reid_sparse.retrieval import similarity
from reid_sparse.search.crops import Offer, overlaid

_BATCH = 256  # images in one transaction, which is all that a kill can lose
_MAX_FILE_BYTES = 512 << 20
_SAME_EMBEDDING = 0.9995  # the cosine of one picture's embeddings from two processors is above this


@dataclass
class Decoded:
    """An image that is read and resized for the model."""

    entry: Entry  # with the tags that were given
    pixels: np.ndarray
    row: np.ndarray | None = None  # [1], once it is embedded or is found in the index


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
    entry = Entry(str(path), stamp=stamp, digest=digest_of(content), picture_key=picture_key(sketch_of(image)))
    return Decoded(entry, resized(image, size))


def _default_name(digest: str, tags: Tags) -> str:
    """For an image in memory. The same picture with the same tags gets the same name, and so stays one item."""
    suffix = digest_of(f"{digest} {tags}".encode())[:16]
    return f"memory/{suffix}"


def _decode(offer: Offer, size: tuple[int, int]) -> Decoded:
    if isinstance(offer.image, Path):
        decoded = decode_file(offer.image, size)
        return Decoded(replace(decoded.entry, tags=offer.tags), decoded.pixels)
    image = as_rgb(offer.image)
    digest = digest_of(f"{image.size}".encode() + image.tobytes())
    thumbnail = io.BytesIO()
    image.resize(THUMBNAIL_SIZE).save(thumbnail, "jpeg", quality=85)
    entry = Entry(
        name=offer.name or _default_name(digest, offer.tags),
        digest=digest,
        picture_key=picture_key(sketch_of(image)),
        tags=offer.tags,
        thumbnail=thumbnail.getvalue(),
    )
    return Decoded(entry, resized(image, size))


def _is_current(transaction: Transaction, offer: Offer) -> bool:
    """Whether the index holds the file as it is, with these tags."""
    if not isinstance(offer.image, Path) or not offer.image.exists():
        return False
    entry = transaction.entry_named(str(offer.image))
    if entry is None:
        return False
    return entry.has_stamp(stamp_of(offer.image)) and overlaid(entry.tags, offer.tags) == entry.tags


def _given_tags(entry: Entry) -> Tags:
    """Its tags, without a camera that only its old name gave."""
    is_from_name = entry.tags.camera == cameras_in_names([Path(entry.name)])[0]
    return replace(entry.tags, camera=None) if is_from_name else entry.tags


@dataclass
class Outcome:
    """What became of the images that were offered."""

    added: int = 0  # new items, and those whose picture has changed
    moved: int = 0
    erased: int = 0  # passed over, since they were erased
    broken: list[str] = field(default_factory=list)


class Adder:
    """Carries out one call of `Gallery.add`. With `restore`, it also adds pictures that were erased."""

    def __init__(self, index: Index, extractor: Extractor, restore: bool) -> None:
        self._index = index
        self._extractor = extractor
        self._restore = restore
        self._outcome = Outcome()
        self._named_cameras: dict[str, Camera | None] = {}  # by path
        self._missing: dict[str, dict[int, Entry]] = {}  # in one transaction: items without their file, by content

    def add(self, offers: Sequence[Offer]) -> Outcome:
        """Adds the images that are new or have changed, one batch in each transaction."""
        names = Counter(offer.name for offer in offers if offer.name)
        twice = [name for name, count in names.items() if count > 1]
        if twice:
            raise InputError(f"several images have the name {twice[0]}; give each its own")
        paths = [offer.image for offer in offers if isinstance(offer.image, Path)]
        self._named_cameras = dict(zip(map(str, paths), cameras_in_names(paths), strict=True))
        with tqdm(desc="indexing", total=len(offers), unit="image", disable=None, delay=1) as progress:
            for start in range(0, len(offers), _BATCH):
                batch = offers[start : start + _BATCH]
                self._add_batch(batch)
                progress.update(len(batch))
        return self._outcome

    def _add_batch(self, offers: Sequence[Offer]) -> None:
        with self._index.store.transaction() as transaction:
            due = [offer for offer in offers if not _is_current(transaction, offer)]
        results = list(read_each(due, lambda offer: _decode(offer, self._extractor.image_size)))
        self._outcome.broken += [str(result) for result in results if isinstance(result, InputError)]
        with self._index.store.transaction() as transaction:
            images = [one for one in results if isinstance(one, Decoded) and self._may_add(transaction, one.entry)]
            for image in images:
                image.row = self._known_row(transaction, image.entry)
        if not images:
            return
        self._embed([image for image in images if image.row is None])
        with self._index.store.transaction(writing=True) as transaction:
            self._missing.clear()
            for image in images:
                if self._may_add(transaction, image.entry):  # another process may have erased it meanwhile
                    self._store(transaction, image)

    def _may_add(self, transaction: Transaction, entry: Entry) -> bool:
        if self._restore or not transaction.is_erased([*entry.marks, entry.name_mark]):
            return True
        self._outcome.erased += 1
        return False

    def _known_row(self, transaction: Transaction, entry: Entry) -> np.ndarray | None:
        """The row of an item that has the same content, which saves embedding the image."""
        slots = list(transaction.with_content(entry.content, limit=1))
        return transaction.rows(slots, self._index.layout) if slots else None

    def _embed(self, images: Sequence[Decoded]) -> None:
        if images:
            features = self._extractor.extract_resized(image.pixels for image in images)
            rows = make_rows(features.two_part, features.probabilities, [Tags()] * len(images))
            for number, image in enumerate(images):
                image.row = rows[number : number + 1]

    def _missing_with(self, transaction: Transaction, content: str) -> dict[int, Entry]:
        if content not in self._missing:
            candidates = transaction.with_content(content)
            self._missing[content] = {slot: entry for slot, entry in candidates.items() if entry.is_missing()}
        return self._missing[content]

    def _has_embedding(self, transaction: Transaction, slot: int, row: np.ndarray) -> bool:
        stored = transaction.rows([slot], self._index.layout)
        return float(similarity(embeddings_in(stored), embeddings_in(row))) > _SAME_EMBEDDING

    def _take_moved(self, transaction: Transaction, entry: Entry, row: np.ndarray) -> Entry | None:
        """Removes and returns the item that this file was under another name, if there is one."""
        if not entry.stamp:  # an image in memory
            return None
        for content in (entry.content, entry.size_mark):
            missing = self._missing_with(transaction, content)
            for slot, old in missing.items():
                is_still_there = transaction.named(old.name).get(slot) == old
                if is_still_there and (old.digest or self._has_embedding(transaction, slot, row)):
                    transaction.remove(slot)
                    return missing.pop(slot)
        return None

    def _store(self, transaction: Transaction, image: Decoded) -> None:
        assert image.row is not None
        entry = image.entry
        same_name = transaction.entry_named(entry.name)
        is_unchanged = same_name is not None and same_name.digest == entry.digest
        moved = None if is_unchanged else self._take_moved(transaction, entry, image.row)
        if same_name and is_unchanged:
            kept = same_name.tags
        elif moved:
            kept = _given_tags(moved)
            self._outcome.moved += 1
        else:
            kept = Tags(camera=same_name.tags.camera if same_name else None)
            self._outcome.added += 1
        tags = Tags(camera=self._named_cameras.get(entry.name))
        tags = overlaid(tags, kept)
        tags = overlaid(tags, entry.tags)  # those that are given now win
        set_tags(image.row, [tags])
        if self._restore:
            transaction.unmark_erased([*entry.marks, entry.name_mark])
        transaction.put(replace(entry, tags=tags), image.row[0])
