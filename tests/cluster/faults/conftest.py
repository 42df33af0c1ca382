import fcntl
import os
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from kubernetes import client, config

from tests.cli.connecting.peers import serving_tls
from tests.cluster.faults.outside_agent import OutsideAgent
from tests.cluster.faults.proxy import FaultProxy
from tests.cluster.faults.scene import NODE
from tests.cluster.kit import agent_token


@pytest.fixture(scope="module")
def vacated(daemonfit):
    """Takes the state directory's lock, as the old agent holds it in a surge, so that the node's own stands by."""
    descriptor = os.open(daemonfit.cluster.cgroup_root(NODE).parents[2] / "var/lib/daemonfit", os.O_RDONLY)
    try:
        with ThreadPoolExecutor() as pool:
            locking = pool.submit(fcntl.flock, descriptor, fcntl.LOCK_EX)
            daemonfit.restart_agent(NODE)
            locking.result()
        yield NODE
    finally:
        os.close(descriptor)


@pytest.fixture
def new_proxy(cluster, tmp_path):
    settings = client.Configuration()
    config.load_kube_config(str(cluster.kubeconfig), client_configuration=settings)
    tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    with ExitStack() as stack:
        yield lambda: stack.enter_context(FaultProxy(settings.host, tls, serving_tls(tmp_path)))


@pytest.fixture
def proxy(new_proxy):
    return new_proxy()


@pytest.fixture
def new_agent(daemonfit, vacated, new_proxy, tmp_path):
    """Makes agents that have the real token of the node's own, and share a state directory. They end before proxies."""
    token, agents = agent_token(daemonfit.cluster, daemonfit.agent(vacated)), []

    def make(proxy):
        directory = tmp_path / f"agent-{len(agents)}"
        directory.mkdir()
        agents.append(OutsideAgent(daemonfit.cluster, vacated, proxy.url, token, directory, tmp_path / "state"))
        return agents[-1]

    yield make
    for outside in agents:
        outside.kill()
        print(outside.log())
    assert not any("Traceback" in outside.log() for outside in agents)


@pytest.fixture
def agent(new_agent, proxy):
    """Not started yet. It reaches the API server through `proxy`."""
    return new_agent(proxy)
