"""Does to a decoded frame what a player does, with FFmpeg's filters."""

from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from reid_sparse.extras import require
from reid_sparse.tracking.footage.frames import Size, thumbnail_size

if TYPE_CHECKING:
    from av import VideoFrame
    from av.filter import Graph

_HDR_TRANSFERS = (16, 18)  # PQ and HLG, as H.273 numbers them
# This keeps all up to HDR's reference white as it is, and so the colours of clothes. `perceptual` darkens them.
_TO_SRGB = "out_transfer=iec61966-2-1:out_primaries=bt709:intent=relative_colorimetric"
_MAX_PIXEL_ASPECT = 8  # a larger one is taken for a mistake
# For the signs of a display matrix's first two rows, the filters that `ffmpeg` applies.
_ROTATION_FILTERS = {
    (0, 1, -1, 0): ["transpose=clock"],
    (0, -1, 1, 0): ["transpose=cclock"],
    (0, 1, 1, 0): ["transpose=cclock_flip"],
    (0, -1, -1, 0): ["transpose=clock_flip"],
    (-1, 0, 0, -1): ["hflip", "vflip"],
    (-1, 0, 0, 1): ["hflip"],
    (1, 0, 0, -1): ["vflip"],
}


def _rotation_filters(frame: "VideoFrame") -> list[str]:
    """Returns the filters that make a frame upright. A phone stores its frames as its sensor lies."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return []
    corner = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].astype(float)
    signs = np.sign(corner) * (np.abs(corner) > np.abs(corner).max() / 2)
    return _ROTATION_FILTERS.get(tuple(signs.astype(int).tolist()), [])


def upright_size(frame: "VideoFrame") -> Size:
    """Returns a frame's size in stored pixels, once it is turned."""
    is_on_its_side = round(frame.rotation / 90) % 2 == 1
    return (frame.height, frame.width) if is_on_its_side else (frame.width, frame.height)


class _FilterChain(NamedTuple):
    source: str  # the options of FFmpeg's `buffer`
    filters: tuple[str, ...]


def _source_of(frame: "VideoFrame") -> str:
    source = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1"
    return f"{source}:colorspace={int(frame.colorspace)}:range={int(frame.color_range)}"


class _FilterGraph:
    """Runs frames through a chain of filters, which is built again only when it changes."""

    def __init__(self) -> None:
        self._chain: _FilterChain | None = None
        self._graph: Graph

    def _build(self, chain: _FilterChain) -> None:
        graph = require("av").filter.Graph()
        graph.threads = 1  # a forked process would wait for threads that it does not have
        nodes = [graph.add(*text.split("=", 1)) for text in (f"buffer={chain.source}", *chain.filters, "buffersink")]
        graph.link_nodes(*nodes).configure()
        self._graph = graph
        self._chain = chain

    def apply(self, chain: _FilterChain, frame: "VideoFrame", waits_for_next_frame: bool = False) -> np.ndarray:
        if chain != self._chain:
            self._build(chain)
        self._graph.vpush(frame)
        if waits_for_next_frame:
            self._graph.vpush(None)
            self._chain = None
        return self._graph.vpull().to_ndarray()


class Display:
    """Shows the frames of one stream, whose pixels have this ratio of width to height."""

    def __init__(self, pixel_aspect: Fraction | None) -> None:
        is_sane = pixel_aspect and 1 / _MAX_PIXEL_ASPECT <= pixel_aspect <= _MAX_PIXEL_ASPECT
        self._pixel_aspect = pixel_aspect if pixel_aspect and is_sane else Fraction(1)
        self._picture_graph = _FilterGraph()
        self._thumbnail_graph = _FilterGraph()

    def show(self, frame: "VideoFrame") -> Image.Image:
        """Returns the RGB picture: upright, with square pixels, with no combing, and in the colours of sRGB."""
        scale = f"scale={round(frame.width * self._pixel_aspect)}:{frame.height}"
        filters = ["estdif=mode=frame"] if frame.interlaced_frame else []
        filters += [f"{scale}:{_TO_SRGB}" if frame.color_trc in _HDR_TRANSFERS else scale, "format=rgb24"]
        chain = _FilterChain(_source_of(frame), (*filters, *_rotation_filters(frame)))
        return Image.fromarray(self._picture_graph.apply(chain, frame, waits_for_next_frame=frame.interlaced_frame))

    def thumbnail(self, frame: "VideoFrame") -> np.ndarray:
        """Returns the upright `Frame.thumbnail`."""
        width, height = thumbnail_size((frame.width, frame.height))
        scale = f"scale={width}:{height}:flags=area:out_range=full"
        chain = _FilterChain(_source_of(frame), (scale, "format=yuv444p", *_rotation_filters(frame)))
        return np.ascontiguousarray(self._thumbnail_graph.apply(chain, frame))  # PyAV interleaves the planes
