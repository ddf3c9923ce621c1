"""The products of a Tucker core that skip dead slices.

One vocabulary holds here, in `tucker` and in csrc:

    mode   index   size   vectors   their gradient
    0      i       r1     u         du
    1      k       r2     z         dz
    2      j       r3     v         dv
"""

from reid_sparse.ops.backends.registry import BACKENDS
from reid_sparse.ops.describe import describe_backends, describe_choice
from reid_sparse.ops.function import core_product, mode_product
from reid_sparse.ops.live import LiveSlices

__all__ = ["BACKENDS", "LiveSlices", "core_product", "describe_backends", "describe_choice", "mode_product"]
