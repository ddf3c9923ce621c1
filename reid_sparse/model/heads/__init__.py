"""Heads: the ways to turn the streams' features into embeddings. A new one is a file here and a line below."""

from reid_sparse.errors import InputError
from reid_sparse.model.architecture import Architecture
from reid_sparse.model.heads.base import Head
from reid_sparse.model.heads.side_by_side import AttributesHead, ConcatHead, IdentityHead
from reid_sparse.model.heads.tucker import FullTensorHead, TuckerHead

# By the value of the setting `fusion`.
HEADS: dict[str, type[Head]] = {
    "tucker": TuckerHead,
    "full": FullTensorHead,
    "concat": ConcatHead,
    "identity": IdentityHead,
    "attributes": AttributesHead,
}

__all__ = ["HEADS", "Head", "TuckerHead", "find_head"]


def find_head(architecture: Architecture) -> type[Head]:
    """Returns the class of the architecture's head. Refuses one that is unknown."""
    if architecture.fusion not in HEADS:
        raise InputError(f"fusion must be one of {', '.join(HEADS)}; got {architecture.fusion!r}")
    return HEADS[architecture.fusion]
