"""Reads an index of version 1, which was a folder of numbered safetensors files, called shards."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import Tensor

from reid_sparse.data.cameras import cameras_in_names
from reid_sparse.data.fingerprints import digest_of
from reid_sparse.errors import InputError
from reid_sparse.files import Format
from reid_sparse.index import FileCrop, Tags, Vectors, damaged_index_error, make_rows
from reid_sparse.retrieval import TwoPart

_SHARD_FORMAT = Format("reid_sparse index")
_TENSOR_NAMES = {"u", "v", "probabilities", "paths", "stamps", "replaces"}


def shards_in(folder: Path) -> dict[int, Path]:
    """Returns the shards by their numbers, which start at 1, in order."""
    matches = ((re.fullmatch(r"items-(\d{6})\.safetensors", path.name), path) for path in folder.glob("items-*"))
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


def written_since_upgrade_error(path: Path) -> InputError:
    return InputError(f"an older release has written {path} since the upgrade; delete it, and index again")


def waiting_shards(folder: Path, moved_sizes: list[int]) -> list[Path]:
    """Returns the shards that follow those which are moved already. It refuses a folder from which one is lost."""
    waiting: list[Path] = []
    for number, path in shards_in(folder).items():
        expected = len(moved_sizes) + len(waiting) + 1
        if number > expected:
            lost = folder / f"items-{expected:06d}.safetensors"
            raise damaged_index_error(lost, f"{lost.name} is lost")
        if number == expected:
            waiting.append(path)
        elif path.stat().st_size != moved_sizes[number - 1]:
            raise written_since_upgrade_error(path)
    return waiting


def read_shard(path: Path) -> tuple[dict[str, Tensor], str]:
    """Returns a shard's tensors, and the hash of the model that made them."""
    try:
        tensors, header = _SHARD_FORMAT.read(path)
    except InputError as error:
        raise damaged_index_error(path, error) from error
    if tensors.keys() != _TENSOR_NAMES:
        raise damaged_index_error(path, f"{path.name} holds the tensors {', '.join(sorted(tensors))}")
    return tensors, header.get("model", "")


def with_digest(entry: FileCrop) -> FileCrop:
    """Gives a crop the digest that version 1 did not keep: of its file, or if that is not there, a stand-in."""
    state, content = entry.read_file()
    return replace(entry, digest=digest_of(content) if state == "present" else entry.size_and_name)


def shard_items(path: Path, model: str) -> Iterator[tuple[FileCrop, np.void]]:
    """Yields a shard's items. One that replaces an earlier shard's has the same name."""
    tensors, made_by = read_shard(path)
    if made_by != model:
        raise damaged_index_error(path, f"{path.name} was made by another model")
    names = [os.fsdecode(name) for name in tensors["paths"].numpy().tobytes().split(b"\0")]
    cameras = cameras_in_names([Path(name) for name in names])
    rows = make_rows(Vectors(TwoPart(tensors["u"], tensors["v"]), tensors["probabilities"].T))
    for name, camera, stamp, row in zip(names, cameras, tensors["stamps"].tolist(), rows, strict=True):
        yield with_digest(FileCrop(name, Tags(camera), digest="", picture_key=0, stamp=tuple(stamp))), row
