"""The slow work on a video, kept on disk so that a kill loses little. Any of it may be deleted at any time.

It holds no embeddings, since somebody in it may be erased before it is known who is who.
"""

from pathlib import Path
from typing import NamedTuple

import torch

from reid_sparse.files import Format
from reid_sparse.tracking.boxes.table import Boxes

DETECTIONS_KIND = "found"  # the kind of table that has a detector's boxes

_FORMAT = Format("reid_sparse boxes", private=True)


class SavedBoxes(NamedTuple):
    boxes: Boxes
    last_frame: int  # that was sampled for them


class Journal:
    """Tables of boxes in a folder. Each is filed under a kind, and under the last frame that was done before it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, kind: str, after_frame: int) -> Path:
        return self._folder / f"{kind}-{after_frame}.safetensors"

    def write(self, kind: str, after_frame: int, boxes: Boxes, last_frame: int = 0) -> None:
        """Stores a table. `last_frame` is the last that was sampled for it."""
        tensors = {name: torch.tensor(column) for name, column in boxes.without_embeddings().columns().items()}
        _FORMAT.write(self._path(kind, after_frame), tensors, {"last_frame": last_frame})

    def read(self, kind: str, after_frame: int) -> SavedBoxes | None:
        """Returns a table and its `last_frame`, if it is there."""
        if not self._path(kind, after_frame).exists():
            return None
        tensors, header = _FORMAT.read(self._path(kind, after_frame))
        boxes = Boxes(**{name: tensor.numpy() for name, tensor in tensors.items()})
        return SavedBoxes(boxes, header["last_frame"])

    def _filed_after(self, kind: str) -> list[int]:
        return sorted(int(path.stem.rpartition("-")[2]) for path in self._folder.glob(f"{kind}-*.safetensors"))

    def read_after(self, kind: str, frame: int) -> SavedBoxes:
        """Returns the tables that go on from this frame with no hole, as one, and the last frame that they reach."""
        tables = []
        for after_frame in self._filed_after(kind):
            saved = self.read(kind, after_frame) if after_frame <= frame else None
            if saved and saved.last_frame > frame:
                tables.append(saved.boxes[saved.boxes.frames > frame])
                frame = saved.last_frame
        return SavedBoxes(Boxes.concatenated(tables), frame)

    def forget(self, kind: str, frames_done: int) -> None:
        """Deletes the tables of this kind that are not needed to go on from this frame."""
        for after_frame in [frame for frame in self._filed_after(kind) if frame <= frames_done][:-1]:
            self._path(kind, after_frame).unlink()

    def clear(self) -> None:
        """Deletes all tables, and what killed writes have left of some."""
        for path in self._folder.glob("*.safetensors*"):
            path.unlink()
