"""The migration of an index of version 1, which was a folder of numbered safetensors files, called shards."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from reid_sparse.errors import InputError
from reid_sparse.files import Format
from reid_sparse.index.entries import Entry, Tags, digest_of
from reid_sparse.index.store import Store, Transaction, damaged
from reid_sparse.index.vectors import make_rows
from reid_sparse.retrieval.embeddings import TwoPart

SHARD_FORMAT = Format("reid_sparse index")

_TENSORS = {"u", "v", "probabilities", "paths", "stamps", "replaces"}

TagsOf = Callable[[Sequence[Path]], Sequence[Tags]]


def shards_in(folder: Path) -> dict[int, Path]:
    """Returns the shards by their numbers, which start at 1, in order."""
    shards = {}
    for path in sorted(folder.glob("items-*")):
        match = re.fullmatch(r"items-(\d{6})\.safetensors", path.name)
        if match:
            shards[int(match[1])] = path
    return shards


def read_shard(path: Path) -> tuple[dict[str, Tensor], str]:
    """Returns a shard's tensors, and the name of the model that made them."""
    try:
        tensors, header = SHARD_FORMAT.read(path)
    except InputError as error:
        raise damaged(path, error) from error
    if tensors.keys() != _TENSORS:
        raise damaged(path, f"{path.name} holds the tensors {', '.join(sorted(tensors))}")
    return tensors, header.get("model", "")


def check_numbers(folder: Path, moved: int) -> None:
    """Refuses a folder from which a shard is lost. The first `moved` are in the store."""
    waiting = [number for number in shards_in(folder) if number > moved]
    for expected, number in enumerate(waiting, start=moved + 1):
        if number != expected:
            lost = folder / f"items-{expected:06d}.safetensors"
            raise damaged(lost, f"{lost.name} is lost")


def _put_all(transaction: Transaction, tensors: dict[str, Tensor], tags_of: TagsOf) -> None:
    """Stores a shard's items. A row that a later shard replaces has the same path, so `put` replaces it as well."""
    names = [os.fsdecode(name) for name in tensors["paths"].numpy().tobytes().split(b"\0")]
    tags = tags_of([Path(name) for name in names])
    rows = make_rows(TwoPart(tensors["u"], tensors["v"]), tensors["probabilities"].T, tags)
    for name, stamp, row_tags, row in zip(names, tensors["stamps"].tolist(), tags, rows, strict=True):
        entry = Entry(name, tuple(stamp), tags=row_tags)
        state, content = entry.read_file()
        if state == "present":
            entry = replace(entry, digest=digest_of(content))
        transaction.put(entry, row)


def move_shards(folder: Path, store: Store, tags_of: TagsOf, keep: bool = False) -> None:
    """Moves the shards into the store, one a transaction. Each is deleted once it is stored, unless `keep` is set.

    After a kill or a full disk, the next call goes on. The caller keeps other movers out.
    """
    with store.transaction() as transaction:
        model = transaction.setting("model")
        moved_sizes = transaction.setting("moved_shards") or []
    check_numbers(folder, moved=len(moved_sizes))
    for number, path in shards_in(folder).items():
        if number > len(moved_sizes):
            tensors, made_by = read_shard(path)
            if made_by != model:
                raise damaged(path, f"{path.name} was made by another model")
            moved_sizes.append(path.stat().st_size)
            with store.transaction(writing=True) as transaction:
                _put_all(transaction, tensors, tags_of)
                transaction.set("moved_shards", moved_sizes)
        elif path.stat().st_size != moved_sizes[number - 1]:
            raise InputError(f"an older release has written {path} since the upgrade; delete it, and index again")
        if not keep:
            path.unlink()
