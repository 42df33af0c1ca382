"""The leader's loop over several nodes, in virtual time."""

import pytest

from agent.coordinator.analysis import SampleTracker
from agent.coordinator.leader import WriterContext
from agent.coordinator.mirrors import Mirrors
from agent.coordinator.telemetry import Telemetry
from agent.coordinator.writers.reports import ReportWriter, StuckPodWriter
from agent.kube import paths
from agent.kube.errors import ApiError
from agent.model.control import Orders, Pause
from agent.model.report import Sampled
from agent.model.wire import to_wire
from tests.coordinator.fake_api import FakeApi
from tests.fleet import builders
from tests.fleet.builders import LOGS, NOW, asking, daemon_set, entry, policy, report, sizes, stuck, unschedulable

READY = {"conditions": [{"type": "Ready", "status": "True"}]}


class World:
    def __init__(self):
        self.api, self.audit, self.now, self.leads = FakeApi(), [], NOW, True
        self.webhooks_work, self.missed = True, set()
        self.sampling = SampleTracker(NOW)
        self.mirrors = Mirrors(self.api, "daemonfit", self.sampling.note_birth, None)
        self.mirrors.fleet.policies["ns/logs"] = policy()
        self.mirrors.fleet.daemon_sets[str(LOGS)] = daemon_set()
        for node in "ab":
            allocatable = {"allocatable": {"cpu": "2", "memory": "2Gi"}}
            self.api.set(paths.node(node), {"metadata": {"name": node}, "status": allocatable | READY})
            self.mirrors.fleet.nodes[node] = builders.node(node)
            self.run_pod(node, f"old-{node}")
            self.report(node, asking(pod=f"logs-{node}", pod_uid=f"old-{node}"))
        self.restart()

    def restart(self):
        async def serve(workload):
            return self.webhooks_work and workload not in self.missed

        context = WriterContext(self.api, Telemetry(self.audit.append), lambda: self.leads)
        pods = StuckPodWriter(context, self.mirrors.fleet, 2, serve)
        self.writers = pods, ReportWriter(context, self.mirrors, self.sampling, 2, serve)

    def run_pod(self, node, uid, status=READY):
        owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "logs", "controller": True}
        metadata = {"namespace": "ns", "name": f"logs-{node}", "uid": uid, "ownerReferences": [owner]}
        spec = {"nodeName": node, "containers": [{"name": "main", "resources": to_wire(sizes(100)["main"])}]}
        self.api.set(paths.pod("ns", f"logs-{node}"), {"metadata": metadata, "spec": spec, "status": status})

    def report(self, node, daemon):
        whole = self.api.objects.get(paths.report(node), {"metadata": {"name": node}})
        self.mirrors.reports.store(self.api.set(paths.report(node), whole | {"spec": to_wire(report(daemon).spec)}))

    async def wait(self, seconds):
        for _ in range(seconds):
            for writer in self.writers:
                await writer.turn(self.now)
            self.now += 1

    def answers(self):
        statuses = [each.status for each in self.mirrors.fleet.reports.values()]
        return [
            ["done" if g.completed_at else "slot" for g in status.grants] + [r.reason for r in status.refusals]
            for status in statuses
        ]


@pytest.fixture
def world():
    return World()


async def test_the_slot_passes_on_only_when_the_replacement_is_ready(world):
    await world.wait(1)
    assert world.answers() == [["slot"], ["BudgetInUse"]]
    world.run_pod("a", "new", status={})
    world.restart()
    await world.wait(600)
    assert world.answers() == [["slot"], ["BudgetInUse"]]
    world.run_pod("a", "new")
    await world.wait(65)
    assert world.answers() == [["done"], ["slot"]]
    events = [line["event"] for line in world.audit]
    assert events == ["grant", "refusal", "grant-used", "grant-completed", "grant"]
    assert len(world.api.writes) == len(events)


async def test_a_refusal_goes_with_its_request(world):
    await world.wait(1)
    world.report("b", entry())
    await world.wait(1)
    assert world.answers() == [["slot"], []]


async def test_a_dead_agents_request_does_not_keep_the_slot(world):
    await world.wait(90)
    assert world.answers() == [["AwaitingGrant"], ["slot"]]


async def test_a_grant_that_may_have_been_written_counts(world):
    world.api.failures[paths.report("a")] = ApiError(0, "timed out")
    await world.wait(1)
    assert world.answers() == [[], ["BudgetInUse"]]


async def test_one_bad_report_does_not_stop_the_others(world):
    world.api.failures[paths.report("a")] = ApiError(422, "invalid")
    await world.wait(1)
    assert world.answers() == [[], ["slot"]]


async def test_a_follower_writes_nothing(world):
    world.leads = False
    await world.wait(5)
    assert world.api.writes == []


async def test_a_sample_is_marked_kept_over_a_restart_and_released(world):
    mark = Sampled(namespace="ns", daemon_set="logs", pod_uid="old")
    for node in "ab":
        world.report(node, entry())
    for held, expected in (({"a": (mark,), "gone": (mark,)}, (mark,)), (None, (mark,)), ({}, ())):
        world.sampling.held = held
        await world.wait(100)
        assert world.mirrors.fleet.reports["a"].status.sampled == expected
    assert len(world.api.writes) == 2


async def test_an_enlarged_pod_on_a_node_without_a_report_is_replaced_even_without_the_webhook(world):
    world.mirrors.fleet.unscheduled["ns/logs-new"] = stuck(node="new", name="logs-new", unschedulable_since=NOW)
    world.run_pod("new", "stuck")
    world.webhooks_work = False
    await world.wait(2)
    assert paths.pod("ns", "logs-new") not in world.api.writes
    await world.wait(1)
    assert paths.pod("ns", "logs-new") in world.api.writes


async def test_a_stranded_pod_is_replaced_as_soon_as_the_webhook_answers(world):
    world.report("a", entry(template=sizes(300), applied=sizes(20), birth=sizes(20)))
    world.mirrors.fleet.unscheduled["ns/logs-new"] = unschedulable(300, name="logs-new")
    world.run_pod("new", "stuck")
    world.webhooks_work = False
    await world.wait(5)
    assert paths.pod("ns", "logs-new") not in world.api.writes
    world.webhooks_work = True
    await world.wait(1)
    assert paths.pod("ns", "logs-new") in world.api.writes


async def test_room_is_asked_for_a_daemon_without_a_policy_for_as_long_as_it_is_missing(world):
    fleet = world.mirrors.fleet
    fleet.unscheduled["ns/other"] = unschedulable(300, name="other", workload=LOGS._replace(name="other"))
    await world.wait(2)
    assert [each.daemon_set for each in fleet.reports["a"].status.awaited] == ["other"]
    assert paths.pod("ns", "other") not in world.api.writes
    del fleet.unscheduled["ns/other"]
    await world.wait(1)
    assert fleet.reports["a"].status.awaited == ()


async def test_nothing_is_evicted_that_a_selector_keeps_from_the_webhooks(world):
    world.missed = {LOGS}
    await world.wait(5)
    statuses = [report.status for report in world.mirrors.fleet.reports.values()]
    assert [(each.grants, each.refusals[0].reason) for each in statuses] == [((), "CoordinatorUnavailable")] * 2


async def test_a_daemon_sets_pause_holds_its_grants_back_and_all_of_it_is_audited(world):
    fleet = world.mirrors.fleet
    fleet.policies["ns/logs"] = policy(generated_by="everything")
    pause = Pause(namespace="ns", daemon_set="logs", by="ada", reason="INC-7", until=NOW + 600)
    fleet.control["switch"] = Orders((pause,))
    await world.wait(600)
    assert [refusal.reason for refusal in fleet.reports["a"].status.refusals] == ["Paused"]
    fleet.control["switch"] = Orders()
    await world.wait(2)
    lines = {line["event"]: line for line in world.audit}
    assert (lines["pause"]["by"], lines["pause"]["why"], lines["pause-ended"]["reason"]) == ("ada", "INC-7", "Expired")
    granted = lines["grant"]
    assert (granted["policy"], granted["generatedBy"]) == ("logs", "everything")
    assert granted["podUid"] == granted["evidence"]["podUid"] == f"old-{granted['node']}"
