"""From images to embeddings: with a model, and through ONNX."""

from reid_sparse.embedding.extractor import Extractor
from reid_sparse.embedding.inputs import Picture, Pictures, as_rgb, each_picture, is_one_picture
from reid_sparse.embedding.loop import Features

__all__ = ["Extractor", "Features", "Picture", "Pictures", "as_rgb", "each_picture", "is_one_picture"]
