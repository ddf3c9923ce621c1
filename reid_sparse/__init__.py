"""Sparse Tucker fusion for PyTorch, and person re-identification with it.

Names load on first use, so that the command line starts without torch and the op without the toolkit.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reid_sparse.inference import Extractor
    from reid_sparse.ops import LiveSlices, core_product, mode_product
    from reid_sparse.tucker import Bilinear, SparseTuckerFusion
    from reid_sparse.tucker.bilinear import bilinear

__all__ = ["Bilinear", "Extractor", "LiveSlices", "SparseTuckerFusion", "bilinear", "core_product", "mode_product"]

_HOMES = dict.fromkeys(("LiveSlices", "core_product", "mode_product"), "ops")
_HOMES |= dict.fromkeys(("Bilinear", "bilinear"), "tucker.bilinear")
_HOMES |= {"SparseTuckerFusion": "tucker", "Extractor": "inference"}
_PACKAGES = ("data", "inference", "model", "ops", "report", "retrieval", "studies", "training", "tucker")


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]
