"""A trained model at work: embeddings, search and export."""

from reid_sparse.inference.extractor import Extractor, Features
from reid_sparse.inference.gallery import Answer, Gallery

__all__ = ["Answer", "Extractor", "Features", "Gallery"]
