"""Starts a cluster for a fixture."""

from contextlib import ExitStack, contextmanager

from tests.conftest import unavailable
from tests.testbed import Cluster, Unavailable


@contextmanager
def own_cluster(nodes):
    with ExitStack() as stack:
        try:
            started = stack.enter_context(Cluster(nodes))
        except Unavailable as reason:
            unavailable(f"no test cluster here: {reason}")
        yield started
