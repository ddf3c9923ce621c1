"""The fusion layer, the sparsity learning that prunes its core, and the decomposition of a full tensor."""

from reid_sparse.tucker.bilinear import Bilinear
from reid_sparse.tucker.core_adam import CoreAdam
from reid_sparse.tucker.decomposition import hooi, hosvd
from reid_sparse.tucker.layer import SparseTuckerFusion
from reid_sparse.tucker.pruning import slice_norms
from reid_sparse.tucker.sparsity import SparsitySchedule, prune_weak_slices, ssl_penalty

__all__ = [
    "Bilinear",
    "CoreAdam",
    "SparseTuckerFusion",
    "SparsitySchedule",
    "hooi",
    "hosvd",
    "prune_weak_slices",
    "slice_norms",
    "ssl_penalty",
]
