import gc
import json
import mmap
import shutil
from pathlib import Path

import psutil
import pytest

from agent.host.cgroup_files import Cgroup
from agent.host.cgroups import Cgroups
from agent.kube.decoders.pods import parse_pod
from agent.model.errors import UserError
from agent.model.quantity import CPU, MEMORY, MI
from agent.model.sample import Memory, PodReading, Reading
from tests.host.fake_trees import ID, MOUNTS, POD, UID, V1_CPU, Tree, write_files

LIMITS = {CPU: 250, MEMORY: 4096}
SLICE = f"pod{UID.replace('-', '_')}.slice"
CGROUPFS = f"kubepods/burstable/pod{UID}"
SYSTEMD = f"kubepods.slice/kubepods-burstable.slice/kubepods-burstable-{SLICE}"
KIND = f"kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-besteffort.slice/kubelet-kubepods-besteffort-{SLICE}"
STRAY = f"kubepods-burstable-{SLICE}:cri-containerd:{ID}"
CONTAINER = f"{CGROUPFS}/{ID}"
LAYOUTS = {
    "containerd cgroupfs": (CGROUPFS, f"{{pod}}/{ID}"),
    "guaranteed cgroupfs": (f"kubepods/pod{UID}", f"{{pod}}/{ID}"),
    "best-effort cgroupfs": (f"kubepods/besteffort/pod{UID}", f"{{pod}}/{ID}"),
    "containerd systemd": (SYSTEMD, f"{{pod}}/cri-containerd-{ID}.scope"),
    "guaranteed systemd": (f"kubepods.slice/kubepods-{SLICE}", f"{{pod}}/cri-containerd-{ID}.scope"),
    "containerd with the other driver": (SYSTEMD, f"system.slice/containerd.service/{STRAY}"),
    "k3s with the other driver": (SYSTEMD, f"system.slice/k3s.service/{STRAY}"),
    "CRI-O cgroupfs": (CGROUPFS, f"{{pod}}/crio-{ID}"),
    "CRI-O systemd": (SYSTEMD, f"{{pod}}/crio-{ID}.scope"),
    "cri-dockerd systemd": (SYSTEMD, f"{{pod}}/docker-{ID}.scope"),
    "kind": (KIND, f"{{pod}}/cri-containerd-{ID}.scope"),
    "kind from its host": (f"system.slice/docker-abc.scope/{KIND}", f"{{pod}}/cri-containerd-{ID}.scope"),
    "k3d": (f"docker/abc/{CGROUPFS}", f"{{pod}}/{ID}"),
    "a node inside a pod": (f"kubepods/burstable/podouter/abc/{CGROUPFS}", f"{{pod}}/{ID}"),
}


@pytest.fixture(params=MOUNTS)
def tree(request, tmp_path):
    return Tree(tmp_path, request.param)


@pytest.fixture
def v2(tmp_path):
    return Tree(tmp_path, "v2")


def container_with(tree, changes=None):
    tree.add(CONTAINER, changes)
    return Cgroups(tree.root).container(POD, ID)


@pytest.mark.parametrize(("pod", "container"), LAYOUTS.values(), ids=LAYOUTS)
def test_each_layout(tree, pod, container):
    unlimited = {"cpu.max": "max 100000\n", "cpu.cfs_quota_us": "-1\n"}
    tree.add(pod, unlimited)
    for decoy in ("0" * 64, f"crio-conmon-{ID}.scope", f"crio-conmon-{ID}"):
        tree.add(f"{pod}/{decoy}", unlimited)
    cgroups = Cgroups(tree.root)
    tree.add(container.format(pod=pod))
    reading = cgroups.container(POD, ID).read()
    assert (reading.limits, reading.cpu_seconds) == (LIMITS, 1.5)
    assert cgroups.pod(POD) == PodReading({MEMORY: 4096}, 2000)
    assert cgroups.pod_oom_kills(POD) == (2 if tree.kind == "v2" else 0)
    assert cgroups.container(POD, "e" * 64) is cgroups.container(POD, "") is None


def test_a_reading(tree):
    on_v2 = tree.kind == "v2"
    memory = Memory(
        usage=1000,
        anonymous=500,
        shared=30,
        active_file=100,
        inactive_file=300,
        mapped_file=50,
        kernel=70,
        reclaimable_slab=20 if on_v2 else None,
    )
    container = container_with(tree)
    assert Cgroups(tree.root).version == (2 if on_v2 else 1)
    assert (container.memory(), container.usage_bytes()) == (memory, 1000)
    assert container.read() == Reading(
        memory=memory,
        limits=LIMITS,
        cpu_seconds=1.5,
        periods=40,
        throttled_periods=4,
        refaulted_bytes=3 * mmap.PAGESIZE,
        memory_stall_seconds=0.25 if on_v2 else None,
        oom_kills=2,
    )


@pytest.mark.parametrize(("before", "after"), [(1000, 3000), (3000, 1000)], ids=["written", "dropped"])
def test_cache_that_changes_during_a_reading_is_not_in_its_total(tree, monkeypatch, before, after):
    def total(amount):
        return dict.fromkeys(["memory.current", "memory.usage_in_bytes"], f"{amount}\n")

    def stat_and_then_a_change(cgroup, read=Cgroup.memory_stat):
        stat = read(cgroup)
        tree.add(CONTAINER, total(after))
        return stat

    container = container_with(tree, total(before))
    monkeypatch.setattr(Cgroup, "memory_stat", stat_and_then_a_change)
    assert container.memory().usage == 1000


def test_no_memory_limit(tree):
    changes = {"memory.max": "max\n", "memory.limit_in_bytes": "9223372036854771712\n"}
    assert container_with(tree, changes).limits() == {CPU: 250}


def test_an_older_kernel(v2):
    stat = "inactive_file 0\nkernel_stack 1\nslab 6\nslab_reclaimable 2\nslab_unreclaimable 4\nworkingset_refault 5\n"
    reading = container_with(v2, {"memory.stat": stat, "memory.pressure": None}).read()
    assert (reading.memory.kernel, reading.refaulted_bytes, reading.memory_stall_seconds) == (
        7,
        5 * mmap.PAGESIZE,
        None,
    )


@pytest.mark.parametrize("text", [None, "", "what is this\n"])
@pytest.mark.parametrize(
    ("files", "absent"),
    [
        (["memory.stat"], "memory"),
        (["memory.current", "memory.usage_in_bytes"], "memory"),
        (["cpu.max", "cpu.cfs_period_us"], "limits"),
        (["memory.max", "memory.limit_in_bytes"], "limits"),
        (["cpu.stat"], "periods"),
    ],
)
def test_an_unusable_file_is_absent_and_not_zero(tree, files, absent, text):
    reading = container_with(tree, dict.fromkeys(files, text)).read()
    assert (getattr(reading, absent), reading.oom_kills) == (None, 2)


def test_cruns_child_has_the_limits_and_the_scope_the_usage(tree):
    child = {"memory.current": "1\n", "memory.usage_in_bytes": "1\n", "cpu.stat": "nr_periods 9\nnr_throttled 8\n"}
    tree.add(f"{CONTAINER}/container", child)
    reading = container_with(tree, {"cpu.max": "max 100000\n", "cpu.cfs_quota_us": "-1\n", "memory.max": "max"}).read()
    assert (reading.memory.usage, reading.cpu_seconds) == (1000, 1.5)
    assert (reading.limits, reading.throttled_periods, reading.oom_kills) == (LIMITS, 8, 2)


def test_a_stray_cgroup_can_lie_elsewhere_for_each_controller(tmp_path):
    tree = Tree(tmp_path, "v1")
    tree.add(SYSTEMD)
    tree.add(f"system.slice/containerd.service/{STRAY}")
    shutil.rmtree(tmp_path / "cpu/system.slice")
    write_files(tmp_path / "cpu" / STRAY, V1_CPU)
    assert Cgroups(tmp_path).container(POD, ID).limits() == LIMITS


def test_usage_follows_the_file_and_leaks_no_descriptor(v2):
    gc.collect()
    before = psutil.Process().num_fds()
    vanishing, forgotten = container_with(v2), container_with(v2)
    assert vanishing.usage_bytes() == forgotten.usage_bytes() == 1000
    v2.add(CONTAINER, {"memory.current": "7\n"})
    assert vanishing.usage_bytes() == 7
    shutil.rmtree(v2.root / CGROUPFS)
    assert vanishing.read() is vanishing.memory() is vanishing.limits() is vanishing.usage_bytes() is None
    del forgotten
    assert psutil.Process().num_fds() == before


def test_among_several_nodes_ours_is_the_one_with_our_pods(v2):
    for node, usage in (("a", "1300"), ("b", "2300"), ("c", "3300")):
        v2.add(f"{node}/kubepods", {"memory.current": usage})
    v2.add(f"b/{CONTAINER}")
    cgroups = Cgroups(v2.root)
    assert cgroups.pods_memory() is None
    assert cgroups.container(POD, ID)
    assert cgroups.pods_memory() == (2000, 4096)


def test_misses_do_not_repeat_the_search_until_it_is_due(v2, monkeypatch, caplog):
    cgroups = Cgroups(v2.root)
    assert cgroups.container(POD, ID) is None
    v2.add(f"late/{CONTAINER}")
    assert cgroups.container(POD, ID) is cgroups.pod(POD) is None
    assert caplog.text.count("no kubepods cgroup") == 1
    monkeypatch.setattr("agent.host.cgroups.SEARCH_INTERVAL", 0)
    assert cgroups.container(POD, ID)


def test_a_tree_that_moves_is_found_again(v2):
    v2.add(CONTAINER)
    cgroups = Cgroups(v2.root)
    assert cgroups.container(POD, ID)
    shutil.rmtree(v2.root / "kubepods")
    v2.add(f"{SYSTEMD}/docker-{ID}.scope")
    assert cgroups.container(POD, ID)


@pytest.mark.parametrize("bound", ["SEARCH_DEPTH", "SEARCH_DIRECTORIES"])
def test_the_search_is_bounded(v2, monkeypatch, bound):
    monkeypatch.setattr(f"agent.host.cgroups.{bound}", 2)
    v2.add(f"a/b/{CONTAINER}")
    assert Cgroups(v2.root).container(POD, ID) is None


def test_a_root_that_is_no_cgroup_mount(tmp_path):
    with pytest.raises(UserError, match="--cgroup-root"):
        Cgroups(tmp_path)


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("trees").glob("*.json")), ids=lambda path: path.stem)
def test_a_tree_captured_from_a_real_node(tmp_path, path):
    """Each of its containers holds 40 MiB and spins against its CPU limit."""
    captured = json.loads(path.read_text())
    write_files(tmp_path, captured["files"])
    cgroups = Cgroups(tmp_path)
    assert path.stem.startswith(f"v{cgroups.version}")
    for pod in (parse_pod(json.dumps(pod).encode()) for pod in captured["pods"]):
        (container,) = pod.containers
        reading, whole = cgroups.container(pod, container.id).read(), cgroups.pod(pod)
        assert reading.limits == whole.limits == container.spec.limits
        assert 40 * MI <= reading.memory.anonymous <= reading.memory.working_set <= 50 * MI
        assert whole.peak_bytes >= 40 * MI
        assert reading.cpu_seconds > 0 < reading.throttled_periods <= reading.periods
        assert (reading.oom_kills, reading.refaulted_bytes is not None) == (0, True)


def test_v1_gives_waiting_with_scheduler_statistics_and_else_each_cores_use(tmp_path):
    container = container_with(Tree(tmp_path, "v1"))
    write_files(tmp_path / "cpuacct" / CONTAINER, {"cpuacct.usage_percpu": "0 1500000000 \n"})
    assert (container.read().cpu_wait_seconds, container.read().core_nanoseconds) == (None, (0, 1500000000))
    write_files(tmp_path / "cpu" / CONTAINER, {"cpu.stat": "nr_periods 0\nwait_sum 2500000000\n"})
    assert (container.read().cpu_wait_seconds, container.read().core_nanoseconds) == (2.5, ())
