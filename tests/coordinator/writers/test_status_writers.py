"""The leader's analysis and writers together, in virtual time."""

import pytest

from agent.coordinator.analysis import FleetAnalysis, SampleTracker
from agent.coordinator.leader import WriterContext
from agent.coordinator.mirrors import Mirrors
from agent.coordinator.telemetry import Telemetry
from agent.coordinator.writers.policies import PolicyStatusWriter
from agent.coordinator.writers.reports import ConditionWriter
from agent.kube import paths
from agent.model.policy import Autoscaler
from agent.model.quantity import CPU, GI, MEMORY, MI
from agent.model.rule import NodeShape
from agent.model.wire import to_wire
from tests.coordinator.fake_api import FakeApi
from tests.fleet.builders import LOGS, NOW, daemon_set, entry, memory, node, report, sizes

POLICY = paths.policy("ns", "logs")


class World:
    def __init__(self):
        self.api, self.audit, self.now = FakeApi(), [], NOW
        self.mirrors = Mirrors(self.api, "daemonfit", print, None)
        self.fleet = self.mirrors.fleet
        self.fleet.daemon_sets[str(LOGS)] = daemon_set(revision="first")
        self.edit()
        self.restart()

    def restart(self):
        telemetry, self.sampling = Telemetry(self.audit.append), SampleTracker(NOW - 3600)
        self.analysis = FleetAnalysis(self.fleet, self.sampling, telemetry, lambda: True)
        context = WriterContext(self.api, telemetry, lambda: True)
        self.policies = PolicyStatusWriter(context, self.mirrors, self.analysis)
        self.conditions = ConditionWriter(context, self.mirrors)

    def edit(self, **spec):
        old = self.api.objects.get(POLICY, {"metadata": {"generation": 0}})
        metadata = {"namespace": "ns", "name": "logs", "generation": old["metadata"]["generation"] + 1}
        target = {"targetRef": {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "logs"}}
        self.mirrors.policies.store(self.api.set(POLICY, old | {"metadata": metadata, "spec": target | spec}))

    def report(self, name, cores=2, dry_run=False, **fields):
        self.fleet.nodes[name] = node(name, allocatable={CPU: 1000 * cores, MEMORY: 64 * GI})
        whole = self.api.objects.get(paths.report(name), {"metadata": {"name": name}})
        spec = to_wire(report(entry(**fields), dry_run=dry_run).spec)
        self.mirrors.reports.store(self.api.set(paths.report(name), whole | {"spec": spec}))

    def teach(self, need, **fields):
        for cores in range(2, 42, 2):
            self.report(f"n{cores}", cores, need={"main": memory(need(cores))}, **fields)

    async def wait(self, seconds=20):
        await self.analysis.learn(self.now)
        await self.analysis.survey(self.now)
        for _ in range(0, seconds, 5):
            await self.policies.turn(self.now)
            await self.conditions.turn(self.now)
            self.now += 5

    def status(self, path=POLICY):
        return self.api.objects[path]["status"]

    def condition(self, kind, path=POLICY):
        return next(each for each in self.status(path)["conditions"] if each["type"] == kind)

    def predicted(self, cores):
        rule = self.fleet.policies["ns/logs"].rule_for("main", MEMORY)
        return rule and rule.predict(NodeShape(cores=cores, gibibytes=64, max_pods=110, pods=0)) / MI


@pytest.fixture
def world():
    return World()


async def test_a_rule_is_published_once_and_outlasts_its_nodes_and_the_coordinator(world):
    world.teach(lambda cores: 50 + 10 * cores)
    world.report("liar", need={"main": memory(10**6)}, pods_seen=10**9)
    await world.wait(700)
    await world.wait(700)
    assert "per core" in world.status()["model"]
    assert 690 <= (predicted := world.predicted(64)) < 830
    assert world.status()["fleet"]["reference"] == {"main": {"memory": "430Mi"}}
    assert world.api.writes.count(POLICY) == 1

    for name in list(world.fleet.reports):
        world.fleet.index(world.fleet.reports.pop(name), None)
    world.restart()
    await world.wait(700)
    assert (world.status()["nodes"], world.predicted(64)) == (0, predicted)


async def test_a_new_rule_keeps_no_term_of_the_old(world):
    world.teach(lambda cores: 50 + 10 * cores)
    await world.wait(300)  # The longest rest after a fit: a slow machine earns a long one.
    world.teach(lambda cores: 900)
    await world.wait(60)
    assert world.predicted(2) == world.predicted(40) == pytest.approx(900, rel=0.1)


async def test_dry_runs_teach_nothing_and_lessons_are_held_to_the_policy(world):
    world.teach(lambda cores: 900, dry_run=True)
    await world.wait()
    assert world.predicted(2) is None
    world.edit(resourcePolicy={"containerPolicies": [{"containerName": "*", "maxAllowed": {"memory": "200Mi"}}]})
    world.teach(lambda cores: 900)
    await world.wait()
    assert world.status()["fleet"]["reference"] == {"main": {"memory": "200Mi"}}


@pytest.mark.parametrize("end", ["edit", "revision"])
async def test_two_failures_stop_shrinking_and_do_not_bring_the_stop_back(world, end):
    await world.wait()
    world.report("a", failed_after_shrink_at=world.now)
    world.report("older", failed_after_shrink_at=world.now, revision="r0", created_at=-1)
    await world.wait()
    assert "shrinkStop" not in world.status()["fleet"]

    world.report("b", failed_after_shrink_at=world.now)
    await world.wait(5)
    world.restart()
    await world.wait()
    assert "on a, b; a new revision" in world.condition("ShrinkingStopped")["message"]
    assert world.fleet.policies["ns/logs"].fleet.shrink_stop

    if end == "edit":
        world.edit()
    else:
        world.fleet.daemon_sets[str(LOGS)] = daemon_set(revision="second")
    await world.wait(60)
    assert "shrinkStop" not in world.status()["fleet"]
    assert [line["event"] for line in world.audit] == ["shrink-stop", "shrink-stop-ended"]


@pytest.mark.parametrize(("newer_pods", "stopped"), [(1, "True"), (2, "False")])
async def test_one_report_of_a_newer_revision_hides_no_failure(world, newer_pods, stopped):
    for name in "ab":
        world.report(name, failed_after_shrink_at=world.now)
    for index in range(newer_pods):
        world.report(f"newer-{index}", revision="next", created_at=world.now)
    await world.wait(5)
    assert world.condition("ShrinkingStopped")["status"] == stopped


@pytest.mark.parametrize(("percentage", "stopped"), [(100, "False"), (10, "True")])
async def test_a_canary_is_judged_by_its_own_size(world, percentage, stopped):
    world.edit(nodePercentage=percentage)
    for index in range(200):
        world.report(f"n{index}", failed_after_shrink_at=world.now if index < 2 else None)
    await world.wait(5)
    assert world.condition("ShrinkingStopped")["status"] == stopped


async def test_a_skew_shows_at_once_and_a_rollout_of_them_makes_one_write(world):
    world.analysis.autoscaler = Autoscaler.KARPENTER
    world.report("a", requested=sizes(100))
    await world.wait()
    for name in "bcd":
        world.report(name, pod=name, requested=sizes(40), created_at=world.now)
        await world.wait(5)
        assert world.condition("SampleSkewed")["reason"] == "Replacement"
        world.report(name, pod=name, requested=sizes(100), created_at=world.now - 5)
        await world.wait(5)
    assert world.api.writes.count(POLICY) == 2
    assert [line["pod"] for line in world.audit] == ["b", "c", "d"]
    await world.wait(600)
    assert world.condition("SampleSkewed")["status"] == "False"


async def test_a_reports_conditions_follow_its_reasons_and_then_rest(world):
    path = paths.report("a")
    for reason in ("WarmingUp", "Shrink", "RightSized"):
        world.report("a", reason=reason, message=f"{world.now}")
        await world.wait(60)
    assert (world.condition("Sized", path)["status"], world.api.writes.count(path)) == ("True", 1)
    world.report("a", reason="NoRoom", template_fits=False)
    await world.wait(600)
    assert world.condition("Sized", path)["message"] == "held back: ns/logs (NoRoom)"
    assert (world.condition("TemplatesFit", path)["status"], world.api.writes.count(path)) == ("False", 2)
    world.report("a", reason="NotRunning", template_fits=False)
    await world.wait(600)
    assert world.condition("TemplatesFit", path)["status"] == "True"
