"""The default rules, and each field of a policy, in single decisions."""

import pytest
from msgspec.structs import replace

from agent.fleet.birth.pipeline import fulfil
from agent.fleet.birth.sources import Source, Wish
from agent.model.decision import Hold, Resize
from agent.model.namespace import LimitRule
from agent.model.pod import Role
from agent.model.policy import ContainerPolicy, EvictionRequirement, UpdateMode
from agent.model.quantity import CPU, MEMORY, MI
from agent.model.reason import Reason
from agent.sizing.decide.choice import decide
from agent.sizing.room import Room
from tests.sizing.builders import CRITICAL, NOW, amounts, container, node, pod, policy, situation, size, watched

# Steady use gets a tenth of headroom, rounded up.
IDLE, BUSY = ("9m", "45Mi"), ("181m", "181Mi")
BELOW = {"allow_limits_below_template": True}
PLAIN, LIMITED = pod(cpu="100m", memory="100Mi"), pod(cpu="100m/400m", memory="100Mi/400Mi")
GUARANTEED = pod(cpu="500m/500m", memory="500Mi/500Mi")
V133 = node(kubelet_version=(1, 33))


def decision(subject, use, **fields):
    return decide(situation(subject, watched(subject, *use), **fields)).decision


def outcome(subject, use, **fields):
    """The main container's new size, or the reason for leaving it."""
    made = decision(subject, use, **fields)
    return made.sizes["main"] if isinstance(made, Resize) else made.reason


RULES = {
    "requests rise": (PLAIN, BUSY, {}, size("200m", "200Mi")),
    "requests fall": (PLAIN, IDLE, {}, size("10m", "50Mi")),
    "requests stand": (PLAIN, ("90m", "90Mi"), {}, Reason.RIGHT_SIZED),
    "limits keep the template's": (LIMITED, IDLE, {}, size("10m/400m", "50Mi/400Mi")),
    "limits fall by leave": (LIMITED, IDLE, BELOW, size("10m/19m", "50Mi/77Mi")),
    "limits rise": (pod(cpu="10m", memory="100Mi/190Mi"), ("9m", "181Mi"), {}, size("10m", "200Mi/272Mi")),
    "to four times": (pod(cpu="10m", memory="20Mi/40Mi"), ("9m", "181Mi"), {}, size("10m", "160Mi/160Mi")),
    "maxLimit": (pod(memory="20Mi/40Mi"), (None, "181Mi"), {"max_limit": {"memory": "250Mi"}}, size("", "200Mi/250Mi")),
    "Guaranteed grows together": (
        pod(cpu="50m/50m", memory="190Mi/190Mi"),
        ("9m", "181Mi"),
        {},
        size("50m/50m", "272Mi/272Mi"),
    ),
    "Guaranteed stays": (GUARANTEED, IDLE, {}, Reason.QOS_CLASS),
    "Guaranteed shrinks by leave": (GUARANTEED, IDLE, BELOW, size("19m/19m", "77Mi/77Mi")),
    "whole cores stay whole": (pod(cpu="1/1", memory="1Gi/1Gi"), ("990m", "45Mi"), {}, size("2/2", "1Gi/1Gi")),
    "Burstable stays so": (
        pod(cpu="50m/50m", memory="50Mi/100Mi"),
        ("45m", "99Mi"),
        {"controls_limits": False},
        size("50m/50m", "99Mi/100Mi"),
    ),
    "BestEffort": (pod(), BUSY, {}, Reason.BEST_EFFORT),
    "critical keeps its requests": (replace(PLAIN, priority=CRITICAL), IDLE, {}, Reason.CRITICAL_FLOOR),
    "unless minAllowed is lower": (
        replace(PLAIN, priority=CRITICAL),
        IDLE,
        {"min_allowed": {"cpu": "20m"}},
        size("20m", "100Mi"),
    ),
    "RestartContainer": (
        pod(container(cpu="100m", memory="100Mi", restarts_on=frozenset({MEMORY}))),
        BUSY,
        {},
        size("200m", "100Mi"),
    ),
    "minAllowed": (PLAIN, IDLE, {"min_allowed": {"cpu": "30m", "memory": "64Mi"}}, size("30m", "64Mi")),
    "maxAllowed": (PLAIN, BUSY, {"max_allowed": {"cpu": "150m", "memory": "128Mi"}}, size("150m", "128Mi")),
    "at maxAllowed": (PLAIN, BUSY, {"max_allowed": {"cpu": "100m", "memory": "100Mi"}}, Reason.MAX_ALLOWED),
    "controlledResources": (PLAIN, BUSY, {"controlled": (CPU,)}, size("200m", "100Mi")),
    "RequestsOnly": (
        pod(cpu="10m", memory="100Mi/190Mi"),
        ("9m", "181Mi"),
        {"controls_limits": False},
        size("10m", "190Mi/190Mi"),
    ),
    "only up": (
        PLAIN,
        IDLE,
        {"eviction_requirements": (EvictionRequirement((CPU,), True),)},
        Reason.EVICTION_REQUIREMENTS,
    ),
    "only up, and it is": (
        PLAIN,
        BUSY,
        {"eviction_requirements": (EvictionRequirement((CPU,), True),)},
        size("200m", "200Mi"),
    ),
    "a limit of 0": (pod(cpu="0/0", memory="50Mi"), IDLE, {}, Reason.REJECTED),
    "InPlace": (PLAIN, BUSY, {"mode": UpdateMode.IN_PLACE}, size("200m", "200Mi")),
    "Recreate": (PLAIN, BUSY, {"mode": UpdateMode.RECREATE}, Reason.AWAITING_GRANT),
    "Initial": (PLAIN, BUSY, {"mode": UpdateMode.INITIAL}, Reason.MODE_INITIAL),
    "Off": (PLAIN, BUSY, {"mode": UpdateMode.OFF}, Reason.MODE_OFF),
    "an invalid policy": (PLAIN, BUSY, {"error": "minAllowed is above maxAllowed"}, Reason.INVALID_POLICY),
    "terminating": (replace(PLAIN, terminating=True), BUSY, {}, Reason.NOT_RUNNING),
    "no status yet": (pod(container(cpu="100m", applied=None)), BUSY, {}, Reason.NOT_RUNNING),
    "not Ready": (replace(PLAIN, ready=False), IDLE, {}, Reason.UNHEALTHY),
    "no readings": (PLAIN, (None, None), {}, Reason.NO_DATA),
}


@pytest.mark.parametrize(("subject", "use", "fields", "expected"), RULES.values(), ids=RULES)
def test_rule(subject, use, fields, expected):
    assert outcome(subject, use, policy=policy(**fields)) == expected


@pytest.mark.parametrize(
    ("fields", "reason"), [({"policy": None}, Reason.NO_POLICY), ({"rival": "x"}, Reason.CONFLICT)]
)
def test_it_only_recommends_without_a_policy_of_its_own(fields, reason):
    plan = decide(situation(PLAIN, watched(PLAIN, *BUSY), **fields))
    assert (plan.decision.reason, plan.birth, plan.recommended) == (reason, {}, {"main": size("200m", "200Mi")})


def test_best_effort_and_initial_pods_get_their_size_at_birth():
    for subject, mode in ((pod(), UpdateMode.IN_PLACE), (PLAIN, UpdateMode.INITIAL)):
        plan = decide(situation(subject, watched(subject, *BUSY), policy=policy(mode=mode)))
        assert plan.birth == {"main": size("200m", "200Mi")}


def test_sidecars_are_sized_but_not_init_containers_or_those_set_to_off():
    roles = {"setup": Role.INIT, "proxy": Role.SIDECAR, "main": Role.APP}
    subject = pod(*(container(name, "100m", "100Mi", role=role) for name, role in roles.items()))
    made = decision(subject, BUSY, policy=policy(containers={"main": ContainerPolicy(controlled=())}))
    assert made.sizes == {"proxy": size("200m", "200Mi"), "main": size("100m", "100Mi")}


def test_1_33_never_lowers_a_memory_limit_and_1_32_never_resizes():
    assert outcome(LIMITED, IDLE, policy=policy(**BELOW), node=V133) == size("10m/19m", "50Mi/400Mi")
    old = decision(PLAIN, BUSY, node=node(kubelet_version=(1, 32)))
    assert old.request.sizes == {"main": size("200m", "200Mi")}


@pytest.mark.parametrize(
    ("history", "reason"), [({"seconds": 1800}, Reason.WARMING_UP), ({"until": NOW - 60}, Reason.NO_DATA)]
)
def test_nothing_shrinks_on_short_or_stale_history(history, reason):
    plan = decide(situation(LIMITED, watched(LIMITED, *IDLE, **history), policy=policy(**BELOW)))
    assert (plan.decision.reason, plan.birth) == (reason, LIMITED.spec_sizes)


@pytest.mark.parametrize("cpu", ["100m", ""])
def test_memory_grows_at_once_but_start_up_does_not_set_a_cpu_request(cpu):
    subject = pod(cpu=cpu, memory="100Mi")
    made = decide(situation(subject, watched(subject, "1500m", "181Mi", seconds=20))).decision
    assert made.sizes == {"main": size(cpu, "200Mi")}


def test_the_default_ceiling_does_not_cut_a_limit_that_a_person_raised():
    subject, template = pod(cpu="10m", memory="50Mi/2Gi"), {"main": size("10m", "50Mi/100Mi")}
    made = decide(situation(subject, watched(subject, *IDLE, seconds=20), template=template)).decision
    assert isinstance(made, Hold)


LIMIT_RANGES = {
    "min": (LimitRule(min=amounts(memory="80Mi")), IDLE, size("10m/400m", "80Mi/400Mi")),
    "ratio": (LimitRule(max_ratio={MEMORY: 5.0}), IDLE, size("10m/400m", "80Mi/400Mi")),
    "max": (LimitRule(max=amounts(memory="450Mi")), ("90m", "390Mi"), size("100m/400m", "429Mi/450Mi")),
    "max of the pod": (
        LimitRule(per_pod=True, max=amounts(memory="420Mi")),
        ("90m", "390Mi"),
        size("100m/400m", "420Mi/420Mi"),
    ),
    "a newer max below what is in use": (LimitRule(max=amounts(memory="128Mi")), BUSY, Reason.LIMIT_RANGE),
}


@pytest.mark.parametrize(("rule", "use", "expected"), LIMIT_RANGES.values(), ids=LIMIT_RANGES)
def test_limit_range(rule, use, expected):
    assert outcome(LIMITED, use, rules=(rule,)) == expected


def test_a_pod_older_than_its_limit_ranges_defaults_is_left_alone():
    assert outcome(PLAIN, BUSY, rules=(LimitRule(default_limits=amounts(memory="64Mi")),)) == Reason.LIMIT_RANGE


ROOMS = {
    "what is free": (0, Room(amounts(cpu="0", memory="30Mi")), size("100m", "130Mi")),
    "nothing": (0, Room(amounts(cpu="0", memory="0")), Reason.NO_ROOM),
    "critical leaves 2% of the node": (CRITICAL, Room(amounts(cpu="100m", memory="200Mi")), size("120m", "136Mi")),
    "critical waits for quiet": (CRITICAL, Room(amounts(cpu="2", memory="2Gi"), quiet=False), Reason.SCHEDULING_BUSY),
}


@pytest.mark.parametrize(("priority", "room", "expected"), ROOMS.values(), ids=ROOMS)
def test_growth_takes_only_free_room(priority, room, expected):
    assert outcome(replace(PLAIN, priority=priority), BUSY, room=room) == expected


BIRTHS = {
    "as reported": ("300Mi", "300Mi", "150Mi", "150Mi"),
    "a person's increase wins": ("300Mi", "600Mi", "150Mi", "600Mi"),
    "only into reported room": ("300Mi", "300Mi", "4Gi", "1Gi"),
    "an absent limit stays absent": ("300Mi", "300Mi", "150Mi/200Mi", "150Mi"),
    "a limit stays within its bounds": ("100Mi/200Mi", "100Mi/200Mi", "100Mi/9Gi", "100Mi/800Mi"),
}


@pytest.mark.parametrize(("then", "now", "wanted", "born"), BIRTHS.values(), ids=BIRTHS)
def test_birth(then, now, wanted, born):
    reported = [{"main": size(memory=each)} for each in (wanted, then)]
    sizes = fulfil(pod(memory=now), Wish(Source.REPORT, *reported, amounts(memory="1Gi")), policy()).sizes
    assert sizes == {"main": size(memory=born)}


def test_a_birth_leaves_room_for_a_heap_that_the_report_did_not_know():
    subject, wanted = pod(container(memory="100Mi/1Gi", heap_bytes=400 * MI)), {"main": size(memory="100Mi/150Mi")}
    wish = Wish(Source.REPORT, wanted, subject.spec_sizes, {}, start={"main": wanted["main"].limits})
    sizes = fulfil(subject, wish, policy(**BELOW)).sizes
    assert sizes == {"main": size(memory="100Mi/500Mi")}


def test_a_limit_of_0_counts_against_a_limit_ranges_minimum_for_the_pod():
    subject, rule = pod(container(cpu="100m"), container("other", "0/0")), LimitRule(per_pod=True, min={CPU: 25})
    assert isinstance(decision(subject, BUSY, rules=(rule,)), Hold)
