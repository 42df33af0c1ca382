"""What goes wrong in the field, over virtual time and with default settings."""

import pytest
from msgspec.structs import replace

from agent.kube.errors import ApiError, Cause
from agent.model.decision import Evict
from agent.model.node import Host
from agent.model.pod import OomKill
from agent.model.policy import UpdateMode
from agent.model.quantity import CPU, DAY, GI, HOUR, MEMORY, MI, RESOURCES
from agent.model.reason import Reason
from agent.model.sample import Memory
from agent.sizing.intake import killed_at_bytes
from tests.sizing import promises
from tests.sizing.builders import CRITICAL, amounts, container, node, pod, policy
from tests.sizing.model_node import Use
from tests.sizing.world import World

BELOW = policy(allow_limits_below_template=True)


def running(subject, use, policy=BELOW, on=None, **fields):
    world = World(node=on or node(), check=promises.check, **fields)
    return world, world.add(subject, use, policy)


def request(daemon):
    return daemon.main.requests[MEMORY] / MI


def limit(daemon):
    return daemon.main.limits[MEMORY] / MI


def evictions(daemon):
    return sum(isinstance(decision, Evict) for _, decision in daemon.acts)


def test_no_eviction_without_the_webhook_even_a_day_and_a_restart_later():
    subject, larger = pod(cpu="100m/100m", memory="128Mi/128Mi"), policy(min_allowed={"cpu": "300m"})
    world, daemon = running(subject, Use(), larger, static=(CPU,), coordinator_up=False)
    world.run(2 * HOUR, every=600)
    report = daemon.decision
    world.restart_agent()
    world.run(DAY + HOUR, every=600)
    assert (daemon.decision, report.reason) == (report, Reason.COORDINATOR_UNAVAILABLE)
    assert (len(daemon.acts), daemon.pod.uid, daemon.pod.spec_sizes) == (2, subject.uid, subject.spec_sizes)


@pytest.mark.parametrize("refusal", [None, "Infeasible", "403"])
def test_more_than_the_node_holds_gets_what_fits(refusal):
    world, daemon = running(pod(cpu="10m", memory="100Mi"), Use(), policy(min_allowed={"memory": "8Gi"}))
    if refusal == "403":
        world.api_error = ApiError(403, "node didn't have enough allocatable resources", (Cause("NodeCapacity"),))
    if refusal:
        # The node has shrunk, and the agent hears of it only after its patch.
        world.stuck = True
        world.run(10)
        assert daemon.decision.reason == (Reason.NODE_CAPACITY if refusal == "403" else Reason.RESIZING)
        daemon.set_container("main", allocated=daemon.template.requests())
    world.node, world.api_error, world.stuck = node(memory="4Gi"), None, False
    world.run(HOUR, every=60)
    assert (request(daemon), evictions(daemon), daemon.decision.reason) == (4096, 0, Reason.NODE_CAPACITY)
    assert "8Gi" in daemon.decision.message
    assert any(made.takes_back for _, made in daemon.acts) == (refusal == "Infeasible")


def test_free_room_is_spent_once_and_no_neighbour_dies():
    world, cni = running(pod(cpu="10m", memory="300Mi", priority=CRITICAL), Use(9, 730 * MI), on=node(memory="2Gi"))
    other = world.add(pod(cpu="10m", memory="300Mi", name="other"), Use(9, 730 * MI))
    world.fill(amounts(memory="100Mi"))
    world.run(600)
    assert (request(cni), request(other), world.neighbours_killed) == (359, 341, 0)


def test_a_tiny_daemon_is_not_restarted_or_fussed_over():
    world, daemon = running(pod(cpu="10m/10m", memory="24Mi/24Mi"), Use(8, 21 * MI), policy(), static=RESOURCES)
    world.run(DAY, every=900)
    assert daemon.acts == []
    daemon.uses["main"].memory = 22 * MI
    world.run(DAY, every=900)
    assert (len(daemon.acts), evictions(daemon), daemon.decision.reason) == (2, 0, Reason.GAIN_TOO_SMALL)


@pytest.mark.parametrize("version", [(1, 33), (1, 34)])
def test_a_container_that_dies_at_start_is_raised_until_it_runs(version):
    # With a container that has no limit, the pod's own cgroup has none to go stale.
    subject = pod(container(cpu="10m", memory="50Mi/100Mi"), container("helper", "1m", "8Mi"))
    world, daemon = running(subject, Use(9, 250 * MI), on=node(kubelet_version=version))
    daemon.uses["helper"] = Use(1, MI)
    world.run(120)
    raises = [made.sizes["main"].limits[MEMORY] / MI for _, made in daemon.acts if made.reason == Reason.OOM_KILLED]
    assert (raises, daemon.pod.ready) == ([200, 300], True)
    daemon.uses["main"].memory = 40 * MI
    world.run(20 * DAY, every=2 * HOUR)
    assert limit(daemon) >= 300
    assert (daemon.kills, daemon.record.containers["main"].kill_count) == (2, 2)


def test_a_stale_pod_cgroup_is_recreated_if_the_container_never_runs():
    world, daemon = running(pod(cpu="10m", memory="50Mi/100Mi"), Use(9, 150 * MI))
    world.run(40)
    assert (daemon.decision.reason, evictions(daemon)) == (Reason.POD_CGROUP_STALE, 0)
    world.run(600)
    assert (evictions(daemon), daemon.pod.ready, daemon.pod_cgroup[MEMORY]) == (1, True, 200 * MI)


@pytest.mark.parametrize("down_for", [10, 600])
def test_a_stale_pod_cgroup_is_repaired_in_place_once_the_container_runs(down_for):
    world, daemon = running(pod(cpu="10m", memory="50Mi/100Mi"), Use(9, 150 * MI), policy(mode=UpdateMode.IN_PLACE))
    world.run(down_for)
    daemon.uses["main"].memory = 60 * MI
    world.run(60)
    assert (daemon.pod_cgroup[MEMORY], limit(daemon), evictions(daemon)) == (201 * MI, 201, 0)


def test_an_unready_pod_grows_and_does_not_shrink():
    world, daemon = running(pod(cpu="500m", memory="100Mi/200Mi"), Use(9, 90 * MI), None)
    world.run(2 * HOUR, every=600)
    daemon.policy, daemon.uses["main"].memory = BELOW, 250 * MI
    world.run(1800)
    assert (daemon.main.requests[CPU], daemon.pod.ready) == (500, True)
    assert limit(daemon) > 250


SLAB = Memory(usage=1920 * MI, anonymous=120 * MI, kernel=1800 * MI, reclaimable_slab=1800 * MI)
CACHE = Memory(usage=980 * MI, anonymous=80 * MI, active_file=900 * MI)


@pytest.mark.parametrize("reading", [SLAB, replace(SLAB, reclaimable_slab=None)], ids=["v2", "v1"])
def test_reclaimable_slab_is_not_need(reading):
    host = Host(unreclaimable_kernel_bytes=20 * MI)
    world, daemon = running(pod(cpu="10m", memory="1Gi/1930Mi"), Use(9, reading), policy(), host=host)
    world.run(3 * HOUR, every=300)
    assert 120 < request(daemon) < 160
    assert limit(daemon) == 1930
    assert "ranks early" in daemon.notes[0]


CACHES = {
    "idle": (Use(9, CACHE), 80, 100),
    "refaulting without a stall": (Use(9, CACHE, refaults_per_second=5 * MI, stall_share=0.0), 80, 100),
    "thrashing": (Use(9, CACHE, refaults_per_second=5 * MI, stall_share=0.2), 1001, 1500),
    "shared": (Use(9, Memory(usage=980 * MI, anonymous=80 * MI, shared=900 * MI)), 980, 1100),
}


@pytest.mark.parametrize(("use", "least", "most"), CACHES.values(), ids=CACHES)
def test_cache_counts_only_when_it_is_needed(use, least, most):
    world, daemon = running(pod(cpu="10m", memory="90Mi/1000Mi"), use, policy())
    world.run(600)
    assert least <= request(daemon) <= most
    assert (limit(daemon) > 1000) == (least > 100)


def test_bpf_maps_count_for_the_pod_that_inherits_them():
    first = Memory(usage=2700 * MI, anonymous=300 * MI, kernel=2400 * MI, reclaimable_slab=0)
    world, daemon = running(pod(cpu="10m", memory="300Mi"), Use(9, first), host=Host(unreclaimable_kernel_bytes=3 * GI))
    world.run(2 * HOUR, every=600)
    world.recreate(daemon, revision="2")
    daemon.uses["main"].memory = 300 * MI
    world.run(10 * DAY, every=2 * HOUR)
    assert request(daemon) > 2700
    assert daemon.record.containers["main"].memory.estimate(world.now).target > 2700 * MI, "what the fleet learns from"


def test_a_short_cpu_burst_moves_nothing():
    world, daemon = running(pod(cpu="33m", memory="55Mi"), Use(30))
    world.run(3 * HOUR, every=300)
    for cpu, seconds in ((1500, 180), (30, HOUR)):
        daemon.uses["main"].cpu = cpu
        world.run(seconds, every=20)
    assert daemon.acts == []


@pytest.mark.parametrize("controls_limits", [True, False])
def test_a_throttled_limit_is_raised_or_reported(controls_limits):
    allowed = policy(allow_limits_below_template=True, controls_limits=controls_limits)
    world, daemon = running(pod(cpu="9m/15m", memory="55Mi"), Use(8, throttled_share=0.7), allowed)
    world.run(3 * HOUR, every=60)
    assert daemon.main.limits[CPU] == (60 if controls_limits else 15)
    assert daemon.decision.reason == (Reason.MAX_LIMIT if controls_limits else Reason.REQUESTS_ONLY)


@pytest.mark.parametrize(("runtime", "floor"), [({"reads_memory_limit": True}, 1000), ({"heap_bytes": 600 * MI}, 750)])
def test_a_runtimes_own_limit_is_respected(runtime, floor):
    world, daemon = running(pod(container(cpu="10m", memory="100Mi/1000Mi", **runtime)), Use(9, 90 * MI))
    world.run(3 * HOUR, every=600)
    assert (limit(daemon), daemon.decision.reason) == (floor, Reason.RUNTIME_LIMIT)
    daemon.uses["main"].memory = (floor - 10) * MI
    world.run(60)
    assert limit(daemon) > 1000
    assert "restart" in daemon.notes[0]


def test_the_request_follows_promptly_and_starvation_is_not_low_need():
    short = Host(cpu_busy_share=1.0, memory_available_bytes=100 * MI)
    world, daemon = running(pod(cpu="50m", memory="100Mi"), Use(50, 400 * MI), host=short)
    world.run(10)
    assert request(daemon) >= 400
    world.run(600)
    assert daemon.main.requests[CPU] > 60


def test_a_node_pressure_eviction_counts_as_a_kill():
    world, daemon = running(pod(cpu="10m", memory="100Mi"), Use(9, 400 * MI))
    world.run(10)
    evicted, kill = replace(daemon.pod, evicted_for_memory=True), OomKill(daemon.pod.uid, world.now)
    amount = killed_at_bytes(evicted, evicted.containers[0], kill, daemon.record, None)
    daemon.record.containers["main"].record_kill(kill.container_id, amount, kill.time)
    world.recreate(daemon)
    daemon.uses["main"].memory = 50 * MI
    world.run(3 * DAY, every=HOUR)
    assert request(daemon) == 500


def test_a_node_at_the_edge_of_memory_pressure_does_not_make_a_request_flap():
    world, daemon = running(pod(cpu="10m", memory="88Mi"), Use(9, CACHE))
    world.run(2 * HOUR, every=600)
    for available in [100 * MI, 2 * GI] * 4:
        world.host = Host(memory_available_bytes=available)
        world.run(360, every=60)
    assert (len(daemon.acts), request(daemon)) == (1, 980)


def test_a_leak_stops_at_the_ceiling_and_is_named():
    world, daemon = running(pod(cpu="10m", memory="100Mi/200Mi"), Use(9, 90 * MI))
    while not daemon.kills:
        daemon.uses["main"].memory += 5 * MI
        world.run(600, every=600)
    assert (limit(daemon), daemon.decision.reason) == (800, Reason.SUSPECTED_LEAK)
    assert (daemon.uses["main"].memory, evictions(daemon)) == (805 * MI, 0)


def test_a_shrink_that_ends_above_what_the_node_now_has_is_refused_by_name_and_seldom_tried():
    world = World(node=node(kubelet_version=(1, 36)))
    daemon = world.add(pod(cpu="10m", memory="4Gi"), Use(9, 2048 * MI))
    world.node = node(memory="2Gi", kubelet_version=(1, 36))
    world.run(3 * HOUR, every=60)
    assert daemon.decision.reason == Reason.NODE_CAPACITY
    assert 0 < len(daemon.acts) < 15
