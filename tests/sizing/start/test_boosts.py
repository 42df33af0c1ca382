"""`startupBoost`, from the webhook's patch to the agent's."""

import json

import pytest
from msgspec.structs import replace

from agent.fleet.birth.pipeline import birth_of
from agent.model.control import Control, Orders, Pause
from agent.model.decision import Evict, Hold, Resize
from agent.model.pod import ASKED_ANNOTATION, TEMPLATE_ANNOTATION
from agent.model.policy import Autoscaler, Boost, ContainerPolicy, FleetStatus, UpdateMode
from agent.model.quantity import CPU, HOUR, MI
from agent.model.reason import Reason
from agent.model.report import Sampled
from agent.model.wire import to_wire
from agent.sizing.state.template import Asked
from tests.fleet import builders as fleet
from tests.sizing.builders import asking_for, node, pod, pod_cgroup_limits, policy, size
from tests.sizing.model_node import Use
from tests.sizing.world import World

TEMPLATE = {"main": size("100m/200m", "100Mi/500Mi")}
TRIPLE = Boost(factor=3, seconds=60)


def born(rule, template=TEMPLATE, spare=1000, container=None, cluster=None, **status):
    entry = fleet.entry(
        template=template, applied=template, birth={}, held=template["main"].requests, spare={CPU: spare}
    )
    known = replace(fleet.fleet(policies=rule, reports=fleet.report(entry, **status)), **cluster or {})
    birth = birth_of(fleet.pod(template, container), known, fleet.NOW)
    main = (template if isinstance(birth, Hold) else birth.sizes)["main"]
    return main.requests[CPU], main.limits.get(CPU)


SAMPLED = Sampled(namespace="ns", daemon_set="logs", pod_uid="old")
BIRTHS = {
    "a factor": (fleet.policy(boost=TRIPLE), {}, (300, 600)),
    "a quantity is added": (fleet.policy(boost=Boost(millicores=700)), {}, (800, 900)),
    "the container's wins": (fleet.policy({"boost": Boost(factor=2)}, boost=TRIPLE), {}, (200, 400)),
    "a factor of 1 opts out": (fleet.policy({"boost": Boost()}, boost=TRIPLE), {}, (100, 200)),
    "past maxAllowed": (fleet.policy({"max_allowed": {CPU: 100}}, boost=Boost(factor=9)), {}, (900, 1800)),
    "within maxLimit": (fleet.policy({"max_limit": {CPU: 250}}, boost=TRIPLE), {}, (250, 250)),
    "RequestsOnly": (fleet.policy({"controls_limits": False}, boost=TRIPLE), {}, (200, 200)),
    "a container that is not sized": (fleet.policy({"controlled": ()}, boost=TRIPLE), {}, (300, 600)),
    "as far as there is room": (fleet.policy(boost=TRIPLE), {"spare": 50}, (150, 600)),
    "Guaranteed": (
        fleet.policy(boost=TRIPLE),
        {"template": {"main": size("100m/100m", "1Gi/1Gi")}, "spare": 50},
        (150, 150),
    ),
    "Karpenter": (fleet.policy(boost=TRIPLE, fleet=FleetStatus(autoscaler=Autoscaler.KARPENTER)), {}, (100, 600)),
    "an autoscaler's sample": (fleet.policy(boost=TRIPLE), {"sampled": SAMPLED}, (100, 600)),
    "it would restart": (fleet.policy(boost=TRIPLE), {"container": {"restarts_on": frozenset({CPU})}}, (100, 200)),
    "no agent to take it back": (fleet.policy(boost=TRIPLE), {"cluster": {"attended": ()}}, (100, 200)),
    "a pause": (fleet.policy(boost=TRIPLE), {"cluster": {"control": {"": Orders((Pause(),))}}}, (100, 200)),
}


@pytest.mark.parametrize(("rule", "circumstances", "expected"), BIRTHS.values(), ids=BIRTHS)
def test_a_new_pod_is_boosted(rule, circumstances, expected):
    assert born(rule, **circumstances) == expected


def boosted(rule, steady="100m/200m", boost="300m/600m", memory="100Mi/500Mi", **fields):
    """It uses nearly all of its boost."""
    world, more, steady_size = (
        World(node=node(), **fields),
        {"main": size(boost, memory)},
        {"main": size(steady, memory)},
    )
    daemon = world.add(pod(cpu=steady, memory=memory), Use(550, 90 * MI), rule)
    annotations = {ASKED_ANNOTATION: Asked("1", more, steady_size), TEMPLATE_ANNOTATION: steady_size}
    annotations = {key: json.dumps(to_wire(value)) for key, value in annotations.items()}
    daemon.pod = replace(asking_for(daemon.pod, more), uid="new", annotations=annotations, generation=1)
    daemon.pod = replace(daemon.pod, created_at=world.now)
    daemon.set_container("main", started_at=world.now, applied=more["main"], allocated=more["main"].requests)
    daemon.pod_cgroup = pod_cgroup_limits(daemon.pod)
    return world, daemon


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"mode": UpdateMode.INITIAL},
        {"containers": {"*": ContainerPolicy(controlled=())}},
        {"max_allowed": {"cpu": "100m"}},
    ],
)
def test_it_is_taken_back_in_place_when_its_time_is_up(fields):
    world, daemon = boosted(replace(policy(**fields), boost=Boost(factor=3, seconds=2 * HOUR)))
    world.run(2 * HOUR - 600, every=600)
    assert (daemon.main.requests[CPU], daemon.main.limits[CPU]) == (300, 600)
    assert daemon.plan.birth["main"].requests[CPU] == 100
    world.run(1200, every=600)
    [taken_back] = [act for _, act in daemon.acts if isinstance(act, Resize) and "boost" in act.message]
    assert (taken_back.sizes["main"].requests[CPU], taken_back.sizes["main"].limits[CPU]) == (100, 200)
    assert daemon.record.shrink is None


def test_boosted_use_is_not_steady_need():
    world, daemon = boosted(replace(policy(), boost=Boost(factor=3, seconds=2 * HOUR)))
    world.run(2 * HOUR + 600, every=600)
    daemon.uses["main"].cpu = 20
    world.run(HOUR + 600, every=600)
    assert daemon.main.requests[CPU] < 30


def test_the_node_keeps_only_leftover_room_for_the_next_boost():
    world = World(node=node(cpu="1"))
    first = world.add(pod(cpu="100m"), Use(90), replace(policy(), boost=Boost(millicores=5000)))
    second = world.add(pod(cpu="100m", name="second"), Use(500))
    world.run(2 * HOUR, every=600)
    assert second.main.requests[CPU] > 500
    assert first.record.report.spare[CPU] == 1000 - first.main.requests[CPU] - second.main.requests[CPU]


def test_it_is_taken_back_although_the_policy_has_been_turned_off():
    world, daemon = boosted(replace(policy(), boost=TRIPLE))
    world.run(10)
    daemon.policy = policy(mode=UpdateMode.OFF)
    world.run(600)
    assert (daemon.main.requests[CPU], daemon.main.limits[CPU]) == (100, 200)


def test_under_a_static_cpu_manager_one_pod_is_replaced_and_the_next_get_no_boost():
    world, daemon = boosted(replace(policy(), boost=Boost(factor=2)), "500m/500m", "1/1", "200Mi/200Mi", static=(CPU,))
    daemon.uses["main"].cpu = 5
    world.run(120)
    world.run(72 * HOUR, every=1800)
    assert (daemon.main.requests[CPU], sum(isinstance(act, Evict) for _, act in daemon.acts)) == (500, 1)


def test_a_birth_below_the_template_is_undone_although_a_boost_hid_it():
    world, daemon = boosted(replace(policy(), boost=TRIPLE), "40m", "120m")
    daemon.template, daemon.pod = pod(cpu="100m", memory="100Mi/500Mi"), replace(daemon.pod, created_at=world.now)
    daemon.uses["main"].cpu = 35
    world.run(300)
    assert daemon.main.requests[CPU] == 40
    daemon.set_container("main", id="again", restart_count=1, started_at=world.now)
    world.run(120)
    assert daemon.main.requests[CPU] == 100


LONG = replace(policy(), boost=Boost(factor=3, seconds=HOUR))


@pytest.mark.parametrize(("steady", "boost", "after"), [("100m/200m", "300m/600m", "100m/200m"), ("", "500m", "1m")])
@pytest.mark.parametrize("end", ["deleted", "restore"])
def test_it_ends_with_its_policy_and_with_a_restore(end, steady, boost, after):
    world, daemon = boosted(LONG, steady, boost)
    world.run(30)
    if end == "deleted":
        daemon.policy = None
    else:
        world.control = Control.RESTORING
    world.run(30)
    assert daemon.main == size(after, "100Mi/500Mi")
    assert [act.reason for _, act in daemon.acts] == [Reason.RESTORE]


@pytest.mark.parametrize("state", ["unready", "restarting", "never started"])
def test_it_ends_although_the_pod_never_turns_ready(state):
    world, daemon = boosted(replace(policy(), boost=TRIPLE))
    daemon.pulling, daemon.pod = True, replace(daemon.pod, ready=False)
    daemon.uses["main"].start_cpu_seconds = 10**9
    if state == "never started":
        daemon.set_container("main", id=None, running=False, started_at=None)
    for minute in range(1, 13):
        assert (daemon.main.requests[CPU] == 300) == (minute <= 11)
        if state == "restarting":
            daemon.set_container("main", id=f"run-{minute}", restart_count=minute, started_at=world.now)
        world.run(60)
    assert daemon.acts[0][1].sizes == TEMPLATE


def test_it_ends_for_a_limit_that_the_policy_no_longer_controls():
    world, daemon = boosted(replace(policy(controls_limits=False), boost=TRIPLE))
    world.run(120)
    assert daemon.main.limits[CPU] == 200


def test_a_boosted_pod_is_not_called_right_sized():
    world, daemon = boosted(replace(policy(controlled=()), boost=LONG.boost))
    world.run(600)
    assert daemon.decision.reason == Reason.STARTUP_BOOST


def test_a_pause_keeps_it():
    world, daemon = boosted(replace(policy(), boost=TRIPLE), control=Control.PAUSED)
    world.run(HOUR, every=600)
    assert daemon.acts == []
