"""Races between the kernel and a pod's status. No node loses them on cue, so the cgroups are plain files."""

import hashlib
import time

import pytest
from msgspec.structs import replace

from agent.daemon.sampling.daemon import Daemon
from agent.daemon.sampling.roster import Sampler
from agent.host.cgroups import Cgroups
from agent.kube.decoders.pods import parse_pod
from agent.model.node import Host
from agent.model.pod import OomKill
from agent.model.quantity import MI
from agent.model.settings import Settings
from tests.host.fake_trees import ID, UID, Tree
from tests.kube import objects
from tests.sizing import builders as build

POD_CGROUP = f"kubepods/burstable/pod{UID}"


@pytest.mark.parametrize(("named", "alarmed"), [(ID, False), ("e" * 64, True)], ids=["the same", "another"])
def test_readings_from_before_the_status_count_for_the_same_container(tmp_path, monkeypatch, named, alarmed):
    tree, clock = Tree(tmp_path, "v2"), [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    def holding(container_id, used):
        stat = f"anon {used}\ninactive_file 0\n"
        tree.add(
            f"{POD_CGROUP}/{container_id}",
            {"memory.max": str(400 * MI), "memory.current": str(used), "memory.stat": stat},
        )

    def pod_with(**status):
        return build.pod(replace(build.container(memory="32Mi/400Mi"), **status), uid=UID)

    def watch():
        clock[0] += 0.2
        return daemon.probes["main"].limit_needed(clock[0])

    holding(ID, MI)
    sampler, starting = Sampler(Cgroups(tree.root), Settings()), pod_with(id="", running=False)
    daemon = Daemon(starting.workload, build.watched(starting), starting, build.policy())
    sampler.attach(daemon, starting)
    sampler.find_unreported(daemon)
    assert not any(watch() for _ in range(10))

    holding(named, MI)
    sampler.attach(daemon, pod_with(id=named))
    holding(named, 50 * MI)
    assert bool(watch()) == alarmed


class Deaths:
    """A pod of two containers, as the agent follows it. Each is known by its name and the number of its run."""

    def __init__(self, root, kills=0):
        self.tree, self.runs = Tree(root, "v2"), {"main": 0, "side": 0}
        self.containers = {name: build.container(name=name, memory="32Mi") for name in self.runs}
        pod = build.pod(*self.containers.values(), uid=UID)
        self.daemon = Daemon(pod.workload, build.watched(pod), pod)
        self.kernel_counts(kills)
        for name in self.runs:
            self._start(name)
        self.sampler = Sampler(Cgroups(root), Settings())

    def kernel_counts(self, kills):
        self.tree.add(POD_CGROUP, {"memory.events": f"oom_kill {kills}\n"})

    def ends(self, name, reason="Error", at=build.NOW):
        """With exit code 137. The status shows that together with the next run."""
        end = OomKill(self.containers[name].id, at)
        self.containers[name] = replace(self.containers[name], sigkill=end, oom_kill=end if reason != "Error" else None)
        self._start(name)

    def counted(self, sample=True):
        pod = replace(self.daemon.pod, containers=tuple(self.containers.values()))
        self.sampler.attach(self.daemon, pod)
        if sample:
            self.sampler.sample(self.daemon, pod, Host(), 1, build.NOW)
        return [name for name, _ in self.sampler.new_kills(self.daemon, pod, build.NOW)]

    def _start(self, name):
        self.runs[name] += 1
        container_id = hashlib.sha256(f"{name} {self.runs[name]}".encode()).hexdigest()
        self.containers[name] = replace(self.containers[name], id=container_id)
        self.tree.add(f"{POD_CGROUP}/{container_id}", {"memory.events": "oom_kill 0\n"})


@pytest.fixture
def deaths(tmp_path):
    """Its cgroup holds old kills, such as an init container's."""
    deaths = Deaths(tmp_path, kills=2)
    assert deaths.counted() == []
    return deaths


@pytest.mark.parametrize("sample", [True, False], ids=["sampled", "too brief for a sample"])
@pytest.mark.parametrize("reason", ["Error", "OOMKilled"])
def test_each_kill_that_the_pods_cgroup_shows_counts_once(deaths, reason, sample):
    for kills in (5, 8):
        deaths.kernel_counts(kills)
        deaths.ends("main", reason)
        assert (deaths.counted(sample), deaths.counted(sample)) == (["main"], [])


def test_a_kill_by_a_liveness_probe_is_blamed_for_no_kill_before_or_after_it(deaths):
    deaths.ends("main")
    assert deaths.counted() == []
    deaths.kernel_counts(5)
    assert deaths.counted(sample=False) == []


def test_a_container_that_outlived_a_kill_is_not_blamed_for_it(deaths):
    deaths.kernel_counts(5)
    deaths.ends("main")
    assert deaths.counted() == ["main"]
    deaths.ends("side")
    assert deaths.counted() == []


def test_two_kills_count_although_the_status_shows_them_in_turn(deaths):
    deaths.kernel_counts(8)
    for name in ("main", "side"):
        deaths.ends(name)
        assert deaths.counted(sample=False) == [name]


def test_a_sigkill_from_before_the_agent_started_does_not_count(tmp_path):
    deaths = Deaths(tmp_path, kills=2)
    deaths.ends("main")
    assert deaths.counted() == []


@pytest.mark.parametrize("together", [True, False], ids=["in one status", "in turn"])
@pytest.mark.parametrize(("reason", "restarting_all"), [("OOMKilled", True), ("Error", True), ("OOMKilled", False)])
def test_only_the_victim_is_blamed_when_its_end_kills_the_others(deaths, reason, restarting_all, together):
    deaths.daemon.pod = replace(deaths.daemon.pod, restarting_all=restarting_all)
    deaths.kernel_counts(5)
    deaths.ends("side", reason)
    blamed = [] if together else deaths.counted(sample=False)
    deaths.ends("main", at=build.NOW + 1)
    assert blamed + deaths.counted(sample=False) == ["side"]


@pytest.mark.parametrize("state", [{"waiting": {"reason": "RestartingAllContainers"}}, {"running": {}}])
def test_the_exit_code_that_the_kubelet_makes_up_for_a_restart_of_all_is_no_sigkill(state):
    def parsed(reason):
        raw = objects.pod()
        raw["status"]["conditions"].append({"type": "AllContainersRestarting", "status": "True"})
        last = {"terminated": {"reason": reason, "exitCode": 137}}
        raw["status"]["containerStatuses"][0] |= {"state": state, "lastState": last}
        return parse_pod(objects.encoded(raw))

    assert parsed("Error").containers[-1].sigkill and parsed("Error").restarting_all
    assert parsed("RestartingAllContainers").containers[-1].sigkill is None
