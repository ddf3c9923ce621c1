"""Spares the tests work that gives the same result each time, where that work is not their subject."""

import hashlib
import pickle
from functools import cache

from reid_sparse.embedding import Extractor
from reid_sparse.search import folder, gallery
from reid_sparse.tracking import FrameCrops, tracker
from reid_sparse.video import camera_stream


def memoized(function):
    """Returns a function that makes each call once. Every caller gets a copy of the result."""
    results = {}

    def call(*arguments):
        key = hashlib.sha1(pickle.dumps(arguments)).digest()
        if key not in results:
            results[key] = pickle.dumps(function(*arguments))
        return pickle.loads(results[key])

    return call


_read_model = folder.ModelFile.read
_models = {}  # by the bytes of their files
_extractor = cache(Extractor)
_link = memoized(tracker.link)
_crops_of = memoized(FrameCrops.of)
_sightings_of = memoized(camera_stream.sightings_of)
_extract_resized = Extractor.extract_resized


def _read_model_once(path, content):
    if content not in _models:
        _models[content] = _read_model(path, content)
    return _models[content]


def load_each_model_once(patch):
    """Makes all indexes whose model files have the same bytes share one model and one extractor."""
    patch.setattr(folder.ModelFile, "read", _read_model_once)
    patch.setattr(gallery, "Extractor", _extractor)


@cache
def _memoized_embedding(extractor):
    return memoized(lambda *arguments: _extract_resized(extractor, *arguments))


def track_each_chunk_once(patch):
    """Makes cropping, embedding, linking and the choice of stills run once for one input. The rest always runs."""

    def extract_resized(extractor, images, *dtype):
        return _memoized_embedding(extractor)(list(images), *dtype)

    patch.setattr(Extractor, "extract_resized", extract_resized)
    patch.setattr(FrameCrops, "of", _crops_of)
    patch.setattr(tracker, "link", _link)
    patch.setattr(camera_stream, "sightings_of", _sightings_of)
