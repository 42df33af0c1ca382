"""Sizes that a person, VPA or a runtime has set."""

import pytest
from msgspec.structs import replace

from agent.fleet.policy_status import fleet_starts
from agent.model.pod import Workload
from agent.model.policy import Autoscaler, FleetStatus, Starts, Vpa, governing
from agent.model.quantity import CPU, HOUR, MEMORY, MI
from agent.model.reason import Reason
from agent.sizing.step import RaisedByOthers
from tests.fleet.builders import entry
from tests.sizing.builders import asking_for, container, node, pod, policy, size
from tests.sizing.model_node import Use
from tests.sizing.world import World

BELOW = policy(allow_limits_below_template=True)


def resize_by_hand(world, daemon, **amounts):
    daemon.pod = asking_for(daemon.pod, {"main": size(**amounts)})
    world.sync(daemon)


@pytest.mark.parametrize("sampled", [False, True])
def test_a_resize_by_hand_stands_for_a_warm_up_and_is_told_once(sampled):
    told = []
    world = World(node=node())
    world.check = lambda view, daemons, result: told.extend(
        c for c in result.turns[0].commands if isinstance(c, RaisedByOthers)
    )
    rule = policy(fleet=FleetStatus(autoscaler=Autoscaler.KARPENTER)) if sampled else policy()
    daemon = world.add(pod(cpu="100m", memory="100Mi/200Mi"), Use(10, 50 * MI), rule, sampled=sampled)
    world.run(2 * HOUR, every=600)
    before = daemon.main
    resize_by_hand(world, daemon, cpu="900m", memory="700Mi/1Gi")
    world.run(HOUR - 600, every=300)
    world.restart_agent()
    world.run(300)
    assert daemon.main == size("900m", "700Mi/1Gi")
    assert [each.before for each in told] == [{"main": before}]
    assert sampled or "raised by hand" in daemon.decision.message
    world.run(HOUR, every=600)
    assert daemon.main == before


def test_what_a_person_takes_back_does_not_return():
    world = World(node=node())
    daemon = world.add(pod(cpu="100m", memory="100Mi"), Use(90, 85 * MI))
    world.run(20)
    resize_by_hand(world, daemon, cpu="900m", memory="700Mi")
    world.run(20)
    resize_by_hand(world, daemon, cpu="100m", memory="700Mi")
    world.run(600)
    assert daemon.main == size("100m", "700Mi")


@pytest.mark.parametrize(
    ("used", "rule", "limit"),
    [(180, policy(), 250), (20, policy(), 128), (180, policy(max_limit={"memory": "200Mi"}), 200)],
)
def test_a_size_from_vpa_that_is_in_use_survives_the_next_birth(used, rule, limit):
    world = World(node=node())
    daemon = world.add(pod(cpu="10m", memory="16Mi/32Mi"), Use(5, used * MI), rule)
    resize_by_hand(world, daemon, cpu="10m", memory="200Mi/250Mi")
    world.run(60)
    for _ in range(2):
        world.recreate(daemon)
        assert daemon.main.limits[MEMORY] == limit * MI
        world.run(60)
    assert daemon.kills == 0


def test_a_vpa_on_the_daemon_sets_owner_is_a_rival():
    workload, owner = Workload("system", "daemon"), "agent.example.com/main"
    vpa = Vpa("system", "theirs", Workload("system", owner), active=True)
    assert governing(workload, [policy()], [vpa])[1] is None
    assert governing(workload, [policy(fleet=FleetStatus(owner=owner))], [vpa])[1] == "VerticalPodAutoscaler theirs"


@pytest.mark.parametrize("runtime", [{"reads_memory_limit": True}, {"hides_options": True}])
def test_a_runtime_keeps_the_limit_that_it_started_with(runtime):
    world = World(node=node())
    daemon = world.add(pod(container(cpu="10m", memory="100Mi/1Gi", **runtime)), Use(5, 50 * MI), BELOW)
    world.recreate(daemon)
    world.run(120)
    world.run(2 * HOUR, every=600)
    assert daemon.main.limits[MEMORY] == 1024 * MI
    assert daemon.decision.reason == Reason.RUNTIME_LIMIT
    world.recreate(daemon)
    assert (daemon.main.limits[MEMORY] == 1024 * MI) == ("reads_memory_limit" in runtime)


@pytest.mark.parametrize(("runtime", "most"), [({"reads_memory_limit": True, "heap_is_share": True}, 250), ({}, 450)])
@pytest.mark.parametrize("by_birth", [False, True])
def test_one_that_fills_its_limit_at_every_start_is_not_chased(runtime, most, by_birth):
    world = World(node=node())
    daemon = world.add(pod(container(cpu="10m", memory="100Mi/200Mi", **runtime)), Use(5, 10 * MI))
    for run in range(6):
        if by_birth:
            world.recreate(daemon)
        else:
            daemon.set_container("main", id=f"run-{run}", started_at=world.now)
        daemon.uses["main"].memory = round(0.93 * daemon.main.limits[MEMORY])
        world.run(120)
        world.run(2 * HOUR, every=1200)
    assert (daemon.kills, daemon.main.limits[MEMORY] <= most * MI) == (0, True)


def test_one_that_outgrows_the_limit_that_it_started_with_is_rescued():
    world = World(node=node())
    daemon = world.add(pod(container(cpu="10m", memory="100Mi/200Mi", heap_is_share=True)), Use(5, 150 * MI))
    world.recreate(daemon)
    world.run(120)
    world.climb(daemon, 500 * MI, per_second=5 * MI)
    assert daemon.kills == 0


def test_the_fleet_gives_new_nodes_the_most_that_the_current_revision_has_needed():
    def seen(millicores, revision="r2"):
        return entry(revision=revision, created_at=int(revision[1:]), start={"main": {CPU: millicores}})

    entries = [seen(900, "r1"), seen(900, "r1"), seen(100), entry(revision="r2", created_at=2)]
    assert fleet_starts(entries) == Starts()
    assert fleet_starts([*entries, seen(240)]) == Starts("r2", {"main": {CPU: 240}})


@pytest.mark.parametrize(("rule", "request_after"), [(policy(), 28), (None, 400)], ids=["policy", "none"])
def test_an_adopted_pod_keeps_its_template_and_its_history_and_is_restored_without_a_policy(rule, request_after):
    world = World(node=node())
    daemon = world.add(pod(cpu="10m", memory="400Mi"), Use(9, 20 * MI))
    world.run(2 * HOUR, every=600)
    daemon.pod, daemon.policy = replace(daemon.pod, workload=Workload("system", "renamed")), rule
    world.run(30)
    [reported] = world.report.daemons
    assert (reported.daemon_set, reported.template["main"].requests[MEMORY]) == ("renamed", 400 * MI)
    assert reported.need and daemon.main.requests[MEMORY] == pytest.approx(request_after * MI, abs=4 * MI)
