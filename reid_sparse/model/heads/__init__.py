"""Heads: the ways to turn the streams' features into embeddings. A new one is a file here and a line below."""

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

__all__ = ["HEADS", "Head", "TuckerHead"]
