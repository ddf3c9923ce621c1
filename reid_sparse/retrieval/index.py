"""Two-part embeddings of files, on disk, and exact search over them.

An index is a folder of numbered shards. Each is written whole or not at all, and is never changed.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from reid_sparse.errors import InputError
from reid_sparse.files import Format
from reid_sparse.retrieval.embeddings import TwoPart, unit_parts

SHARD_FORMAT = Format("reid_sparse index")

Stamp = tuple[int, int]  # a file's size and time of change
Condition = tuple[range, int]  # an attribute's columns among the probabilities, and the wanted one

_TENSORS = {"u", "v", "probabilities", "paths", "stamps", "replaces"}
# A first pass in half precision is off by under 2e-3, so no item further than this below the best can be among them.
_MARGIN = 5e-3


@dataclass(frozen=True)
class Hit:
    path: Path
    score: float  # the cosine; in a search by attributes alone, their probability
    identity: float | None  # the two cosines whose product is the score
    attributes: float | None
    probability: float | None  # that the item has all the asked attributes
    fits: bool  # whether each asked value is the likeliest of its attribute


class _Shard:
    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.u, self.v, self.probabilities = tensors["u"], tensors["v"], tensors["probabilities"]
        self.stamps, self._paths = tensors["stamps"], tensors["paths"]
        self.current = torch.ones(len(self.u), dtype=torch.bool)  # False once a later shard has the file anew

    def paths(self) -> list[bytes]:
        return self._paths.numpy().tobytes().split(b"\0")

    def path(self, row: int) -> Path:
        text = self._paths.numpy()
        ends = np.r_[-1, np.flatnonzero(text == 0), len(text)]
        return Path(os.fsdecode(text[ends[row] + 1 : ends[row + 1]].tobytes()))

    def meets(self, conditions: Sequence[Condition], rows: slice = slice(None)) -> tuple[Tensor, Tensor]:
        """Each item's probability of all the conditions, and whether it fits them."""
        fits = self.current[rows].clone()
        chance = torch.ones(len(fits))
        for columns, wanted in conditions:
            values = self.probabilities[columns.start : columns.stop, rows].float()
            chance *= values[wanted - columns.start]
            fits &= values[wanted - columns.start] >= values.amax(0)
        return chance, fits


class Index:
    """`model` names the model that made the embeddings. A shard of another is refused."""

    def __init__(self, folder: Path, model: str) -> None:
        self.folder, self._model = folder, model
        self._shards: list[_Shard] = []
        self.refresh()

    def _path(self, number: int) -> Path:
        return self.folder / f"items-{number + 1:06d}.safetensors"

    def refresh(self) -> None:
        """Takes in the shards that were written since."""
        for number in range(len(self._shards), len(list(self.folder.glob("items-" + "[0-9]" * 6 + ".safetensors")))):
            tensors, header = SHARD_FORMAT.read(path := self._path(number))
            if header.get("model") != self._model:
                raise InputError(f"{path} was made by another model than the index's")
            if tensors.keys() != _TENSORS:
                raise InputError(f"{path} is damaged: it holds the tensors {', '.join(sorted(tensors))}")
            for shard, row in tensors["replaces"].tolist():
                self._shards[shard].current[row] = False
            self._shards.append(_Shard(tensors))

    def __len__(self) -> int:
        return sum(int(shard.current.sum()) for shard in self._shards)

    def entries(self) -> Iterator[tuple[str, Stamp, tuple[int, int]]]:
        """Each file, its stamp when it was embedded, and its place."""
        for number, shard in enumerate(self._shards):
            paths, stamps = shard.paths(), shard.stamps.tolist()
            for row in shard.current.nonzero()[:, 0].tolist():
                yield os.fsdecode(paths[row]), tuple(stamps[row]), (number, row)

    def embeddings(self) -> TwoPart:
        pairs = [(shard.u[shard.current], shard.v[shard.current]) for shard in self._shards]
        return TwoPart(*map(torch.cat, zip(*pairs, strict=True)))

    def append(
        self,
        files: Sequence[tuple[str, Stamp]],
        embeddings: TwoPart,
        probabilities: Tensor,
        replaces: Sequence[tuple[int, int]] = (),
    ) -> None:
        """One more shard. `replaces` holds places from `entries`. The caller keeps other writers out."""
        u, v = (part.half() for part in unit_parts("an item's", embeddings))
        tensors = {
            "u": u,
            "v": v,
            "probabilities": probabilities.T.half(),  # a search reads a few of these rows
            "paths": torch.tensor(np.frombuffer(b"\0".join(os.fsencode(path) for path, _ in files), np.uint8)),
            "stamps": torch.tensor([stamp for _, stamp in files]),
            "replaces": torch.tensor(replaces, dtype=torch.long).view(-1, 2),
        }
        SHARD_FORMAT.write(self._path(len(self._shards)), tensors, {"model": self._model})
        self.refresh()

    def search(self, query: TwoPart | None, conditions: Sequence[Condition] = (), top: int = 10) -> list[Hit]:
        """By one embedding, among the items that fit the conditions; or by the conditions alone.

        Of equal scores, the item that was added first comes first.
        """
        parts = [part[0].float() for part in unit_parts("query", query)] if query else []
        halves = [part.half() for part in parts]
        rough = []
        for shard in self._shards:
            chance, fits = shard.meets(conditions)
            if parts:
                rough.append((torch.mv(shard.u, halves[0]).float() * torch.mv(shard.v, halves[1])).where(fits, -9))
            else:
                rough.append((chance + fits).where(shard.current, -9))  # those that fit come first
        if not rough:
            return []
        lowest = float(torch.cat(rough).topk(min(top, sum(map(len, rough)))).values[-1])

        best = []
        for number, (shard, scores) in enumerate(zip(self._shards, rough, strict=True)):
            rows = (scores >= max(lowest - _MARGIN, -2)).nonzero()[:, 0]
            if len(rows):
                cosines = [
                    (items[rows].float() * part).sum(1) for items, part in zip((shard.u, shard.v), parts, strict=False)
                ]
                exact = cosines[0] * cosines[1] if parts else scores[rows]
                for n in exact.argsort(descending=True, stable=True)[:top].tolist():
                    best.append((-float(exact[n]), number, int(rows[n]), [min(float(c[n]), 1) for c in cosines]))
        return [self._hit(number, row, pair, conditions) for _, number, row, pair in sorted(best)[:top]]

    def _hit(self, number: int, row: int, cosines: list[float], conditions: Sequence[Condition]) -> Hit:
        shard = self._shards[number]
        chances, fits = shard.meets(conditions, slice(row, row + 1))
        path, chance = shard.path(row), float(chances)
        if not cosines:
            return Hit(path, chance, None, None, chance, bool(fits))
        return Hit(path, cosines[0] * cosines[1], cosines[0], cosines[1], chance if conditions else None, True)
