"""A trained model at work: embeddings, search and export."""

from reid_sparse.inference.crops import Crop
from reid_sparse.inference.embedding import Features
from reid_sparse.inference.extractor import Extractor
from reid_sparse.inference.gallery import Gallery
from reid_sparse.retrieval.index import Hit
from reid_sparse.retrieval.sightings import Sighting, Still
from reid_sparse.retrieval.verdict import Answer

__all__ = ["Answer", "Crop", "Extractor", "Features", "Gallery", "Hit", "Sighting", "Still"]
