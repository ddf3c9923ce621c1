"""A trained model at work: embeddings, search and export."""

from reid_sparse.embedding.extractor import Extractor
from reid_sparse.embedding.loop import Features
from reid_sparse.index import Hit, Sighting, Still
from reid_sparse.search.gallery import Gallery
from reid_sparse.search.sources import Crop
from reid_sparse.search.verdict import Answer

__all__ = ["Answer", "Crop", "Extractor", "Features", "Gallery", "Hit", "Sighting", "Still"]
