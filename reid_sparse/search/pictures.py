"""The pictures that an index holds: to embed them again, or to learn from them."""

import logging
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from reid_sparse.data.images import open_image
from reid_sparse.embedding import Extractor
from reid_sparse.index import FileCrop, Index, IndexEntry, Label, MemoryCrop, Sighting, Vectors
from reid_sparse.retrieval import pooled
from reid_sparse.search.folder import IndexFolder
from reid_sparse.search.image_sources import Crop

log = logging.getLogger(__name__)


class IndexCrop(NamedTuple):
    picture: Path | bytes  # a file, or a JPEG that the index holds
    camera: Label | None
    track: Hashable | None  # the same for the crops of one track, and for no others on that camera


def embed_sighting(extractor: Extractor, sighting: Sighting) -> Vectors:
    """Returns the means of the embeddings and the attributes of a sighting's stills."""
    features = extractor.extract([open_image(Path("a still"), still.jpeg) for still in sighting.stills])
    embedding = pooled(features.two_part, torch.ones(1, len(sighting.stills)))
    return Vectors(embedding, features.probabilities.mean(0, keepdim=True))


def _entries_with_pictures(index: Index) -> Iterator[IndexEntry]:
    """Yields each item except the crops whose file is gone or has changed."""
    missing_count = 0
    for entry in index.store.entries():
        if isinstance(entry, FileCrop) and entry.is_missing():
            missing_count += 1
        else:
            yield entry
    if missing_count:
        log.warning("The files of %d item(s) are gone or have changed, and are left out.", missing_count)


def crops_to_add(index: Index) -> Iterator[Crop]:
    """Yields the items that are not sightings, as `Gallery.add` takes them."""
    for entry in _entries_with_pictures(index):
        if isinstance(entry, FileCrop):
            yield Crop(entry.path, **vars(entry.tags))
        elif isinstance(entry, MemoryCrop):
            yield Crop(open_image(entry.path, entry.thumbnail), name=entry.name, **vars(entry.tags))


def crops_in(folder: Path) -> Iterator[IndexCrop]:
    """Yields each picture of the index in `folder`. A sighting gives its stills, even if its video is gone."""
    index_folder = IndexFolder(folder)
    for entry in _entries_with_pictures(index_folder.index):
        tags = entry.tags
        if isinstance(entry, FileCrop):
            yield IndexCrop(entry.path, tags.camera, tags.track)
        elif isinstance(entry, MemoryCrop):
            yield IndexCrop(entry.thumbnail, tags.camera, tags.track)
        else:
            yield from (IndexCrop(still.jpeg, tags.camera, entry.name) for still in entry.sighting.stills)
