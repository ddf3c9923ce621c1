"""A fixture for the folders whose tests make millions of small objects, in compilers and interpreters."""

import gc

import pytest

_ALLOCATIONS_PER_COLLECTION = 50_000


@pytest.fixture(autouse=True, scope="module")
def quick_garbage_collection():
    """Python collects less often, and does not walk all of torch each time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    gc.freeze()
    yield
    gc.unfreeze()
    gc.set_threshold(*thresholds)
