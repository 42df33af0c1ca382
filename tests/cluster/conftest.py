"""One cluster for the whole run, with daemonfit installed from its chart and image."""

import re
import secrets

import pytest

from tests.cli.programs import SCRIPTS, environment
from tests.cluster.kit import STATIC_CPUS, Daemonfit, Namespace
from tests.cluster.own_cluster import own_cluster
from tests.testbed import NodeSpec
from tests.testbed.commands import run

# Clusters that pin cores often turn CPU quotas off too.
NODES = [
    NodeSpec("small", 2),
    NodeSpec("large", 8),
    NodeSpec("static", 8, kubelet=STATIC_CPUS | {"cpuCFSQuota": False}),
]


@pytest.fixture(scope="session")
def cluster():
    with own_cluster(NODES) as started:
        yield started


@pytest.fixture(scope="session")
def daemonfit(cluster):
    installed = Daemonfit(cluster)
    installed.install()
    return installed


@pytest.fixture
def space(daemonfit, request):
    """A namespace of the test's own. Its audit lines are shown if the test fails."""
    for node in NODES:
        daemonfit.forget_applications(node.name)
    name = re.sub(r"[^a-z0-9]+", "-", request.node.name.lower())[5:35].strip("-")
    with Namespace(daemonfit.cluster, f"{name}-{secrets.token_hex(2)}") as namespace:
        yield namespace
        for node in NODES:
            for line in daemonfit.audit(node.name, namespace):
                print(line["time"], node.name, line["event"], line["pod"], line["reason"], line["message"])
            assert "Traceback" not in daemonfit.log(node.name)


@pytest.fixture
def add_node(cluster, space):
    """Its nodes go before the test's namespace does."""
    added = []

    def add(spec):
        added.append(spec.name)
        cluster.add_node(spec)

    yield add
    for name in added:
        cluster.remove_node(name)


@pytest.fixture
def command(daemonfit):
    def call(*args, kubeconfig=daemonfit.cluster.kubeconfig, **options):
        done = run(SCRIPTS / "daemonfit", *args, env=environment(kubeconfig), timeout=60, **options)
        print("$ daemonfit", *args, "\n" + ("" if "json" in args else done.stdout) + done.stderr)
        return done

    return call
