"""What lies around a container's cgroup. The files stand in for kernels and runtimes that the test nodes lack."""

import time

import pytest

from agent.daemon.sampling.daemon import Daemon
from agent.daemon.sampling.roster import Sampler
from agent.host.cgroups import Cgroups
from agent.model.node import Host
from agent.model.quantity import MI
from agent.model.reason import Reason
from agent.model.settings import Settings
from agent.model.size import Size
from agent.sizing.decide.choice import decide
from tests.host.fake_trees import UID, Tree, write_files
from tests.sizing import builders as build

POD_CGROUP = f"kubepods/burstable/pod{UID}"
IDS = {"main": "a" * 64, "side": "b" * 64, "sandbox": "c" * 64, "pod": ""}


class Scene:
    """Amounts are in MiB."""

    def __init__(self, tree, clock):
        self.tree, self.clock = tree, clock

    def holds(self, name, anon=0, shmem=0, cache=0, kernel=0, limit=200, swapcached=0, **files):
        parts = {"anon": anon, "shmem": shmem, "inactive_file": cache, "kernel": kernel}
        stat = "".join(f"{key} {int(value * MI)}\n" for key, value in (parts | {"swapcached": swapcached}).items())
        files = {key.replace("_", "."): str(text) for key, text in files.items()}
        files |= {"memory.stat": f"{stat}slab_reclaimable 0\n", "memory.max": str(limit * MI)}
        files |= {"memory.current": str(int(sum(parts.values()) * MI))}
        self.tree.add(f"{POD_CGROUP}/{IDS[name]}")
        write_files(self.tree.root / POD_CGROUP / IDS[name], files)

    def run(self, *names, **fields):
        limits = {"main": 200, "side": 300}
        containers = (build.container(n, "100m", f"32Mi/{limits[n]}Mi", id=IDS[n]) for n in names)
        self.pod = build.pod(*containers, uid=UID, **fields)
        self.daemon = Daemon(self.pod.workload, build.watched(self.pod), self.pod, build.policy())
        self.sampler = Sampler(Cgroups(self.tree.root), Settings())
        self.sampler.attach(self.daemon, self.pod)

    def needs(self):
        self.clock[0] += 10
        self.sampler.attach(self.daemon, self.pod)
        self.sampler.sample(self.daemon, self.pod, Host(), 1, build.NOW + self.clock[0])
        return [round(history.need_bytes / MI) for history in self.daemon.record.containers.values()]

    def watch(self):
        self.clock[0] += 0.2
        return self.daemon.probes["main"].limit_needed(self.clock[0])

    def reason(self):
        return decide(build.situation(self.pod, self.daemon.record)).decision.reason


@pytest.fixture
def scene(tmp_path, monkeypatch):
    clock = [1.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    return Scene(Tree(tmp_path, "v2"), clock)


@pytest.mark.parametrize(
    ("pod", "need"),
    [
        ({"shmem": 155}, 175),
        ({"shmem": 5, "kernel": 64}, 89),
        ({"shmem": 5, "memory_swap_current": 30 * MI, "cache": 2}, 55),
        ({"shmem": 5, "cache": 150, "kernel": 2}, 25),
    ],
    ids=["a volume", "BPF maps", "a volume in swap", "cache and the sandbox"],
)
def test_what_outlives_a_container_counts_unless_it_can_be_reclaimed(scene, pod, need):
    scene.holds("main", anon=20, shmem=5)
    scene.holds("pod", anon=21, **pod)
    scene.run("main")
    assert scene.needs() == [need]


def test_a_pod_that_is_sized_as_a_whole_counts_it_once(scene):
    scene.holds("main", anon=20)
    scene.holds("pod", anon=20, shmem=150)
    scene.run("main", pod_level=Size({"memory": 32 * MI}))
    assert scene.needs() == [170]


def test_it_stays_with_the_container_that_wrote_it(scene):
    scene.holds("main", anon=10, shmem=150)
    scene.holds("side", anon=10, shmem=160)
    scene.holds("pod", anon=20, shmem=310)
    scene.run("main", "side")
    assert scene.needs() == [160, 170]
    scene.holds("main", anon=10)
    assert scene.needs() == scene.needs() == [160, 170]


def test_leftover_memory_is_no_climb_but_leaves_less_room_for_one(scene):
    scene.holds("main", anon=5)
    scene.holds("pod", anon=5, shmem=150)
    scene.run("main")
    assert not any(scene.watch() for _ in range(20))
    alarms = []
    for used in range(6, 25):
        scene.holds("main", anon=used)
        scene.holds("pod", anon=used, shmem=150)
        alarms.append(scene.watch())
    assert alarms[0] is None and alarms[-1] > 200 * MI


def test_swapped_memory_counts_once(scene):
    scene.holds("main", anon=20, swapcached=10, memory_swap_current=60 * MI)
    scene.run("main")
    assert scene.needs() == [70]


@pytest.mark.parametrize(("use", "peak"), [({"anon": 100}, 125), ({"anon": 20, "cache": 80}, 20)])
def test_a_container_that_is_held_at_memory_high_needs_more(scene, use, peak):
    for events in (1, 50):
        scene.holds("main", **use, memory_high=100 * MI, memory_events=f"high {events}\noom_kill 0\n")
        if events == 1:
            scene.run("main")
        scene.needs()
    assert scene.daemon.probes["main"].latest.throttled_at_bytes == 100 * MI
    history = scene.daemon.record.containers["main"]
    assert history.memory.estimate(build.NOW).peak == peak * MI
    # Being held there is no usual start, however far off the limit is.
    assert history.has_lived_with(use["anon"] * MI, 200 * MI, build.NOW) == ("cache" in use)


def test_memory_high_is_the_limit_for_a_rescue_and_drives_no_ratchet(scene):
    scene.holds("main", anon=95, memory_high=100 * MI)
    scene.run("main")
    needed = scene.watch()
    assert needed > 1.4 * 200 * MI
    scene.holds("main", anon=95, limit=needed // MI, memory_high=100 * MI)
    scene.sampler.kernel_limits(scene.daemon, scene.pod)
    assert scene.watch() == needed


@pytest.mark.parametrize(("own", "pods", "share"), [(0, 0, 0.6), (5, 0, 0.1), (1, 5, 0)])
def test_throttling_is_taken_out_of_waiting(scene, own, pods, share):
    for n in (1, 2):
        pressure = f"some a b c total={n * 9_000_000}\nfull a b c total={n * 6_000_000}\n"
        scene.holds("pod", cpu_stat=f"throttled_usec {n * pods * 10**6}")
        scene.holds("main", anon=1, cpu_pressure=pressure, cpu_stat=f"usage_usec 9\nthrottled_usec {n * own * 10**6}")
        if n == 1:
            scene.run("main")
        scene.needs()
    assert scene.daemon.probes["main"].latest.cpu_wait_share == pytest.approx(share)


@pytest.mark.parametrize("sandbox", [f"kata_{'c' * 64}", f"cri-containerd-{'c' * 64}.scope"])
def test_under_kata_a_container_has_no_cgroup(scene, sandbox):
    scene.holds("pod", anon=300)
    scene.tree.add(f"{POD_CGROUP}/{sandbox}")
    scene.run("main")
    scene.needs()
    assert scene.reason() != Reason.SANDBOXED
    scene.needs()
    assert scene.reason() == Reason.SANDBOXED

    scene.holds("main", anon=20)
    scene.daemon.pod_probe = None
    scene.needs()
    assert scene.needs() == [20] and scene.reason() != Reason.SANDBOXED


def test_a_cgroup_that_cannot_be_found_is_no_proof_of_a_sandbox(scene):
    scene.holds("pod")
    scene.run("main")
    assert scene.needs() == scene.needs() == scene.needs() == [0]
    assert scene.reason() == Reason.NO_DATA
