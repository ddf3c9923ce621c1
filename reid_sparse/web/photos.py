"""Searching by an uploaded picture. The picture is not kept: only its embedding is, in memory."""

import secrets
import threading
from pathlib import Path

from reid_sparse.data.images import open_image
from reid_sparse.errors import InputError
from reid_sparse.retrieval import TwoPart
from reid_sparse.search import Gallery

MAX_PHOTO_BYTES = 20_000_000

_KEPT_EMBEDDINGS = 16


class PhotoQueries:
    """The embeddings of the latest photos, each under a random name that can stand in an address."""

    def __init__(self, gallery: Gallery) -> None:
        self._gallery = gallery
        self._embeddings: dict[str, TwoPart] = {}
        self._lock = threading.Lock()

    def add(self, crop: bytes) -> str:
        """Embeds an image file that shows one person, and returns the embedding's name."""
        embedding = self._gallery.extractor.embed_two_part([open_image(Path("that you chose"), crop)])
        name = secrets.token_hex(8)
        with self._lock:
            self._embeddings[name] = embedding
            if len(self._embeddings) > _KEPT_EMBEDDINGS:
                del self._embeddings[next(iter(self._embeddings))]
        return name

    def embedding(self, name: str) -> TwoPart:
        """Returns the embedding of this name, or raises InputError."""
        embedding = self._embeddings.get(name)
        if embedding is None:
            raise InputError("the photo of this search is not kept; choose it again")
        return embedding

    def forget(self, name: str) -> None:
        with self._lock:
            self._embeddings.pop(name, None)
