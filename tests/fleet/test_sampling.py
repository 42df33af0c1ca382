import asyncio

import pytest
from msgspec.structs import replace

from agent.coordinator.analysis import NODE_POOLS, STATUS_MAP, FleetAnalysis, SampleTracker, detect_autoscaler
from agent.coordinator.telemetry import Telemetry
from agent.fleet.autoscaler import SkewCause
from agent.kube.errors import ApiError
from agent.model.node import INITIALIZED_LABEL, POOL_LABELS, NodeClaim
from agent.model.policy import Autoscaler, FleetStatus, UpdateMode
from agent.model.quantity import MEMORY, MI
from agent.model.report import Sampled
from agent.model.size import Size
from tests.coordinator.fake_api import FakeApi
from tests.fleet.builders import LOGS, NOW, daemon_set, entry, fleet, node, pod, policy, report, sized, sizes, survey

KARPENTER = policy(fleet=FleetStatus(autoscaler=Autoscaler.KARPENTER))
GROUPED = policy(fleet=FleetStatus(autoscaler=Autoscaler.CLUSTER_AUTOSCALER))


def running(name, age, mib=100, **fields):
    fields = {"requested": sizes(mib)} | fields
    return report(entry(pod=f"logs-{name}", pod_uid=name, created_at=NOW - age, **fields), name=name)


def surveyed(subject, *reports, started_ago=3600, newborn=None, **cluster):
    known, sampling = fleet(policies=subject, reports=list(reports), **cluster), SampleTracker(NOW - started_ago)
    survey(sampling, fleet(policies=subject, reports=None), [subject], NOW - 1)
    if newborn:
        sampling.note_birth(newborn)
    survey(sampling, known, [subject], NOW)
    return sampling, known


def set_aside(known, pool=""):
    return known.samples.set_aside(LOGS, pool, NOW, sizes(100))["main"][MEMORY] / MI


def in_pool(name, pool, **fields):
    return node(name, labels={POOL_LABELS[0]: pool}, **fields)


def test_karpenter_samples_the_newest_pods_and_not_a_time_from_the_future():
    reports = running("a", 500, 20), running("b", 50), running("c", 50, 90), running("liar", -3600, 10)
    sampling, known = surveyed(KARPENTER, *reports)
    assert sampling.held == {name: (Sampled(namespace="ns", daemon_set="logs", pod_uid=name),) for name in "bc"}
    assert set_aside(known) == 90


@pytest.mark.parametrize(("age", "held"), [(5, []), (20, ["a"])])
def test_a_rollouts_passing_pod_is_not_marked(age, held):
    assert list(surveyed(KARPENTER, running("a", age), daemon_sets=daemon_set(rolling_out=True))[0].held) == held


def test_a_pod_that_no_agent_has_reported_stays_the_sample():
    newborn = pod(sizes(30), node="b", created_at=NOW)
    sampling, known = surveyed(KARPENTER, running("a", 500), newborn=newborn, nodes=node("b"))
    survey(sampling, known, [KARPENTER], NOW + 7200)
    assert known.samples.set_aside(LOGS, "", NOW + 7200, sizes(100))["main"][MEMORY] == 30 * MI


def test_nothing_is_held_without_an_autoscaler_or_outside_the_canary():
    assert surveyed(policy(), running("a", 50))[0].held == {}
    assert surveyed(replace(KARPENTER, node_percentage=0), running("a", 50))[0].held == {}


def test_an_observing_policy_marks_its_sample_ahead_of_time_and_reports_no_skew():
    sampling, _ = surveyed(replace(KARPENTER, mode=UpdateMode.OFF), running("a", 50, 40))
    assert (list(sampling.held), sampling.skews) == (["a"], {})


def test_cluster_autoscaler_may_see_any_node_of_a_group():
    nodes = [
        in_pool("a", "x", cordoned=True),
        in_pool("b", "x", created_at=NOW - 10),
        in_pool("c", "x"),
        in_pool("d", "x"),
        in_pool("e", "y"),
    ]
    reports = (running(name, 500, mib) for name, mib in zip("abcde", (90, 100, 100, 40, 70), strict=True))
    sampling, known = surveyed(GROUPED, *reports, nodes=nodes)
    assert (sampling.held, sampling.skews) == ({}, {})
    assert [set_aside(known, pool) for pool in ("x", "y", "never seen")] == [40, 70, 40]


def test_an_emptied_group_keeps_its_last_sample():
    sampling, known = surveyed(GROUPED, running("a", 500, 40), nodes=in_pool("a", "x"))
    known.index(known.reports.pop("a"), None)
    survey(sampling, known, [GROUPED], NOW + 86400)
    assert known.samples.set_aside(LOGS, "x", NOW + 86400, sizes(100))["main"][MEMORY] == 40 * MI


def test_a_replacement_gets_its_nodes_size_whatever_is_sampled():
    _, known = surveyed(KARPENTER, running("a", 50), nodes=node(created_at=NOW - 60))
    assert sized(pod(), known) == sizes(400)


def test_a_survey_changes_nothing_until_it_is_adopted():
    known, sampling = fleet(policies=KARPENTER, reports=running("a", 50, 40)), SampleTracker(NOW - 3600)
    taken = sampling.prepare(known, {LOGS: KARPENTER}, NOW)()
    assert (sampling.held, sampling.skews, set_aside(known)) == (None, {}, 100)
    sampling.adopt(taken, known)
    assert (list(sampling.held), list(sampling.skews), set_aside(known)) == (["a"], [LOGS], 40)


async def test_the_fleet_may_change_while_a_survey_waits_for_its_thread(monkeypatch):
    known, sampling = fleet(policies=KARPENTER, reports=running("a", 50, 40)), SampleTracker(NOW - 3600)
    analysis, to_thread = FleetAnalysis(known, sampling, Telemetry(print), lambda: False), asyncio.to_thread

    async def overtaken(*work):
        monkeypatch.undo()
        known.index(known.reports.pop("a"), None)
        known.nodes["b"] = node("b")
        sampling.note_birth(pod(sizes(30), node="b", created_at=NOW))
        return await to_thread(*work)

    monkeypatch.setattr(asyncio, "to_thread", overtaken)
    await analysis.survey(NOW)
    assert (list(sampling.held), set_aside(known)) == (["a"], 40)
    await analysis.survey(NOW)
    assert (list(sampling.held), set_aside(known)) == ([], 30)


GUARANTEED = {"main": Size(*[sizes(300)["main"].requests] * 2)}


@pytest.mark.parametrize(
    ("sample", "more", "cause"),
    [
        (running("a", 5, 95), {}, None),
        (running("a", 5, 40), {}, SkewCause.REPLACEMENT),
        (running("a", 5, 40), {"nodes": node(created_at=NOW - 10)}, SkewCause.FIRST_POD),
        (running("a", 500, 40, reason="NoRoom"), {}, SkewCause.NO_ROOM),
        (running("a", 500, requested=GUARANTEED), {}, SkewCause.GUARANTEED_POD),
        (running("a", 500, 40), {"started_ago": 10}, SkewCause.COORDINATOR_OUTAGE),
        (running("a", 500, 400), {}, SkewCause.NOT_HELD),
        (running("a", 500, 300, recommended=sizes(280)), {}, None),
        (running("a", 500, 400, recommended=sizes(50)), {}, SkewCause.NOT_HELD),
        (running("a", 500, 40, recommended=sizes(280), reason="NoRoom"), {}, SkewCause.NO_ROOM),
        (running("a", 200, 40, reason="AutoscalerSample"), {"nodes": node(created_at=NOW - 200)}, SkewCause.FIRST_POD),
    ],
)
def test_a_skew_names_its_cause(sample, more, cause):
    skew = surveyed(KARPENTER, sample, **more)[0].skews.get(LOGS)
    assert (skew and skew.cause) == cause
    assert skew is None or "instead of 100Mi, from pod logs-a on a" in skew.message


@pytest.mark.parametrize("under", [KARPENTER, GROUPED])
def test_a_need_beyond_the_samples_bound_is_reported(under):
    skew = surveyed(under, running("a", 500, 300, recommended=sizes(1700)))[0].skews[LOGS]
    assert skew.cause == SkewCause.NEEDS_MORE
    assert "plan with 300Mi of memory for main where 1700Mi is needed" in skew.message


@pytest.mark.parametrize(
    ("ago", "labels", "planned"),
    [(30, None, 60), (30, {}, 60), (30, {INITIALIZED_LABEL: "true"}, None), (3600, None, None)],
    ids=["launching", "registered", "initialized", "given up"],
)
def test_the_sample_is_told_what_starting_nodes_were_bought_with(ago, labels, planned):
    nodes = [node("a")] + ([] if labels is None else [node("new", labels=labels)])
    claims = [NodeClaim(created_at=NOW - ago, node="new")]
    sampling, known = surveyed(KARPENTER, running("a", 500, 60), nodes=nodes, claims=claims)
    survey(sampling, known, [KARPENTER], NOW + 1)
    (mark,) = sampling.held["a"]
    assert mark.planned == ({"main": sizes(planned)["main"].requests} if planned else {})
    assert (mark.until > NOW) == bool(planned)


class Api(FakeApi):
    async def get(self, path, **params):
        if path in self.failures:
            raise self.failures[path]
        return await super().get(path)


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ({}, Autoscaler.NONE),
        ({NODE_POOLS[0]: {"items": []}}, Autoscaler.NONE),
        ({NODE_POOLS[1]: {"items": [{}]}, STATUS_MAP: {}}, Autoscaler.KARPENTER),
        ({NODE_POOLS[0]: {"items": []}, STATUS_MAP: {}}, Autoscaler.CLUSTER_AUTOSCALER),
    ],
)
async def test_detection(objects, expected):
    api = Api()
    api.objects = objects
    assert await detect_autoscaler(api) == expected


async def test_a_refusal_is_not_taken_for_absence():
    api = Api()
    api.failures[NODE_POOLS[0]] = ApiError(403, "forbidden")
    with pytest.raises(ApiError):
        await detect_autoscaler(api)


@pytest.mark.parametrize("was_running", [True, False], ids=["this coordinator saw it", "an earlier one did"])
async def test_an_autoscalers_restart_changes_nothing_and_its_removal_is_noticed(was_running):
    api, known = Api(), fleet(policies=policy() if was_running else GROUPED)
    analysis = FleetAnalysis(known, SampleTracker(NOW), Telemetry(print), lambda: True)

    async def detected(at, objects):
        api.objects = objects
        await analysis.detect(api, NOW + at)
        return analysis.autoscaler

    if was_running:
        await detected(-60, {STATUS_MAP: {}})
    looks = [(0, {}), (60, {STATUS_MAP: {}}), (3600, {}), (3660, {}), (7200, {})]
    assert [await detected(*look) for look in looks] == [Autoscaler.CLUSTER_AUTOSCALER] * 4 + [Autoscaler.NONE]
