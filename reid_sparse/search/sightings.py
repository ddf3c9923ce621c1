"""The sightings of an index: their names, their embeddings, and how far each video is indexed."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch

from reid_sparse.data.images import open_image
from reid_sparse.embedding.extractor import Extractor
from reid_sparse.errors import InputError
from reid_sparse.index.entries import Entry, digest_of
from reid_sparse.index.store import Transaction
from reid_sparse.index.vectors import make_rows
from reid_sparse.retrieval.embeddings import pooled
from reid_sparse.tables import abbreviate

RECORD_PREFIX = "video "  # starts the name of a `VideoRecord` among the index's settings


def _record_name(video: Path) -> str:
    return RECORD_PREFIX + digest_of(os.fsencode(video))


@dataclass(frozen=True)
class VideoRecord:
    """How far a video is indexed. It holds only numbers and hashes, since it cannot be erased without a trace."""

    digest: str  # of the video
    settings: str  # a hash of those that decide its tracks
    run: str  # random; tracks of two runs have unrelated numbers
    frames_done: int = 0
    next_track: int = 1
    is_finished: bool = False

    @classmethod
    def of(cls, transaction: Transaction, video: Path) -> "VideoRecord | None":
        fields = transaction.setting(_record_name(video))
        return cls(**fields) if fields else None

    def store(self, transaction: Transaction, video: Path) -> None:
        transaction.set(_record_name(video), asdict(self))

    @staticmethod
    def forget(transaction: Transaction, video: Path) -> None:
        transaction.set(_record_name(video), None)


def sighting_name(video: Path, track: int) -> str:
    """Returns the name of a sighting's item."""
    return str(video / str(track))


def embedded_row(extractor: Extractor, entry: Entry) -> np.void:
    """Returns a sighting's row, whose embedding and attributes are the means over its stills."""
    assert entry.sighting is not None
    stills = entry.sighting.stills
    features = extractor.extract([open_image(entry.path, still.jpeg) for still in stills])
    embedding = pooled(features.two_part, torch.ones(1, len(stills)))
    return make_rows(embedding, features.probabilities.mean(0, keepdim=True), [entry.tags])[0]


def _videos_called(name: str, videos: Sequence[Path]) -> list[Path]:
    """Returns the videos that have this path; or else those whose path ends so, with or without its suffix."""
    path = Path(name).expanduser()
    exact = [video for video in videos if path.resolve() in (video, video / "img1")]
    count = len(path.parts)
    return exact or [video for video in videos if path.parts in (video.parts[-count:], _bare(video).parts[-count:])]


def _bare(video: Path) -> Path:
    return video.with_suffix("")


def find_sighting(transaction: Transaction, address: str) -> tuple[int, Entry]:
    """Returns the slot and the item of the sighting VIDEO:NUMBER. The video's name is enough, if only one has it."""
    name, _, number = address.rpartition(":")
    if not (name and number.isdecimal()):
        raise InputError(f"a sighting is named VIDEO:NUMBER, such as door.mp4:7; got {address!r}")
    known = sorted(entry.path for entry in transaction.one_sighting_of_each_video())
    videos = _videos_called(name, known)
    if not videos:
        raise InputError(f"the index has no sightings from {name}; its videos are: {abbreviate(known) or 'none'}")
    if len(videos) > 1:
        raise InputError(f"several videos are called {name}; give the path of one: {abbreviate(videos)}")
    found = transaction.named(sighting_name(videos[0], int(number)))
    if not found:
        raise InputError(f"the index has no track {number} of {videos[0]}")
    return found.popitem()
