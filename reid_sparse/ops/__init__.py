"""The products of a Tucker core that skip dead slices."""

from reid_sparse.ops.backends import BACKENDS, choose_backend, describe_backends
from reid_sparse.ops.function import core_product, mode_product
from reid_sparse.ops.live import LiveSlices

__all__ = ["BACKENDS", "LiveSlices", "choose_backend", "core_product", "describe_backends", "mode_product"]
