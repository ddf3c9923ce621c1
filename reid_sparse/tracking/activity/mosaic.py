"""Puts the changed parts of a frame side by side in one small picture, so that a detector sees them all at once."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from reid_sparse.tracking.footage.frames import Size

_JOINED_CELLS = 3  # changes that lie so near to each other are one patch
_MARGIN_HEIGHTS = 0.3  # of a patch, on each side
_MIN_MARGIN_PIXELS = 40
_SMALLEST_PERSON_PIXELS = 48
_PERSON_PIXELS = 96  # the height at which the smallest patch is shown, as far as the picture's size allows
_MAX_PIXELS = 400 * 712  # of the picture, for a detector that takes any size
_SIDE_RATIO = 1.125  # from one length of its sides to the next; each new size costs such a detector time and memory
_GAP_PIXELS = 16  # between two regions
_MIN_ZOOM_GAIN = 1.15  # in zoom, for which regions are torn out of their surroundings
_EDGE_PIXELS = 3  # of the picture; a box that comes so near to a region's edge is cut off by it


def _patches(changed: np.ndarray, size: Size) -> np.ndarray:
    """Returns the corners of each patch of changed cells, in pixels: [n, 4]."""
    labels, _ = ndimage.label(ndimage.maximum_filter(changed, _JOINED_CELLS))
    slices = ndimage.find_objects(labels * changed)
    cells = np.array([[columns.start, rows.start, columns.stop, rows.stop] for rows, columns in slices])
    return cells * np.tile(np.divide(size, changed.shape[::-1]), 2)


def _hull(corners: np.ndarray) -> np.ndarray:
    return np.r_[corners[:, :2].min(0), corners[:, 2:].max(0)]


def _merged(regions: np.ndarray) -> np.ndarray:
    """Replaces regions that overlap by the rectangle around them, until none do."""
    disjoint = np.zeros((0, 4), int)
    for region in regions:
        while (overlaps := ((disjoint[:, :2] < region[2:]) & (region[:2] < disjoint[:, 2:])).all(1)).any():
            region = _hull(np.vstack([disjoint[overlaps], region]))
            disjoint = disjoint[~overlaps]
        disjoint = np.vstack([disjoint, region])
    return disjoint


def _shelf_pack(sizes: np.ndarray, width: float) -> np.ndarray:
    """Returns the top left corner of each rectangle, when they are laid in rows of this width, the tallest first."""
    origins = np.zeros_like(sizes)
    left = top = bottom = 0
    for row in np.argsort(-sizes[:, 1], kind="stable"):
        if left and left + sizes[row, 0] > width:
            left, top = 0, bottom + _GAP_PIXELS
        origins[row] = left, top
        left += sizes[row, 0] + _GAP_PIXELS
        bottom = max(bottom, top + sizes[row, 1])
    return origins


def _fitting_zoom(extent: np.ndarray | Size, input_size: Size | None) -> float:
    """Returns the zoom at which so much fills a detector's input."""
    return float(np.divide(input_size, extent).min()) if input_size else math.sqrt(_MAX_PIXELS / np.prod(extent))


@dataclass(frozen=True)
class Mosaic:
    """Some regions of a frame, and where they lie in a picture."""

    frame_size: Size
    regions: np.ndarray  # [n, 4]: their corners in the frame
    tiles: np.ndarray  # [n, 4]: their corners in the picture

    @classmethod
    def whole(cls, size: Size) -> "Mosaic":
        """Returns all of a frame, as it is."""
        corners = np.array([[0, 0, *size]])
        return cls(size, corners, corners)

    @classmethod
    def around(cls, changed: np.ndarray, size: Size, input_size: Size | None) -> "Mosaic":
        """Returns the surroundings of the changed cells. `input_size` is the detector's, if it takes only one."""
        patches = _patches(changed, size)
        heights = patches[:, 3] - patches[:, 1]
        margins = np.maximum(_MIN_MARGIN_PIXELS, _MARGIN_HEIGHTS * heights)[:, None] * [-1, -1, 1, 1]
        regions = _merged((patches + margins).clip(0, np.tile(size, 2)).round().astype(int))
        sizes = regions[:, 2:] - regions[:, :2]
        layouts = [_shelf_pack(sizes, side * math.sqrt(sizes.prod(1).sum())) for side in (1, 1.3, 1.7, 2.2)]
        zooms = [_fitting_zoom((origins + sizes).max(0), input_size) for origins in layouts]
        origins = layouts[np.argmax(zooms)]
        zoom = max(zooms)
        hull = _hull(regions)
        hull_size = hull[2:] - hull[:2]
        hull_zoom = _fitting_zoom(hull_size, input_size)
        if zoom < _MIN_ZOOM_GAIN * hull_zoom:
            regions = hull[None]
            sizes = hull_size[None]
            origins = np.zeros((1, 2))
            zoom = hull_zoom
        corners = np.hstack([origins, origins + sizes])
        extent = corners[:, 2:].max(0)
        if input_size is None:
            person_zoom = _PERSON_PIXELS / max(_SMALLEST_PERSON_PIXELS, heights.min())
            frame_zoom = _fitting_zoom(size, None)  # a tall patch may be a crowd
            zoom = min(zoom, max(person_zoom, frame_zoom), _PERSON_PIXELS / _SMALLEST_PERSON_PIXELS)
            picture_size = _SIDE_RATIO ** np.round(np.emath.logn(_SIDE_RATIO, extent * zoom))
        else:
            picture_size = extent * zoom
        tiles = (corners * np.tile(picture_size / extent, 2)).round().astype(int)
        tiles[:, 2:] = np.maximum(tiles[:, 2:], tiles[:, :2] + 1)
        return cls(size, regions, tiles)

    def picture(self, image: Image.Image) -> Image.Image:
        """Cuts the regions out of a frame's picture, whose pixels may be other than the stored ones."""
        if self.tiles is self.regions:
            return image
        # It is black. DETR takes grey for the padding of a batch, and then misplaces all boxes.
        picture = Image.new("RGB", tuple(self.tiles[:, 2:].max(0).tolist()))
        regions = self.regions * np.tile(image.size, 2) / np.tile(self.frame_size, 2)
        for region, (left, top, right, bottom) in zip(regions.tolist(), self.tiles.tolist(), strict=True):
            tile = image.resize((right - left, bottom - top), Image.Resampling.BILINEAR, tuple(region))
            picture.paste(tile, (left, top))
        return picture

    def in_frame(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Takes boxes from shares of the picture's size to the frame's pixels.

        Returns their corners, and whether each is cut off by its region. One that lies in no region gets no area.
        """
        corners = shares * np.tile(self.tiles[:, 2:].max(0), 2)
        clipped = corners[:, None].clip(np.tile(self.tiles[:, :2], 2), np.tile(self.tiles[:, 2:], 2))
        tile_indices = (clipped[..., 2:] - clipped[..., :2]).prod(2).argmax(1)
        tiles, regions = self.tiles[tile_indices], self.regions[tile_indices]
        corners = clipped[np.arange(len(corners)), tile_indices]
        is_inner_edge = regions != [0, 0, *self.frame_size]
        is_cut = (is_inner_edge & (np.abs(corners - tiles) < _EDGE_PIXELS)).any(1)
        scale = (regions[:, 2:] - regions[:, :2]) / (tiles[:, 2:] - tiles[:, :2])
        return np.tile(regions[:, :2], 2) + (corners - np.tile(tiles[:, :2], 2)) * np.tile(scale, 2), is_cut
