"""A pytest plugin for rehearsals. Every selected test is collected, and only a few of them run."""

import pytest

_TESTS_RUN = 3


@pytest.hookimpl(trylast=True)  # after -k
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    del items[_TESTS_RUN:]
