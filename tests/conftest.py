import os

import pytest

from tests.testbed import Unavailable, check_host
from tests.testbed.cluster import versions


@pytest.fixture(autouse=True)
def no_terminal_width(monkeypatch):
    """A parallel run sets it, and the commands would wrap their output to it."""
    monkeypatch.delenv("COLUMNS", raising=False)


def is_for_this_kubernetes(item):
    minor = int(versions()[1].split(".")[1])
    ranges = (mark.kwargs for mark in item.iter_markers("kubernetes"))
    return all(each.get("since", minor) <= minor <= each.get("until", minor) for each in ranges)


def pytest_collection_modifyitems(config, items):
    """The longest files start first, and the short tests fill the end, so that the workers finish together.

    A worker starts its shared cluster only afterwards, so that cluster does not idle beside theirs and take CPU.
    """
    config.hook.pytest_deselected(items=[item for item in items if not is_for_this_kubernetes(item)])
    items[:] = filter(is_for_this_kubernetes, items)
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
