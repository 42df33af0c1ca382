"""A real pass's reserve, as the page, `/status` and the metrics show it."""

import asyncio
import re
from unittest.mock import MagicMock

import pytest
from prometheus_client import generate_latest

from agent.daemon.node_agent import Agent
from agent.daemon.policies import PackedPolicy
from agent.daemon.publish.metrics import Counters
from agent.model.quantity import MI
from tests.daemon.test_reconciler import Bench
from tests.sizing import builders as build


@pytest.fixture
def served(monkeypatch):
    """The daemon uses 20Mi, and requests 212Mi of its template's 400Mi."""
    bench, counters = Bench(monkeypatch), Counters()
    template = build.pod(cpu="500m", memory="400Mi")
    daemon = bench.add(build.pod(cpu="305m", memory="212Mi"), "20Mi", template.spec_sizes)
    bench.view.policies.items[daemon.pod.name] = PackedPolicy.of(
        build.policy(target=daemon.workload, reserve_percent=50)
    )
    for name, part in {"Cgroups": MagicMock(), "ClusterView": bench.view, "Roster": bench}.items():
        monkeypatch.setattr(f"agent.daemon.node_agent.{name}", MagicMock(return_value=part))
    monkeypatch.setattr("agent.daemon.node_agent.Reconciler", lambda *_: bench.reconciler)
    agent = Agent(bench.reconciler._options, bench, counters, MagicMock(dropped=0))
    assert (agent.status()["node"]["reserve"], "Memory reserve" in agent.page()) == (None, False)
    assert b"reserve" not in generate_latest(counters.registry)
    asyncio.run(bench.one_pass())
    return agent, counters.registry


def test_status(served):
    status = served[0].status()
    assert status["node"]["reserve"] == {
        "kept": {"memory": "192Mi"},
        "largestReturn": {"memory": "380Mi"},
        "applicationsUseMemory": False,
        "fallsShort": False,
    }
    [main] = status["daemons"][0]["containers"]
    assert [main[part]["memory"] for part in ("need", "reserve", "freeable")] == ["24Mi", "188Mi", "188Mi"]


def test_the_page(served):
    text = " ".join(re.sub("<.*?>", " ", served[0].page()).split())
    assert "192Mi, against 380Mi for its largest daemon&#x27;s return; applications have not been seen" in text
    assert "need 24Mi + reserve 188Mi" in text
    assert "reservePercent: 0 would free 188Mi and 195m CPU" in text


def test_the_metrics(served):
    names = ("reserve_bytes", "largest_return_bytes", "applications_use_memory")
    assert [served[1].get_sample_value(f"daemonfit_node_{name}") for name in names] == [192 * MI, 380 * MI, 0]
