import pytest
from msgspec.structs import replace

from agent.fleet.disruption import Eviction, Inspection, asks_in, eviction_denial, screen, slots, verify
from agent.model.control import Orders, Pause
from agent.model.node import Taint
from agent.model.pod import Container, OomKill, Workload
from agent.model.policy import UpdateMode
from agent.model.quantity import CPU
from agent.model.reason import Reason
from agent.model.report import Disruption
from agent.model.size import Size
from tests.fleet.builders import (
    NODE,
    NOW,
    asking,
    daemon_set,
    entry,
    fleet,
    grant,
    limit_range,
    memory,
    pod,
    policy,
    queue,
    quota,
    report,
    sizes,
)

OOM_LOOP = pod(ready=False, priority=2_000_001_000, container={"running": False, "oom_kill": OomKill("id", NOW)})
NEIGHBOUR = pod(sizes(1800, 1800), name="app", uid="app", workload=None, priority=-1)
PROXY = Size(memory(50))
MESHED = pod(containers=(*pod().containers, Container("proxy", PROXY)))
NO_SPARE = report(asking(spare={}))


def answer(pods=None, node=NODE, holders=(), webhooks_work=True, reports=None, taints=(), **cluster):
    reports = reports or report(asking())
    [ask], known = asks_in(reports), fleet(reports=reports, **cluster)
    inspection = Inspection(node, tuple([pod()] if pods is None else pods), webhooks_work, taints)
    hold = screen(ask, known, holders, NOW) or verify(ask, known, inspection)
    return hold and hold.reason


GRANTED = {
    "plain": {},
    "a Pending pod that is too large for its room": {"waiting": queue(2049)},
    "a Pending pod that leaves enough": {"waiting": queue(1990), "reports": report(asking(sizes(30)))},
    "a taint that only prefers": {"taints": (Taint("spot", effect="PreferNoSchedule"),)},
    "a second slot": {"holders": ["b"], "policies": policy(max_unavailable=2)},
    "its own slot": {"holders": ["a"], "reports": report(asking(), grants=grant(sizes=sizes(300)))},
    "a day later": {"reports": report(asking(), grants=grant(pod_uid="older", used_at=NOW - 86400))},
    "an OOM loop has nothing to lose": {"pods": [OOM_LOOP], "daemon_sets": daemon_set(ready=0, rolling_out=True)},
    "a shrink on a full node": {"pods": [pod(), NEIGHBOUR], "reports": report(asking(sizes(30), spare={}))},
    "displacement": {"pods": [pod(), NEIGHBOUR], "reports": NO_SPARE, "policies": policy(allow_displacement=True)},
    "quota with the old pod's share": {"quotas": quota(memory(300))},
    "an injected sidecar beside": {"pods": [MESHED], "reports": report(asking(sizes(400) | {"proxy": PROXY}))},
    "a limit from a LimitRange": {
        "daemon_sets": daemon_set(template={"main": Size({CPU: 10} | memory(100))}),
        "limit_ranges": limit_range(default_limits=memory(500)),
    },
    "a restart needs no webhook": {
        "reports": report(asking(action=Disruption.RESTART)),
        "policies": policy(allow_container_restart=True, mode=UpdateMode.IN_PLACE),
        "webhooks_work": False,
    },
}


@pytest.mark.parametrize("case", GRANTED)
def test_granted(case):
    assert answer(**GRANTED[case]) is None


@pytest.mark.parametrize(
    ("reason", "circumstances"),
    [
        (Reason.NO_POLICY, {"policies": None}),
        (Reason.REPLACEMENT_NOT_BETTER, {"waiting": queue(1990)}),
        (Reason.REPLACEMENT_NOT_BETTER, {"waiting": queue(10), "node": replace(NODE, max_pods=1)}),
        (Reason.REPLACEMENT_NOT_BETTER, {"taints": (Taint("repair", effect="NoSchedule"),)}),
        (Reason.DISK_PRESSURE, {"node": replace(NODE, conditions=frozenset({"Ready", "DiskPressure"}))}),
        (Reason.PID_PRESSURE, {"node": replace(NODE, conditions=frozenset({"Ready", "PIDPressure"}))}),
        (Reason.REPLACEMENT_NOT_BETTER, {"reports": report(asking(birth_rewritten=True))}),
        (Reason.CONFLICT, {"policies": [policy(), policy(name="other")]}),
        (Reason.MODE_IN_PLACE, {"policies": policy(mode=UpdateMode.IN_PLACE)}),
        (Reason.RESTART_REQUIRED, {"reports": report(asking(action=Disruption.RESTART))}),
        (Reason.DRY_RUN, {"reports": report(asking(), dry_run=True)}),
        (Reason.REJECTED, {"reports": report(asking({"stranger": Size(memory(1))}))}),
        (Reason.NOT_RUNNING, {"daemon_sets": None}),
        (Reason.NOT_RUNNING, {"pods": []}),
        (Reason.NOT_RUNNING, {"pods": [pod(uid="new")]}),
        (Reason.NOT_RUNNING, {"pods": [pod(workload=Workload("ns", "other"))]}),
        (Reason.NOT_RUNNING, {"pods": [pod(terminating=True)]}),
        (Reason.REJECTED, {"pods": [pod(pod_level=Size(memory(100)))]}),
        (Reason.CRITICAL_POD, {"pods": [pod(priority=2_000_001_000)]}),
        (Reason.NODE_DRAINING, {"node": replace(NODE, cordoned=True)}),
        (Reason.ROLLING_OUT, {"daemon_sets": daemon_set(rolling_out=True)}),
        (Reason.MIN_REPLICAS, {"daemon_sets": daemon_set(ready=1)}),
        (Reason.EVICTED_RECENTLY, {"reports": report(asking(), grants=grant(pod_uid="older", used_at=NOW - 80000))}),
        (Reason.BUDGET_IN_USE, {"holders": ["b"]}),
        (Reason.BUDGET_IN_USE, {"holders": ["b"], "pods": [OOM_LOOP]}),
        (Reason.BUDGET_IN_USE, {"policies": policy(max_unavailable=0)}),
        (Reason.COORDINATOR_UNAVAILABLE, {"webhooks_work": False}),
        (Reason.REPLACEMENT_NOT_BETTER, {"reports": NO_SPARE}),
        (Reason.REPLACEMENT_NOT_BETTER, {"pods": [pod(), NEIGHBOUR]}),
        (Reason.REPLACEMENT_NOT_BETTER, {"policies": policy({"max_allowed": memory(200)})}),
        (Reason.REPLACEMENT_NOT_BETTER, {"limit_ranges": limit_range(max=memory(300))}),
        (
            Reason.REPLACEMENT_NOT_BETTER,
            {"reports": report(asking(sizes(30))), "daemon_sets": daemon_set(template=sizes(200))},
        ),
        (
            Reason.REPLACEMENT_NOT_BETTER,
            {"pods": [MESHED], "reports": report(asking(sizes(100) | {"proxy": Size(memory(200))}))},
        ),
        (Reason.REPLACEMENT_NOT_BETTER, {"daemon_sets": daemon_set(pod=MESHED)}),
        (Reason.QUOTA, {"quotas": quota(memory(299))}),
        (Reason.QUOTA, {"quotas": quota(limits=memory(0)), "reports": report(asking(sizes(400, 800)))}),
    ],
)
def test_refused(reason, circumstances):
    assert answer(**circumstances) == reason


@pytest.mark.parametrize(("budget", "nodes", "expected"), [(2, 50, 2), ("10%", 50, 5), ("10%", 3, 1), ("0%", 50, 0)])
def test_a_percentage_of_nodes_rounds_up(budget, nodes, expected):
    assert slots(policy(max_unavailable=budget), daemon_set(desired=nodes)) == expected


def test_a_repeated_entry_cannot_ask():
    assert asks_in(report(entry(), asking())) == []


EVICTION = Eviction("ns", "logs-a", "old", "a")


def test_a_granted_eviction_is_admitted():
    assert eviction_denial(EVICTION, fleet(reports=report(grants=grant())), NOW) is None


@pytest.mark.parametrize(
    ("eviction", "granted", "cluster", "said"),
    [
        ({"node": ""}, {}, {}, "bound to a pod"),
        ({"node": "b"}, {}, {}, "node b has no grant"),
        ({"pod_uid": ""}, {}, {}, "preconditions"),
        ({"pod_uid": "new"}, {}, {}, "no grant"),
        ({"pod": "other"}, {}, {}, "no grant"),
        ({"namespace": "other"}, {}, {}, "no grant"),
        ({}, {"action": Disruption.RESTART}, {}, "no grant"),
        ({}, {"expires_at": NOW}, {}, "expired"),
        ({}, {"used_at": NOW - 1}, {}, "was used"),
        ({}, {}, {"policies": None}, "no longer holds"),
        ({}, {}, {"policies": policy(mode=UpdateMode.IN_PLACE)}, "never evicts"),
    ],
)
def test_any_other_eviction_is_denied(eviction, granted, cluster, said):
    known = fleet(reports=report(grants=grant(**granted)), **cluster)
    assert said in eviction_denial(replace(EVICTION, **eviction), known, NOW)


@pytest.mark.parametrize(
    ("cluster", "reason"),
    [({"control": Orders((Pause(),))}, Reason.PAUSED), ({"policies": policy(node_percentage=0)}, Reason.NOT_SELECTED)],
)
def test_a_pause_or_a_narrowed_canary_refuses_grants_and_voids_open_ones(cluster, reason):
    assert answer(**cluster) == reason
    granted = fleet(reports=report(grants=grant()), **cluster)
    assert "no longer holds" in eviction_denial(Eviction("ns", "logs-a", "old", "a"), granted, NOW)
