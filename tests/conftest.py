import os

import pytest

from tests.testbed import Unavailable, check_host


@pytest.fixture(autouse=True)
def no_terminal_width(monkeypatch):
    """A parallel run sets it, and the commands would wrap their output to it."""
    monkeypatch.delenv("COLUMNS", raising=False)


def pytest_collection_modifyitems(items):
    """The longest files start first, and the short tests fill the end, so that the workers finish together.

    A worker starts its shared cluster only afterwards, so that cluster does not idle beside theirs and take CPU.
    """
    long = {item.path for item in items if item.get_closest_marker("long")}
    on_nodes = {item.path for item in items if item.get_closest_marker("cluster")}
    items.sort(key=lambda item: (item.path not in long, item.path not in on_nodes))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cluster"):
        try:
            check_host()
        except Unavailable as reason:
            unavailable(f"no test cluster here: {reason}")


def unavailable(reason):
    """In CI, a test that cannot run has failed."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(str(reason))
