"""The fusion layer, and the sparsity learning that prunes its core."""

from reid_sparse.tucker.core_adam import CoreAdam
from reid_sparse.tucker.layer import SparseTuckerFusion
from reid_sparse.tucker.sparsity import SparsitySchedule, prune_weak_slices, slice_norms, ssl_penalty

__all__ = ["CoreAdam", "SparseTuckerFusion", "SparsitySchedule", "prune_weak_slices", "slice_norms", "ssl_penalty"]
