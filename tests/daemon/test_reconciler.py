"""Races between a pass and the requests on their way. They need a watch that lags on cue, so the API is a stand-in."""

import asyncio
import time
from pathlib import Path
from unittest.mock import AsyncMock, MagicMock

import pytest
from msgspec.structs import replace

from agent.daemon.actuator import Actuator
from agent.daemon.policies import PackedPolicy
from agent.daemon.reconciler import AgentOptions, Reconciler
from agent.daemon.sampling.daemon import Daemon
from agent.daemon.view import ClusterView, Lookups, NamespaceFacts, Tasks
from agent.kube.errors import ApiError, Cause
from agent.model.decision import Resize
from agent.model.node import Host
from agent.model.pod import ResizeCondition
from agent.model.policy import FleetStatus, Vpa
from agent.model.quantity import MEMORY, MI
from agent.model.reason import Reason
from agent.model.report import Disruption, Grant, NodeReport, ReportStatus
from agent.model.size import Size
from agent.model.wire import from_wire
from agent.sizing.state.pod_state import AwaitingGrant, AwaitingKernel, Evicting, InFlight, SentResize
from agent.sizing.state.record import Obstacle
from tests.sizing import builders as build


class Bench:
    """The real reconciler and actuator. It is also their client and their roster."""

    def __init__(self, monkeypatch, **options):
        self.now, self.host, self.node = build.NOW, Host(), build.node(memory="4Gi")
        self.daemons, self.truth, self.patched = [], {}, []
        self.evictions, self.refusals = 0, []
        self.answering = asyncio.Event()
        monkeypatch.setattr(time, "time", lambda: self.now)
        self.view, self.tasks = ClusterView(self, "node", lambda: None, "daemonfit"), Tasks(lambda: None)
        monkeypatch.setattr(ClusterView, "quiet_seconds", 1000)
        for mirror in self.view.mirrors:
            mirror.healthy = True
        self.view.nodes.items["node"], self.view.pods.store = self.node, self.watch_brings
        self.lookups = Lookups(self, self.tasks)
        self.lookups.fetch_namespace = lambda namespace: None
        self.lookups.namespaces["system"] = NamespaceFacts((), (), float("inf"))
        self.actuator = actuator = Actuator(self, self.view, MagicMock(), MagicMock(save_ahead=AsyncMock()))
        options = AgentOptions(node_name="node", cgroup_root=Path(), state_dir=Path(), **options)
        self.reconciler = Reconciler(options, self.view, self, self.lookups, self.tasks, actuator, MagicMock())

    def watch_brings(self, pod):
        self.truth[pod.name] = self.view.pods.items[pod.name] = pod
        for daemon in self.daemons:
            daemon.pod = self.view.pods.items[daemon.pod.name]
        return pod

    def add(self, pod, uses, template=None):
        record = build.watched(pod, "100m", uses)
        record.template = template or pod.spec_sizes
        self.view.policies.items[pod.name] = PackedPolicy.of(build.policy(target=self.watch_brings(pod).workload))
        self.daemons.append(Daemon(pod.workload, record, pod))
        return self.daemons[-1]

    async def one_pass(self):
        report = self.reconciler.run(self.node)
        for _ in range(20):
            await asyncio.sleep(0)
        return report

    def kernel_limits(self, daemon, pod):
        return build.kernel_of(pod)

    async def list(self, *arguments, **parameters):
        pods = list(self.truth.values())
        await asyncio.sleep(0)
        return pods

    async def patch(self, path, body, kind):
        name = path.split("/")[-2]
        self.patched.append(name)
        sizes = {each["name"]: from_wire(each["resources"], Size) for each in body["spec"]["containers"]}
        if self.refusals:
            self.truth[name] = build.asking_for(self.truth[name], sizes)
            raise self.refusals.pop(0)
        return build.asking_for(self.truth[name], sizes)

    async def post(self, path, body):
        self.evictions += 1
        if self.refusals:
            raise self.refusals.pop(0)
        await self.answering.wait()


@pytest.fixture
async def bench(monkeypatch):
    bench = Bench(monkeypatch)
    yield bench
    bench.answering.set()
    await bench.tasks.finish(1)


def daemon_pod(name, memory="300Mi", **fields):
    return build.pod(cpu="110m", memory=memory, name=name, **fields)


def application(memory, name="app"):
    return build.pod(memory=memory, name=name, workload=None)


async def test_two_critical_pods_do_not_share_room_that_a_lagging_watch_shows_free(bench):
    for name in "ab":
        bench.add(daemon_pod(name, priority=build.CRITICAL), "450Mi")
    bench.watch_brings(application("2796Mi"))
    bench.truth["late"] = application("400Mi", "late")
    await bench.one_pass()
    assert bench.patched == ["a"]


async def grant_eviction(bench, daemon, coordinators_clock=0):
    daemon.record.obstacle = Obstacle(Reason.INFEASIBLE, "swap", (MEMORY,), bench.now)
    await bench.one_pass()
    grant = Grant(
        namespace="system",
        daemon_set="a",
        pod="a",
        pod_uid=daemon.pod.uid,
        action=Disruption.EVICT,
        sizes=daemon.record.state.within(AwaitingGrant).request.sizes,
        granted_at=bench.now + coordinators_clock,
        expires_at=bench.now + coordinators_clock + 60,
    )
    for grants in ((), (grant,)):
        bench.view.reports._set("node", NodeReport(name="node", status=ReportStatus(grants=grants)))
    await bench.one_pass()


@pytest.mark.parametrize("skew", [-600, 600])
async def test_a_grant_lasts_its_minute_whatever_the_coordinators_clock_says(bench, skew):
    daemon = bench.add(daemon_pod("a"), "700Mi")
    await grant_eviction(bench, daemon, skew)
    assert bench.evictions == 1
    assert bench.view.answer_for(daemon.pod).expires_at == pytest.approx(bench.now + 60, abs=30)


@pytest.mark.parametrize(
    ("refusal", "attempts"),
    [
        (ApiError(500, 'failed calling webhook "evictions.daemonfit.dev": no endpoints available'), 2),
        (ApiError(503, "the server is shutting down"), 2),
        (ApiError(429, "no", (Cause("DisruptionBudget", "not now"),)), 1),
    ],
)
async def test_an_eviction_that_reached_nobody_is_tried_again_while_its_grant_lasts(bench, refusal, attempts):
    bench.refusals = [refusal]
    await grant_eviction(bench, bench.add(daemon_pod("a"), "700Mi"))
    await bench.one_pass()
    assert bench.evictions == 1
    bench.now += 10
    await bench.one_pass()
    assert bench.evictions == attempts


@pytest.mark.parametrize(("first", "counts"), [(ApiError(0, "timed out"), True), (ApiError(429, "slow down"), False)])
async def test_an_unanswered_eviction_is_the_days_even_if_the_next_attempt_is_refused(bench, first, counts):
    bench.refusals = [first, ApiError(404, "no such pod")]
    daemon = bench.add(daemon_pod("a"), "700Mi")
    await grant_eviction(bench, daemon)
    bench.now += 10
    await bench.one_pass()
    daemon.record.follow(replace(daemon.pod, uid="successor"), bench.now)
    assert (bench.evictions, daemon.record.disrupted_at is not None) == (2, counts)


async def test_an_eviction_on_its_way_keeps_the_replacements_room(bench):
    first, second = bench.add(daemon_pod("a", priority=5), "700Mi"), bench.add(daemon_pod("b"), "700Mi")
    bench.watch_brings(application("3026Mi"))
    await grant_eviction(bench, first)
    report = await bench.one_pass()
    assert first.record.state.within(Evicting)
    assert (bench.patched, second.decision.reason) == ([], Reason.NO_ROOM)
    assert [entry.spare.get(MEMORY, 0) for entry in report.daemons] == [470 * MI, 0]


async def test_nothing_is_taken_back_while_the_watch_is_broken(bench):
    pod = build.pod(cpu="100m/100m", memory="300Mi/300Mi", name="a")
    larger = {"main": build.size("100m/100m", "800Mi/800Mi")}
    daemon = bench.add(
        build.asking_for(pod, larger, resize_pending=ResizeCondition("Deferred")), "250Mi", pod.spec_sizes
    )
    daemon.record.state = AwaitingKernel(bench.now - 301)
    bench.view.pods.healthy = False
    await bench.one_pass()
    assert (bench.patched, daemon.decision.reason) == ([], Reason.API_UNAVAILABLE)
    bench.view.pods.healthy = True
    await bench.one_pass()
    assert bench.patched == ["a"]


async def grown_and_then_released(bench):
    pod, template = daemon_pod("a", "770Mi"), {"main": build.size("110m", "100Mi")}
    daemon = bench.add(pod, "700Mi", template)
    daemon.record.resize = SentResize(Reason.GROW, template, pod.spec_sizes, bench.now - 4000, verified=True)
    await bench.one_pass()
    bench.now += 9.5
    bench.view.policies.items.clear()
    await bench.one_pass()
    return daemon


async def test_a_deleted_policy_restores_after_a_grace_and_only_once(bench):
    daemon = await grown_and_then_released(bench)
    grown = daemon.pod
    for seconds, patches in ((9, []), (2, ["a"])):
        bench.now += seconds
        await bench.one_pass()
        assert bench.patched == patches
    bench.watch_brings(daemon_pod("a", "100Mi"))
    await bench.one_pass()
    assert daemon.decision.reason == Reason.RESTORED
    bench.watch_brings(grown)
    await bench.one_pass()
    assert (bench.patched, daemon.decision.reason) == (["a"], Reason.NO_POLICY)


@pytest.mark.parametrize(("status", "patches"), [(0, ["a", "a"]), (403, ["a"])])
async def test_a_resize_whose_answer_was_lost_is_restored_too(bench, status, patches):
    """After a refusal, the same size can only be somebody else's doing."""
    daemon, bench.refusals = bench.add(daemon_pod("a"), "700Mi"), [ApiError(status, "no")]
    await bench.one_pass()
    grown = bench.truth["a"].spec_sizes["main"]
    bench.watch_brings(daemon_pod("a", f"{grown.requests[MEMORY]}", generation=2))
    await bench.one_pass()
    bench.view.policies.items.clear()
    for _ in range(2):
        bench.now += 60
        await bench.one_pass()
    assert bench.patched == patches
    assert not daemon.record.state.within(InFlight)


async def test_a_patch_that_finds_no_room_leaves_an_unanswered_one_in_the_record(bench):
    daemon = bench.add(pod := daemon_pod("a", priority=build.CRITICAL), "450Mi")
    bench.truth["late"] = application("3796Mi", "late")
    grow = Resize(Reason.GROW, "", daemon_pod("a", "500Mi").spec_sizes)
    daemon.record.state = earlier = daemon.record.state.patch_sent(SentResize.of(grow, pod, bench.now - 60))
    await bench.actuator.resize(daemon, pod, grow)
    assert (bench.patched, daemon.record.state) == ([], earlier)


async def test_a_resize_that_restarts_is_the_days_even_if_the_pod_is_replaced_meanwhile(bench):
    daemon = bench.add(pod := daemon_pod("a"), "450Mi")
    daemon.record.follow(daemon_pod("a", uid="successor"), bench.now)
    await bench.actuator.resize(
        daemon, pod, Resize(Reason.GROW, "", daemon_pod("a", "500Mi").spec_sizes, restarts=True)
    )
    assert daemon.record.disrupted_at == bench.now


async def test_an_outage_does_not_delay_the_rescue_after_it(bench):
    daemon = bench.add(daemon_pod("a", "300Mi/400Mi"), "270Mi")
    bench.refusals = [ApiError(0, "connection refused")] * 30
    for _ in range(30):
        daemon.record.containers["main"].record_climb(800 * MI, bench.now)
        await bench.one_pass()
        bench.now += 10
    assert len(bench.patched) == 30


async def test_a_pod_that_a_vpa_has_taken_over_is_not_restored(bench):
    daemon = await grown_and_then_released(bench)
    facts = bench.lookups.namespaces["system"]
    bench.lookups.namespaces["system"] = replace(facts, vpas=(Vpa("system", "back", daemon.workload, active=True),))
    bench.now += 60
    await bench.one_pass()
    assert bench.patched == []


@pytest.mark.parametrize("has_coordinator", [True, False])
async def test_a_status_that_outlives_the_coordinator_lets_no_daemon_that_may_preempt_shrink(
    monkeypatch, has_coordinator
):
    bench = Bench(monkeypatch, has_coordinator=has_coordinator)
    pod = build.pod(cpu="110m", memory="500Mi", priority=1000)
    bench.add(pod, "20Mi")
    bench.view.policies.items[pod.name] = PackedPolicy.of(
        build.policy(target=pod.workload, fleet=FleetStatus(net=True))
    )
    bench.reconciler.run(bench.node)
    assert bench.daemons[0].decision.reason == (Reason.SHRINK if has_coordinator else Reason.CRITICAL_FLOOR)
    await bench.tasks.finish(0)
