"""A copy in memory of the summaries (see `vectors`) of an index's items, kept in step with its file.

A slot is the position of one item. It is "live" while it holds one.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from reid_sparse.index.store import Commit, Transaction
from reid_sparse.index.vectors import UNKNOWN_KEY
from reid_sparse.ops.torch_internals import int8_matrix_product
from reid_sparse.retrieval import TwoPart

_BLOCK_SLOTS = 16384  # memory grows by whole blocks, so nothing is ever copied to make room
_COMPARED_BATCH_ITEMS = 1024  # for many queries, so that their cosines stay in the cache
_BFLOAT16_ERROR = 2**-7  # of a cosine, from rounding the query and the result
_FLOAT32_ERROR = 1e-5


class VectorCache:
    """Holds the summaries of rows of this `layout`. Each field is kept apart, so a search reads only what it needs."""

    def __init__(self, layout: np.dtype) -> None:
        self.commit: Commit | None = None  # the state of the file that it holds
        self.row_layout = layout
        self._layout = layout["summary"]
        self._width = layout["u"].shape[0]
        self._blocks: list[dict[str, np.ndarray]] = []
        self._slots = 0  # empty ones too
        self._bounds = torch.empty(2, 0)  # kept between searches, since fresh memory is slow

    def __len__(self) -> int:
        return self.commit.items if self.commit else 0

    def _new_block(self) -> dict[str, np.ndarray]:
        block = {}
        for name in self._layout.names or ():
            field = self._layout[name]
            by_columns = name in ("probabilities", "v")  # a search reads few of the first, and short rows are slow
            block[name] = np.zeros((_BLOCK_SLOTS, *field.shape), field.base, order="F" if by_columns else "C")
            torch.from_numpy(block[name]).zero_()  # all threads fetch its pages, which is most of the time of opening
        return block

    def _store(self, first_slot: int, data: bytes) -> None:
        """Copies summaries to the slots from `first_slot` on, which must lie in one block."""
        rows = np.frombuffer(data, self._layout)
        block_number, start = divmod(first_slot, _BLOCK_SLOTS)
        while len(self._blocks) <= block_number:
            self._blocks.append(self._new_block())
        for name, field in self._blocks[block_number].items():
            field[start : start + len(rows)] = rows[name]
        self._slots = max(self._slots, first_slot + len(rows))

    def sync(self, transaction: Transaction) -> bool:
        """Reads the changed slots, which overwrites erased items. Returns whether it had to read everything."""
        latest = transaction.last_commit()
        if latest == self.commit:
            return False
        changed = transaction.slots_changed_since(self.commit) if self.commit else None
        self.commit = None  # until it is whole again
        if changed is None:
            self._blocks.clear()
            self._slots = 0
            for data in transaction.slots.all_summaries():
                self._store(self._slots, data)
        else:
            for slot in changed:
                self._store(slot, transaction.slots.read("summaries", slot))
        self.commit = latest
        return changed is None

    def column_blocks(self, name: str) -> list[Tensor]:
        """Returns one field of all slots, block by block. They are views."""
        ends = range(self._slots, 0, -_BLOCK_SLOTS)
        return [torch.from_numpy(block[name][:end]) for block, end in zip(self._blocks, ends, strict=True)]

    def column(self, name: str) -> Tensor:
        """Returns one small field of all slots."""
        return torch.cat(self.column_blocks(name) or [torch.from_numpy(np.zeros(0, self._layout)[name].copy())])

    def cosine_bounds(self, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the least and the most that each slot's cosine with a query of unit parts can be.

        The parts are u [r1] and v [r3]. Both results are [slots], and are valid until the next call.
        """
        padding = self._layout["coarse_u"].shape[0] - self._width
        padded = functional.pad(u, (0, padding)).bfloat16()[None]
        ones = torch.ones(_BLOCK_SLOTS, dtype=torch.bfloat16)
        u_error = float(u.abs().sum()) / 2  # in steps: each number is off by at most half of one
        if self._bounds.shape[1] != self._slots:
            self._bounds = torch.empty(2, self._slots)
        widened = torch.empty(len(v), _BLOCK_SLOTS).T  # room for one block's v in float32
        bounds = self._bounds.split(_BLOCK_SLOTS, dim=1)
        blocks = zip(
            self.column_blocks("coarse_u"), self.column_blocks("step"), self.column_blocks("v"), bounds, strict=True
        )
        for coarse_u, steps, item_v, (lows, highs) in blocks:
            identity = int8_matrix_product(padded, coarse_u, ones[: len(steps)])[0] * steps
            attributes = torch.mv(widened[: len(steps)].copy_(item_v), v)
            errors = (steps * u_error + _BFLOAT16_ERROR) * attributes.abs() + _FLOAT32_ERROR
            cosines = identity * attributes
            torch.sub(cosines, errors, out=lows)
            torch.add(cosines, errors, out=highs)
        return self._bounds[0], self._bounds[1]

    def _embeddings(self, block_number: int, rows: Tensor | slice) -> TwoPart:
        block = {name: torch.from_numpy(self._blocks[block_number][name])[rows] for name in ("coarse_u", "step", "v")}
        u = block["coarse_u"][:, : self._width] * block["step"][:, None]
        return TwoPart(u, block["v"].float())

    def embeddings(self, slots: Tensor) -> TwoPart:
        """Returns the embeddings in `slots`, which must rise. They are float16, and u is rebuilt from its 8 bits."""
        u = torch.empty(len(slots), self._width, dtype=torch.half)
        v = torch.empty(len(slots), *self._layout["v"].shape, dtype=torch.half)
        filled = 0
        block_numbers, counts = (slots // _BLOCK_SLOTS).unique_consecutive(return_counts=True)
        for block_number, count in zip(block_numbers.tolist(), counts.tolist(), strict=True):
            rows = slice(filled, filled + count)
            u[rows], v[rows] = self._embeddings(block_number, slots[rows] % _BLOCK_SLOTS)
            filled += count
        return TwoPart(u, v)

    def nearest(self, queries: TwoPart, other_cameras_than: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Returns each query's best cosine with an item, and that item's slot.

        With a camera's key for each query, only items that name another camera count.
        """
        best = torch.full((len(queries),), -1.0)
        slots = torch.zeros(len(queries), dtype=torch.long)
        u = queries.u.float()
        v = queries.v.float()
        blocks = zip(self.column_blocks("live"), self.column_blocks("camera"), strict=True)
        for block_number, (live, cameras) in enumerate(blocks):
            for start in range(0, len(live), _COMPARED_BATCH_ITEMS):
                rows = slice(start, min(start + _COMPARED_BATCH_ITEMS, len(live)))
                items = self._embeddings(block_number, rows)
                cosines = (u @ items.u.T).mul_(v @ items.v.T)
                is_hidden = ~live[rows]
                if other_cameras_than is not None:
                    is_hidden |= cameras[rows] == UNKNOWN_KEY
                    cosines.masked_fill_(cameras[rows] == other_cameras_than[:, None], -1)
                highest, positions = cosines.masked_fill_(is_hidden, -1).max(1)
                slots = torch.where(highest > best, block_number * _BLOCK_SLOTS + start + positions, slots)
                best = torch.maximum(best, highest)
        return best, slots

    @staticmethod
    def sample(mask: Tensor, count: int) -> Tensor:
        """Returns a seeded choice of the slots where `mask` is true, in rising order."""
        slots = mask.nonzero()[:, 0]
        chosen = np.random.default_rng(0).choice(len(slots), min(count, len(slots)), replace=False)
        return slots[np.sort(chosen)]
