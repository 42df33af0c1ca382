"""A daemon was shrunk from 400Mi, applications have taken the room, and it needs some again."""

import pytest
from msgspec.structs import replace

from agent.model.control import Control
from agent.model.pod import Workload
from agent.model.policy import UpdateMode
from agent.model.quantity import HOUR, MEMORY, MI
from agent.model.reason import Reason
from tests.sizing import promises
from tests.sizing.builders import CRITICAL, amounts, node, pod, policy, size
from tests.sizing.model_node import Use
from tests.sizing.world import World

BURSTABLE = pod(cpu="11m", memory="400Mi/500Mi")


def needing(used=200, subject=BURSTABLE, leaving="0", version=(1, 34), **fields):
    world = World(node=node(kubelet_version=version), check=promises.check)
    daemon = world.add(subject, Use(10, 20 * MI), policy(**fields))
    world.neighbour = world.add(pod(cpu="11m", memory="50Mi/64Mi", name="other"), Use(10, 45 * MI), None)
    world.run(2 * HOUR, every=300)
    assert held(daemon) < 60
    world.fill(amounts(memory="300Mi"))
    world.fill(amounts(memory=leaving))
    daemon.uses["main"].memory = used * MI
    world.run(60)
    return world, daemon


def asked(daemon):
    return daemon.main.requests[MEMORY] // MI


def held(daemon):
    return daemon.pod.sizes_in_force["main"].requests[MEMORY] // MI


@pytest.mark.parametrize("version", [(1, 33), (1, 34)])
def test_a_claim_stands_without_further_patches_and_wins_the_room(version):
    world, daemon = needing(leaving="50Mi", version=version)
    assert (held(daemon), asked(daemon)) == (74, 220)
    patches = len(daemon.acts)
    world.restart_agent()
    world.run(HOUR / 2)
    assert (len(daemon.acts), daemon.decision.reason, daemon.record.state.name) == (patches, "NoRoom", "Claiming")
    assert "has a claim" in daemon.decision.message
    entry = world.report.daemons[0]
    assert (entry.held[MEMORY], entry.birth["main"].requests[MEMORY]) == (74 * MI, 74 * MI)
    world.applications.pop()
    world.run(10)
    assert (held(daemon), daemon.record.state.name) == (220, "Settled")


def test_it_claims_no_more_than_it_gave_up():
    assert asked(needing(used=440)[1]) == 400


def test_a_critical_pod_never_claims():
    world, daemon = needing(subject=replace(BURSTABLE, priority=CRITICAL), min_allowed={"memory": "8Mi"})
    assert (asked(daemon), world.neighbours_killed) == (held(daemon), 0)


@pytest.mark.parametrize(("version", "claims"), [((1, 33), False), ((1, 34), True)])
def test_a_guaranteed_pod_claims_only_what_can_be_taken_back(version, claims):
    world = World(node=node(kubelet_version=version), check=promises.check)
    daemon = world.add(pod(cpu="50m/50m", memory="400Mi/400Mi"), Use(10, 95 * MI))
    small = size("50m/50m", "100Mi/100Mi")
    daemon.set_container("main", spec=small, applied=small, allocated=small.requests)
    daemon.pod_cgroup = small.limits
    world.fill(amounts(memory="0"))
    world.run(60)
    assert (asked(daemon) > held(daemon)) == claims


def test_the_claim_goes_with_the_need():
    world, daemon = needing()
    daemon.uses["main"].memory = 20 * MI
    world.run(HOUR + 60, every=60)
    assert asked(daemon) == held(daemon)
    assert daemon.record.failed_after_shrink_at is None


@pytest.mark.parametrize(
    "change",
    [
        lambda world, daemon: setattr(world, "control", Control.PAUSED),
        lambda world, daemon: setattr(daemon, "policy", None),
        lambda world, daemon: setattr(daemon, "policy", policy(mode=UpdateMode.INITIAL)),
        lambda world, daemon: setattr(world.neighbour, "pod", replace(world.neighbour.pod, terminating=True)),
        lambda world, daemon: setattr(world, "stopping", True),
    ],
    ids=["a pause", "no policy", "a mode that does not resize", "another daemon's pod is replaced", "the agent stops"],
)
def test_the_claim_is_withdrawn_for(change):
    world, daemon = needing()
    assert asked(daemon) > held(daemon)
    change(world, daemon)
    world.run(10)
    assert asked(daemon) == held(daemon)


def test_a_claim_delays_no_rescue_and_is_made_again():
    world, daemon = needing()
    assert asked(daemon) > held(daemon)
    before, world.spend_requested, world.check = len(daemon.acts), True, lambda *_: None
    world.climb(daemon, 550 * MI, 50 * MI)
    first = daemon.acts[before][1]
    assert (daemon.kills, first.reason, first.sizes["main"].requests[MEMORY]) == (0, Reason.RESCUE, held(daemon) * MI)
    world.run(60)
    assert asked(daemon) == 400


def test_a_claim_takes_nothing_from_another_daemons_rescue():
    world, daemon = needing(subject=pod(cpu="11m", memory="400Mi/500Mi", priority=-1))
    other = world.neighbour
    daemon.uses["main"].memory = 20 * MI
    world.run(10)
    world.applications[-1] = pod(memory="120Mi", name="smaller", workload=None)
    other.policy, other.uses["main"].memory = policy(max_allowed={"memory": "50Mi"}), 60 * MI
    world.run(10)
    assert asked(daemon) > held(daemon)
    assert other.main.limits[MEMORY] > 64 * MI


def test_a_raised_template_is_claimed_until_the_revision_has_warmed_up():
    world, daemon = needing(used=20, leaving="100Mi")
    daemon.template = pod(cpu="11m", memory="401Mi/500Mi")
    world.recreate(daemon, revision="2")
    world.run(60)
    assert (held(daemon), asked(daemon), len(world.applications)) == (124, 401, 2)
    assert "wants a memory request of 401Mi" in daemon.decision.message
    world.run(2 * HOUR, every=300)
    assert asked(daemon) == held(daemon) == 24


def test_the_room_of_a_daemon_without_a_policy_is_left_to_its_next_pod():
    world, daemon = needing()
    before = held(daemon)
    world.delete(world.neighbour)
    world.run(20)
    assert asked(daemon) == before
    world.run(20)
    assert held(daemon) == before + 50


def test_neither_growth_nor_a_claim_locks_out_a_daemon_that_may_be_stranded():
    world = World(node=node(), check=promises.check)
    daemon, other = (
        world.add(replace(BURSTABLE, name=n, uid=n, workload=Workload("system", n)), Use(10, 20 * MI)) for n in "ab"
    )
    world.run(2 * HOUR, every=300)
    world.fill(amounts(memory="0"))
    world.run(10)
    world.delete(other)
    world.other_policies.append(policy(target=other.pod.workload))
    daemon.uses["main"].memory = 200 * MI
    world.run(HOUR / 2)
    assert asked(daemon) == 24
    world.other_policies.clear()
    world.run(20)
    assert asked(daemon) == 220


def test_a_resize_that_lost_the_race_for_room_makes_way_too():
    world, daemon = needing(used=20)
    world.applications.pop(0)
    world.unseen, daemon.uses["main"].memory = {MEMORY: 8000 * MI}, 200 * MI
    world.run(10)
    assert asked(daemon) > held(daemon) and not daemon.claims
    world.stopping = True
    world.run(10)
    assert asked(daemon) == held(daemon)
