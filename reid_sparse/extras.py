"""The packages of the extras, which are imported only when they are needed."""

import sys
from functools import cache
from importlib import import_module
from types import ModuleType

from reid_sparse.errors import SetupError


def require(name: str, extra: str = "video") -> ModuleType:
    """Imports a package of an extra. If it is missing, the error says how to install it."""
    try:
        return import_module(name)
    except ImportError as error:
        raise SetupError(f'this needs the extra `{extra}`: pip install "reid_sparse[{extra}]" ({error})') from error


@cache
def require_trackers() -> ModuleType:
    """Imports `trackers`, also where OpenCV cannot be loaded, as on a server without libGL.

    The package imports OpenCV for drawing and for reading video. Its ByteTrack, which is all that is used, calls none.
    """
    require("supervision")  # first, so that it sees for itself whether OpenCV is there
    try:
        import_module("cv2")
    except ImportError:
        sys.modules["cv2"] = ModuleType("cv2")
        try:
            return require("trackers")
        finally:
            del sys.modules["cv2"]
    return require("trackers")
