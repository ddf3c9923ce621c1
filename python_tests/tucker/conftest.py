from python_tests.garbage_collection import quick_garbage_collection  # noqa: F401
