"""An item's vectors, as they are stored.

A row has two fields. The `summary` is all that a search keeps in memory; it has u in 8 bits, as `coarse_u` times
`step`. The other is u itself, which is read from the disk for the few items that may be among the best.
"""

import math
import struct
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reid_sparse.data.cameras import camera_key
from reid_sparse.index.database import hash_key
from reid_sparse.index.entries import IndexEntry, Label
from reid_sparse.retrieval import TwoPart

UNKNOWN_KEY = 0

_ALIGNMENT_BYTES = 64  # coarse_u is a multiple of this long, since torch's 8-bit product reads whole aligned vectors
# The start of a summary. Times and boxes that are unknown are NaN.
_TAG_FIELDS = [("live", "?"), ("camera", "<i8"), ("track", "<i8"), ("time", "<f8"), ("last_time", "<f8")]
_TAG_STRUCT = struct.Struct("<?qqdd4f")


class Vectors(NamedTuple):
    """A model's outputs for n items."""

    embeddings: TwoPart  # whose parts have unit length
    probabilities: Tensor  # [n, the values of all attributes]


@lru_cache(maxsize=4096)
def label_key(label: Label | None) -> int:
    """Returns a number that stands for every spelling of a camera or a track."""
    return UNKNOWN_KEY if label is None else int.from_bytes(hash_key(camera_key(label))[:8], signed=True)


def row_dtype(identity_width: int, attribute_width: int, value_count: int) -> np.dtype:
    """Returns the layout of a row. `value_count` counts those of all attributes."""
    summary = [
        *_TAG_FIELDS,
        ("box", "<f4", (4,)),
        ("step", "<f4"),
        ("coarse_u", "i1", (identity_width + -identity_width % _ALIGNMENT_BYTES,)),
        ("v", "<f2", (attribute_width,)),
        ("probabilities", "<f2", (value_count,)),
    ]
    return np.dtype([("summary", summary), ("u", "<f2", (identity_width,))])


@cache
def stored_row_dtype(summary_bytes: int, identity_bytes: int, attribute_width: int) -> np.dtype:
    """Returns the layout of stored rows. Only the model knows where v ends and the probabilities begin."""
    identity_width = identity_bytes // 2
    fixed_bytes = row_dtype(identity_width, attribute_width, 0)["summary"].itemsize
    return row_dtype(identity_width, attribute_width, (summary_bytes - fixed_bytes) // 2)


def pack_tags(entry: IndexEntry) -> bytes:
    """Returns the start of the entry's summary."""
    tags = entry.tags
    times = [math.nan if time is None else time for time in (tags.time, entry.last_time)]
    box = tags.box or (math.nan,) * 4
    return _TAG_STRUCT.pack(entry.is_live, label_key(tags.camera), label_key(tags.track), *times, *box)


def make_rows(vectors: Vectors) -> np.ndarray:
    """Returns a row for each item, with no tags yet."""
    u, v = (part.half() for part in vectors.embeddings)
    rows = np.zeros(len(u), row_dtype(u.shape[1], v.shape[1], vectors.probabilities.shape[1]))
    steps = (u.float().abs().amax(1, keepdim=True) / 127).clamp(min=1e-12)
    summary = rows["summary"]
    summary["step"] = steps[:, 0].numpy()
    summary["coarse_u"][:, : u.shape[1]] = (u / steps).round().to(torch.int8).numpy()
    summary["v"] = v.numpy()
    summary["probabilities"] = vectors.probabilities.half().numpy()
    rows["u"] = u.numpy()
    return rows


def embeddings_in(rows: np.ndarray) -> TwoPart:
    """Returns the exact embeddings of some rows, in float32."""
    u = rows["u"].astype(np.float32)
    v = rows["summary"]["v"].astype(np.float32)
    return TwoPart(torch.from_numpy(u), torch.from_numpy(v))
