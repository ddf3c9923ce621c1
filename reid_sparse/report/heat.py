"""An activation map over a crop."""

import numpy as np
from matplotlib import colormaps
from PIL import Image


def overlay(crop: Image.Image, activation: np.ndarray) -> Image.Image:
    """`activation` is a coarse [height, width]. Its lowest value is drawn dark, and its highest bright."""
    scaled = (activation - activation.min()) / max(np.ptp(activation), 1e-12)
    fine = np.asarray(Image.fromarray(scaled.astype(np.float32)).resize(crop.size, Image.Resampling.BILINEAR))
    return Image.blend(crop, Image.fromarray(colormaps["inferno"](fine, bytes=True)[..., :3]), 0.55)
