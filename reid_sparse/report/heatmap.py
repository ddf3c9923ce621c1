"""An activation map over a crop."""

import numpy as np
from matplotlib import colormaps
from PIL import Image


def overlay(crop: Image.Image, activation: np.ndarray) -> Image.Image:
    """Draws a coarse activation map [height, width] over the crop: its lowest value dark, and its highest bright."""
    scaled = (activation - activation.min()) / max(np.ptp(activation), 1e-12)
    upsampled = np.asarray(Image.fromarray(scaled.astype(np.float32)).resize(crop.size, Image.Resampling.BILINEAR))
    return Image.blend(crop, Image.fromarray(colormaps["inferno"](upsampled, bytes=True)[..., :3]), 0.55)
