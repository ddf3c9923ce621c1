"""Reads an index of version 3. It knew no recordings: each sighting held its video's path, camera and time."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from reid_sparse.data.fingerprints import digest_of
from reid_sparse.data.footage import frame_files, open_video
from reid_sparse.data.images import open_image
from reid_sparse.data.masking import jpeg_of, mask_bystanders
from reid_sparse.errors import InputError
from reid_sparse.extras import require
from reid_sparse.files import Format
from reid_sparse.index import (
    FileCrop,
    IndexEntry,
    MemoryCrop,
    Recording,
    Sighting,
    SightingEntry,
    Tags,
    Transaction,
    hash_key,
    work_folder,
)
from reid_sparse.migrations.index_1 import with_digest

_BOXES_FORMAT = Format("reid_sparse boxes", private=True)
_SLOTS_PER_ROW = 128
_TAG_BYTES = 41  # at the start of a summary; later versions have a last time there too
_NEW_TAG_BYTES = 49


def _first_frame(path: Path) -> Image.Image | None:
    """Returns the first frame as version 3 decoded it."""
    if path.is_dir():
        for file in frame_files(path):
            with suppress(InputError):
                return open_image(file)
        return None
    with open_video(path) as (container, stream), suppress(require("av").FFmpegError):
        for frame in container.decode(stream):
            image = Image.fromarray(frame.to_ndarray(format="rgb24", threads=1))
            return image.rotate(90 * round(frame.rotation / 90), expand=True)
    return None


def video_tombstones(path: Path) -> list[str]:
    """Returns what version 3 knew a video by from which something was erased, also once it had grown."""
    picture = _first_frame(path)
    return [f"picture {int(digest_of(os.fsencode(path) + picture.tobytes())[:15], 16)}"] if picture else []


def detector_fingerprint_3(name: str, min_score: float | None) -> str:
    """Returns what version 3 knew a detector by, in the settings of a tracking."""
    return f"{name} {min_score}"


def _with_masked_scene(sighting: Sighting) -> Sighting:
    """Blurs all but the person. Version 3 left people whom the detector had missed in full view."""
    scene = mask_bystanders(sighting.scene, (0, 0, *sighting.frame_size), sighting.best.box, [])
    return replace(sighting, scene=jpeg_of(scene, quality=90))


class Index3:
    """The file of such an index, in a transaction whose `execute` is given."""

    def __init__(self, execute: Callable[..., Any], folder: Path) -> None:
        self._execute = execute
        self._folder = folder
        self.settings = {name: json.loads(value) for name, value in execute("SELECT name, value FROM settings")}
        self.tombstones = {tombstone for (tombstone,) in execute("SELECT mark FROM erased")}
        (self.count,) = execute("SELECT count(*) FROM items").fetchone()
        named = ((name.partition(" "), record) for name, record in self.settings.items())
        self._records = {path_hash: record for (kind, _, path_hash), record in named if kind == "video" and record}
        self._runs = {path_hash: record["run"] for path_hash, record in self._records.items()}
        self._recordings: dict[Path, Recording] = {}

    def _recording(self, path: Path, record: dict[str, Any], **fields: Any) -> Recording:
        frames_done = record["frames_done"]
        seconds = frames_done / fields["frame_rate"] if fields.get("frame_rate") else 0
        has_erasures = hash_key(record["digest"]) in self.tombstones
        return Recording(
            path=path,
            covered=((0, seconds),) if seconds else (),
            length=seconds if record["is_finished"] else 0,
            frame_count=frames_done if record["is_finished"] else 0,
            has_erasures=has_erasures,
            erased_until=frames_done if has_erasures else 0,
            **record,
            **fields,
        )

    def _sighting_entry(self, path: Path, stamp: tuple, digest: str, tags: Tags, sighting: Sighting) -> SightingEntry:
        if path not in self._recordings:
            # An index that was being filled from another has sightings before it has their record.
            unfinished = {"digest": digest, "run": sighting.run, "frames_done": 0, "is_finished": False}
            record = self._records.pop(digest_of(os.fsencode(path)), unfinished)
            start = round((tags.time or 0) - sighting.first_second, 6)
            rate = (sighting.last_frame - 1) / sighting.last_second if sighting.last_second else 0
            fields = {"camera": tags.camera, "start": start or None, "stamp": stamp, "frame_rate": rate}
            self._recordings[path] = self._recording(path, record, **fields)
        assert isinstance(tags.track, int)
        return SightingEntry.of(self._recordings[path], tags.track, _with_masked_scene(sighting))

    def _entry(self, encoded: bytes) -> IndexEntry:
        text, _, pictures = encoded.partition(b"\0")
        fields = json.loads(text)
        name, stamp, digest, picture_key, (camera, time, track, box), thumbnail_size, *sighting_fields = fields
        tags = Tags(camera, time, track, tuple(box) if box else None)
        if sighting_fields:
            sighting = Sighting.decode(sighting_fields[0], pictures)
            return self._sighting_entry(Path(name).parent, tuple(stamp), digest, tags, sighting)
        if stamp is None:
            return MemoryCrop(name, tags, digest, picture_key, pictures[:thumbnail_size])
        crop = FileCrop(name, tags, digest or "", picture_key or 0, tuple(stamp))
        return crop if digest else with_digest(crop)

    def items(self) -> Iterator[tuple[IndexEntry, np.void]]:
        """Yields each item with its row, in the order of their slots."""
        details = self._execute("SELECT slot, data FROM items JOIN details ON id = details ORDER BY slot")
        for row_id, slots in groupby(details, lambda item: item[0] // _SLOTS_PER_ROW):
            query = "SELECT a.data, b.data FROM summaries a JOIN identity_parts b USING (id) WHERE id = ?"
            blobs = self._execute(query, (row_id,)).fetchone()
            summaries, parts = (np.frombuffer(blob, np.uint8).reshape(_SLOTS_PER_ROW, -1) for blob in blobs)
            summaries = np.pad(summaries[:, _TAG_BYTES:], ((0, 0), (_NEW_TAG_BYTES, 0)))
            layout = [("summary", np.uint8, summaries.shape[1:]), ("u", np.uint8, parts.shape[1:])]
            rows = np.hstack([summaries, parts]).view(layout)[:, 0]
            for slot, data in slots:
                yield self._entry(data), rows[slot % _SLOTS_PER_ROW]

    def put_other_recordings(self, transaction: Transaction) -> None:
        """Stores the videos that have no sighting. Version 3 kept only a hash of their paths, unless unfinished."""
        for path_hash, record in self._records.items():
            path_file = self._folder / "unfinished" / path_hash / "video"
            path = Path(os.fsdecode(path_file.read_bytes()) if path_file.exists() else f"unnamed/{path_hash}")
            transaction.put_recording(self._recording(path, record, camera=None))

    def move_work(self) -> None:
        """Moves unfinished work to its run's folder, without its video's path or embeddings. Deletes stray work."""
        for work in list(self._folder.glob("unfinished/*")):
            if work.name not in self._runs:
                shutil.rmtree(work)
                continue
            (work / "video").unlink(missing_ok=True)
            for table in work.glob("*.safetensors"):
                tensors, header = _BOXES_FORMAT.read(table)
                _BOXES_FORMAT.write(table, tensors | {"embeddings": tensors["embeddings"][:, :0]}, header)
            work.rename(work_folder(self._folder, self._runs[work.name]))
