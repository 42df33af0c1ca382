"""Pause, restore, canaries, the shrink stop, the autoscaler's sample and the daemons' share."""

import pytest
from msgspec.structs import replace

from agent.model.control import Control, Directive, Pause
from agent.model.pod import TEMPLATE_ANNOTATION, Workload
from agent.model.policy import Autoscaler, FleetStatus, ShrinkStop, UpdateMode
from agent.model.quantity import CPU, HOUR, MEMORY, MI
from agent.model.reason import Reason
from agent.model.rule import SizeRule
from agent.model.size import Size
from agent.sizing.decide.choice import decide
from tests.sizing.builders import NOW, amounts, node, pod, policy, situation, size, watched
from tests.sizing.model_node import Use
from tests.sizing.world import World

TEMPLATE = pod(cpu="100m", memory="500Mi/600Mi")
SMALL = size("10m", "100Mi/600Mi")
KARPENTER = FleetStatus(autoscaler=Autoscaler.KARPENTER)


def shrunk(subject=TEMPLATE, **fields):
    world = World(node=node())
    daemon = world.add(subject, Use(9, 90 * MI + MI // 2), **fields)
    world.run(2 * HOUR, every=600)
    assert daemon.main == SMALL
    return world, daemon


def test_another_controllers_pod_is_resized_in_place():
    _, daemon = shrunk(replace(TEMPLATE, workload=Workload("system", "daemonset.apps.kruise.io/logs")))
    assert daemon.pod.uid == TEMPLATE.uid


def test_a_pause_stops_everything_until_it_ends():
    world, daemon = shrunk()
    world.control, daemon.uses["main"].memory = Control.PAUSED, 590 * MI
    world.run(60)
    assert (daemon.main, daemon.decision.reason) == (SMALL, Reason.PAUSED)
    world.control = Control.RUNNING
    world.run(10)
    assert daemon.main.limits[MEMORY] > 600 * MI


@pytest.mark.parametrize("how", ["switch", "policy deleted", "node left out"])
def test_restore_returns_to_the_template(how):
    world, daemon = shrunk()
    if how == "switch":
        world.control = Control.RESTORING
    else:
        daemon.policy = None if how == "policy deleted" else policy(node_percentage=0)
    world.run(60)
    assert daemon.pod.spec_sizes == TEMPLATE.spec_sizes
    assert daemon.decision.reason in (Reason.RESTORED, Reason.NO_POLICY, Reason.NOT_SELECTED)


def test_restore_takes_only_free_room_and_names_the_rest():
    world, daemon = shrunk()
    world.fill(amounts(memory="150Mi"))
    world.control = Control.RESTORING
    world.run(60)
    assert (daemon.main, daemon.decision.reason) == (size("100m", "250Mi/600Mi"), Reason.NOT_RESTORED)


@pytest.mark.parametrize(("peak", "later"), [(590, 550), (650, 100)], ids=["in use", "killed there"])
def test_restore_leaves_a_limit_that_is_needed(peak, later):
    world, daemon = shrunk()
    daemon.uses["main"].memory = peak * MI
    world.run(60)
    raised, kills = daemon.main.limits[MEMORY], daemon.kills
    world.control, daemon.uses["main"].memory = Control.RESTORING, later * MI
    world.run(60)
    assert (daemon.main.limits[MEMORY], daemon.kills, daemon.decision.reason) == (raised, kills, Reason.NOT_RESTORED)


def test_restore_leaves_alone_what_daemonfit_never_changed():
    by_hand = situation(
        TEMPLATE, template={"main": SMALL}, policy=None, directive=Directive(Pause(state=Control.RESTORING))
    )
    assert decide(by_hand).decision.reason == Reason.NO_POLICY


def test_a_wider_canary_only_adds_nodes():
    def sized(percentage):
        record, canary = watched(TEMPLATE, "9m", "90Mi"), policy(node_percentage=percentage)
        plans = {n: decide(situation(TEMPLATE, record, policy=canary, node=node(name=f"n{n}"))) for n in range(100)}
        assert all(p.birth == {} for p in plans.values() if p.decision.reason == Reason.NOT_SELECTED)
        return {n for n, plan in plans.items() if plan.decision.reason == Reason.SHRINK}

    assert set() < sized(10) < sized(50) < sized(100)


def test_the_fleets_shrink_stop_still_lets_pods_grow():
    stopped = policy(fleet=FleetStatus(shrink_stop=ShrinkStop(message="pods fail", stopped_at=NOW)))
    idle, busy = (decide(situation(TEMPLATE, watched(TEMPLATE, "9m", m), policy=stopped)) for m in ("90Mi", "500Mi"))
    assert (idle.decision.reason, idle.birth) == (Reason.SHRINKING_STOPPED, TEMPLATE.spec_sizes)
    assert busy.decision.sizes == {"main": size("100m", "550Mi/600Mi")}


def test_a_restart_after_a_shrink_undoes_it_on_that_node_for_the_revision():
    world, daemon = shrunk()
    daemon.record.shrink = replace(daemon.record.shrink, time=world.now)
    daemon.set_container("main", restart_count=1)
    daemon.uses["main"].cpu = 1
    world.run(72 * HOUR, every=1800)
    assert (daemon.main, daemon.decision.reason) == (TEMPLATE.spec_sizes["main"], Reason.SHRINKING_STOPPED)
    world.recreate(daemon)
    assert daemon.main == TEMPLATE.spec_sizes["main"]
    world.recreate(daemon, revision="2")
    world.run(3 * HOUR, every=600)
    assert daemon.main.requests[MEMORY] < 200 * MI


@pytest.mark.parametrize(("learned", "memory"), [(False, "500Mi/600Mi"), (True, "300Mi/600Mi")])
def test_the_sampled_pod_is_brought_to_the_reference(learned, memory):
    """Karpenter must not see 100Mi while new pods start at 500Mi."""
    fleet = replace(KARPENTER, reference={"main": amounts(memory="300Mi")})
    world, daemon = shrunk(policy=policy(fleet=fleet, learned_reference=learned))
    daemon.sampled = True
    world.run(10)
    assert (daemon.main, daemon.decision.reason) == (size("100m", memory), Reason.AUTOSCALER_SAMPLE)
    world.run(3 * HOUR, every=600)
    assert (daemon.main, daemon.plan.birth) == (size("100m", memory), {"main": SMALL})
    daemon.sampled = False
    world.run(10)
    assert daemon.main == SMALL


def test_the_sample_is_not_shrunk_into_the_range_where_it_was_killed():
    grown = pod(cpu="100m", memory="1100Mi/1600Mi")
    record = watched(grown, "90m", "1000Mi")
    record.containers["main"].record_kill("earlier", 900 * MI, NOW - 3 * HOUR)
    fields = {"template": TEMPLATE.spec_sizes, "policy": policy(fleet=KARPENTER), "sampled": True}
    assert decide(situation(grown, record, **fields)).decision.reason == Reason.AUTOSCALER_SAMPLE


def test_the_daemons_share_is_spent_by_priority():
    """3.6Gi is wanted on a 7Gi node, and the daemons may have 2100Mi."""
    world = World(node=node(memory="7000Mi"), max_share=0.3)
    low = world.add(pod(cpu="10m", memory="200Mi", name="low"), Use(9, 1636 * MI))
    world.run(60)
    assert low.main.requests[MEMORY] == 1800 * MI
    high = world.add(pod(cpu="10m", memory="200Mi", name="high", priority=10), Use(9, 1636 * MI))
    world.run(900)
    assert (high.main.requests[MEMORY], low.main.requests[MEMORY]) == (1800 * MI, 300 * MI)
    assert (low.decision.reason, len(low.acts)) == (Reason.DAEMON_SHARE, 2)
    assert "1800Mi" in low.decision.message


def test_restore_returns_a_request_that_the_template_sets_to_0():
    world = World(node=node())
    daemon = world.add(pod(cpu="0/20m", memory="55Mi"), Use(40))
    world.run(3 * HOUR, every=600)
    assert daemon.main.requests[CPU] > 20
    world.control = Control.RESTORING
    world.run(10)
    assert daemon.main == size("0/20m", "55Mi")


@pytest.mark.parametrize(
    ("age", "has_status", "autoscaler", "reason"),
    [
        (1, False, Autoscaler.NONE, Reason.WARMING_UP),
        (1, True, Autoscaler.KARPENTER, Reason.AUTOSCALER_SAMPLE),
        (1, True, Autoscaler.NONE, Reason.SHRINK),
        (60, False, Autoscaler.NONE, Reason.SHRINK),
    ],
)
def test_a_new_policy_gives_the_coordinator_time_to_name_the_sample(age, has_status, autoscaler, reason):
    subject = pod(cpu="500m", memory="500Mi")
    new = policy(created_at=NOW - age, has_status=has_status, fleet=FleetStatus(autoscaler=autoscaler))
    assert decide(situation(subject, watched(subject, "10m", "20Mi"), policy=new)).decision.reason == reason


def test_the_sample_is_never_held_below_its_need():
    """Consolidation would take the node for emptier than it is."""
    world = World(node=node())
    daemon = world.add(pod(cpu="100m", memory="500Mi"), Use(9, 700 * MI), policy(fleet=KARPENTER), sampled=True)
    world.run(2 * HOUR, every=600)
    assert (daemon.main, len(daemon.acts)) == (size("100m", "770Mi"), 1)
    daemon.uses["main"].memory = 100 * MI
    world.run(30 * HOUR, every=600)
    assert daemon.main == size("100m", "500Mi")


def test_a_rules_guess_does_not_lift_the_sample():
    subject = pod(cpu="100m", memory="500Mi")
    guessing = policy(fleet=replace(KARPENTER, rules={"main": {MEMORY: SizeRule(base=800 * MI)}}))
    young = situation(subject, watched(subject, "10m", "100Mi", seconds=60), policy=guessing)
    assert decide(young).decision.reason == Reason.GROW
    assert decide(replace(young, sampled=True)).decision.reason == Reason.AUTOSCALER_SAMPLE


def test_restore_reaches_a_pod_that_was_born_small_after_its_policy_had_gone():
    world, daemon = shrunk()
    world.fill(leaving={MEMORY: 0})
    daemon.policy = policy(mode=UpdateMode.OFF)
    world.run(60)
    world.recreate(daemon)
    world.run(60)
    assert daemon.pod.requests()[MEMORY] < TEMPLATE.requests()[MEMORY]
    world.control = Control.RESTORING
    world.run(60)
    assert daemon.decision.reason == Reason.NOT_RESTORED
    world.applications.clear()
    world.run(60)
    assert (daemon.pod.spec_sizes, daemon.decision.reason) == (TEMPLATE.spec_sizes, Reason.RESTORED)


def test_a_pod_that_lacks_a_little_of_its_template_is_not_called_restored():
    world, daemon = shrunk()
    world.fill(leaving={MEMORY: TEMPLATE.requests()[MEMORY] - daemon.pod.requests()[MEMORY] - 2 * MI})
    world.control = Control.RESTORING
    world.run(60)
    assert daemon.pod.requests()[MEMORY] == TEMPLATE.requests()[MEMORY] - 2 * MI
    assert daemon.decision.reason == Reason.NOT_RESTORED


def test_a_restore_raises_a_cpu_limit_while_its_container_is_down():
    cut = Size(TEMPLATE.spec_sizes["main"].requests, TEMPLATE.spec_sizes["main"].limits | {CPU: 600})
    down = pod(replace(TEMPLATE.containers[0], spec=cut, applied=cut, running=False), ready=False)
    down = replace(down, annotations={TEMPLATE_ANNOTATION: "{}"})
    template = {"main": cut.replacing(CPU, None, 900)}
    restoring = situation(down, template=template, directive=Directive(Pause(state=Control.RESTORING)))
    assert decide(restoring).decision.sizes == template
