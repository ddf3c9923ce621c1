"""Images that are decoded once, and then kept in memory or, if they are many, in a file."""

import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import psutil
import torch
from torch import Tensor
from tqdm import tqdm

from reid_sparse.data.copies import picture_key, sketch_of
from reid_sparse.data.images import open_image, read_each, resized
from reid_sparse.errors import InputError
from reid_sparse.files import cache_folder
from reid_sparse.tables import abbreviate

MAX_MEMORY_BYTES = 4 << 30  # and at most a quarter of what is free

_HASH_BYTES = 8


def refuse_broken(broken: list[InputError]) -> None:
    """Raises one error that names the first of these images, if there are any."""
    if broken:
        raise InputError(f"{len(broken)} broken image(s): {abbreviate(broken, 3, '; ')}")


def check_files(paths: Sequence[Path]) -> None:
    """Raises an error if any of these files is missing. They are not read."""
    refuse_broken([InputError(f"there is no file {path}") for path in paths if not path.is_file()])


class ImageStore:
    """Decodes and resizes every image once, and refuses broken ones. `store[indices]` is uint8 [n, height, width, 3].

    In place of a path, an image file's bytes may be given.

    Processes on one machine can share the work and the space: each passes the same open `shared` file and its own
    `part` = (index, count), and none reads before all have finished.
    """

    def __init__(
        self,
        paths: Sequence[Path | bytes],
        size: tuple[int, int],
        shared: BinaryIO | None = None,
        part: tuple[int, int] = (0, 1),
    ) -> None:
        self.shape = (len(paths), *size, 3)
        self._image_bytes = math.prod(self.shape[1:])
        self._hashes_offset = math.prod(self.shape)  # in a file, the picture keys follow the images
        self._hashes = np.zeros(len(paths), np.int64)
        self._memory = None
        memory_budget = min(MAX_MEMORY_BYTES, psutil.virtual_memory().available // 4)
        if shared is None and math.prod(self.shape) <= memory_budget:
            self._memory = np.empty(self.shape, np.uint8)
        else:
            self._open_file(shared, self._hashes_offset + self._hashes.nbytes)

        def read(row: int) -> tuple[np.ndarray, int]:
            source = paths[row]
            image = open_image(source) if isinstance(source, Path) else open_image(Path("in memory"), source)
            return resized(image, size), picture_key(sketch_of(image))

        part_index, part_count = part
        part_rows = range(part_index, len(paths), part_count)
        images = read_each(part_rows, read)
        hide_bar = True if part_index > 0 else None  # with None, tqdm hides it unless it writes to a terminal
        bar = tqdm(images, desc="reading images", total=len(part_rows), leave=False, unit="image", disable=hide_bar)
        broken = []
        for row, result in zip(part_rows, bar, strict=True):
            if isinstance(result, InputError):
                broken.append(result)
            else:
                self._put(row, *result)
        refuse_broken(broken)

    def _put(self, row: int, pixels: np.ndarray, image_hash: int) -> None:
        if self._memory is not None:
            self._memory[row] = pixels
            self._hashes[row] = image_hash
            return
        written = os.pwrite(self._file.fileno(), pixels.tobytes(), row * self._image_bytes)
        hash_offset = self._hashes_offset + row * _HASH_BYTES
        written += os.pwrite(self._file.fileno(), np.int64(image_hash).tobytes(), hash_offset)
        if written < self._image_bytes + _HASH_BYTES:
            raise InputError(f"the disk of {cache_folder()} is full; set REID_SPARSE_CACHE to another folder")

    def picture_keys(self) -> np.ndarray:
        """Returns each image's picture key: int64 [n]."""
        if self._memory is None:
            os.preadv(self._file.fileno(), [self._hashes.data], self._hashes_offset)
        return self._hashes

    def _open_file(self, shared: BinaryIO | None, total_bytes: int) -> None:
        """Opens the file for the pixels. An unshared one has no name, so it is gone however the process ends."""
        folder = cache_folder()
        if total_bytes > shutil.disk_usage(folder).free:
            raise InputError(
                f"the decoded images need {total_bytes / 1e9:.1f} GB, more than is free in {folder}; "
                "set REID_SPARSE_CACHE to a folder with room"
            )
        self._file = shared or tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, indices: Sequence[int] | np.ndarray) -> Tensor:
        if self._memory is not None:
            return torch.from_numpy(self._memory[np.asarray(indices, int)])
        pixels = np.empty((len(indices), *self.shape[1:]), np.uint8)
        for image, row in zip(pixels, indices, strict=True):  # not mapped, so that the process's memory stays small
            os.preadv(self._file.fileno(), [image.data], int(row) * self._image_bytes)
        return torch.from_numpy(pixels)
