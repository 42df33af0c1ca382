"""Which stage set each value, why a pod is left alone, and the entry point for simulations."""

import pytest

from agent.fleet.birth.pipeline import birth_of
from agent.fleet.birth.stages import Stage
from agent.model.control import Orders, Pause
from agent.model.namespace import LimitRule
from agent.model.policy import Autoscaler, FleetStatus, UpdateMode
from agent.model.quantity import MEMORY, MI
from agent.model.reason import Reason
from agent.model.report import NodeFacts
from agent.model.rule import SizeRule
from tests.fleet.births import born_on
from tests.fleet.builders import (
    NODE,
    NOW,
    daemon_set,
    entry,
    fleet,
    grant,
    limit_range,
    memory,
    node,
    pod,
    policy,
    quota,
    report,
    sizes,
    stuck,
)

RULED = policy({"size_rules": {MEMORY: SizeRule(base=200 * MI)}})
WITHOUT_ENTRY = report(entry(daemon_set="other"), facts=NodeFacts(free=memory(1024)))
BOUGHT = {"reports": WITHOUT_ENTRY, "nodes": node(created_at=NOW)}
KARPENTER = FleetStatus(autoscaler=Autoscaler.KARPENTER, reference={"main": memory(300)})
GROWN = report(entry(held=memory(400), spare=memory(60)))


@pytest.mark.parametrize(
    ("newborn", "cluster", "mebibytes", "origin"),
    [
        (pod(), {}, 400, (Stage.WISH, "NodeReport")),
        (pod(), {"reports": report(grants=grant(sizes=sizes(300)))}, 300, (Stage.WISH, "Grant")),
        (pod(), {"reports": WITHOUT_ENTRY, "policies": RULED}, 200, (Stage.WISH, "Rule")),
        (pod(sizes(450)), {"reports": report(entry(spare=memory(400)))}, 450, (Stage.TEMPLATE_EDIT, "")),
        (
            pod(),
            BOUGHT | {"policies": policy(fleet=KARPENTER, learned_reference=True)},
            100,
            (Stage.CAPS, "Autoscaler"),
        ),
        (pod(), {"policies": policy({"max_allowed": memory(200)})}, 200, (Stage.BOUNDS, "MaxAllowed")),
        (
            pod(),
            {"reports": report(entry(birth=sizes(20))), "limit_ranges": limit_range(min=memory(50))},
            50,
            (Stage.BOUNDS, "LimitRange"),
        ),
        (pod(), {"reports": report(entry(spare=memory(50)))}, 150, (Stage.ROOM, "NoRoom")),
        (
            pod(),
            {"policies": policy({"max_allowed": memory(300)}), "quotas": quota(memory(250))},
            250,
            (Stage.ROOM, "Quota"),
        ),
        (
            pod(revision="r2"),
            {"reports": GROWN, "daemon_sets": daemon_set(surges=True)},
            60,
            (Stage.ADMISSION, "NoRoom"),
        ),
    ],
)
def test_the_last_stage_that_moved_a_value_is_named(newborn, cluster, mebibytes, origin):
    birth = birth_of(newborn, fleet(**cluster), NOW)
    assert birth.sizes["main"].requests[MEMORY] == mebibytes * MI
    assert birth.origins["main", MEMORY, "request"] == origin


def test_a_value_that_no_stage_moved_has_no_origin():
    assert list(birth_of(pod(), fleet(), NOW).origins) == [("main", MEMORY, "request")]


@pytest.mark.parametrize(
    ("cluster", "reason"),
    [
        ({"policies": None}, Reason.NO_POLICY),
        ({"control": Orders((Pause(),))}, Reason.PAUSED),
        ({"reports": report(dry_run=True)}, Reason.DRY_RUN),
        ({"reports": WITHOUT_ENTRY, "unscheduled": stuck()}, Reason.NO_ROOM),
        ({"reports": report(entry(birth={}))}, Reason.NO_DATA),
        ({"reports": None, "nodes": NODE}, Reason.NO_DATA),
    ],
)
def test_a_pod_is_left_alone_for_a_named_reason(cluster, reason):
    assert birth_of(pod(), fleet(**cluster), NOW).reason == reason


def test_a_simulation_gives_a_report_an_entry_or_neither():
    assert born_on(NODE, pod(), policy(), report(grants=grant(sizes=sizes(300))), NOW) == sizes(300)
    assert born_on(NODE, pod(), policy(), entry(), NOW) == sizes(400)
    assert born_on(NODE, pod(), RULED, None, NOW) == sizes(200, 1000)
    assert born_on(NODE, pod(), RULED, None, NOW, (LimitRule(max=memory(600)),)) == sizes(200, 600)
    assert born_on(NODE, pod(), policy(mode=UpdateMode.OFF), entry(), NOW) == sizes(100)
    assert born_on(NODE, pod(), policy(), entry(), NOW, cluster=fleet(control=Orders((Pause(),)))) == sizes(100)
