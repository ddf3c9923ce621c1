"""An item's numbers, as they are stored.

A row has two fields. The `summary` is all that a search keeps in memory; it has u in 8 bits, as `coarse_u` times
`step`. The other is u itself, which is read from the disk for the few items that may be among the best.
"""

import hashlib
import os
import re
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from reid_sparse.index.entries import Tags
from reid_sparse.retrieval.embeddings import TwoPart

UNKNOWN_KEY = 0

_BEFORE_A_NUMBER = re.compile(r"^(?:(?:c|cam|camera)[-_ ]?)?0*(?=\d+$)")
_PADDING = 64  # coarse_u is a multiple of this long, since torch's 8-bit product reads whole aligned vectors


def label_key(label: int | str | None) -> int:
    """Returns a number that stands for a camera or a track. Letter case does not count, and 2, 02 and cam2 are one."""
    if label is None:
        return UNKNOWN_KEY
    text = _BEFORE_A_NUMBER.sub("", str(label).casefold())
    digest = hashlib.blake2b(os.fsencode(text), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def row_type(identity_width: int, attribute_width: int, values: int) -> np.dtype:
    """Returns the layout of a row. `values` counts those of all attributes."""
    padded_width = identity_width + -identity_width % _PADDING
    summary = [
        ("live", "?"),
        ("camera", "<i8"),
        ("track", "<i8"),
        ("time", "<f8"),  # NaN if unknown
        ("box", "<f4", (4,)),  # likewise
        ("step", "<f4"),
        ("coarse_u", "i1", (padded_width,)),
        ("v", "<f2", (attribute_width,)),
        ("probabilities", "<f2", (values,)),
    ]
    return np.dtype([("summary", summary), ("u", "<f2", (identity_width,))])


def set_tags(rows: np.ndarray, tags: Sequence[Tags]) -> None:
    """Writes each item's tags into its row."""
    summary = rows["summary"]
    summary["camera"] = [label_key(each.camera) for each in tags]
    summary["track"] = [label_key(each.track) for each in tags]
    summary["time"] = [np.nan if each.time is None else each.time for each in tags]
    summary["box"] = [each.box or (np.nan,) * 4 for each in tags]


def make_rows(embeddings: TwoPart, probabilities: Tensor, tags: Sequence[Tags]) -> np.ndarray:
    """Returns the rows [n] of items whose parts have unit length. `probabilities` is [n, values]."""
    u = embeddings.u.half()
    v = embeddings.v.half()
    rows = np.zeros(len(u), row_type(u.shape[1], v.shape[1], probabilities.shape[1]))
    steps = (u.float().abs().amax(1, keepdim=True) / 127).clamp(min=1e-12)
    summary = rows["summary"]
    summary["live"] = True
    summary["step"] = steps[:, 0].numpy()
    summary["coarse_u"][:, : u.shape[1]] = (u / steps).round().to(torch.int8).numpy()
    summary["v"] = v.numpy()
    summary["probabilities"] = probabilities.half().numpy()
    rows["u"] = u.numpy()
    set_tags(rows, tags)
    return rows


def embeddings_in(rows: np.ndarray) -> TwoPart:
    """Returns the exact embeddings of some rows, in float32."""
    u = rows["u"].astype(np.float32)
    v = rows["summary"]["v"].astype(np.float32)
    return TwoPart(torch.from_numpy(u), torch.from_numpy(v))
