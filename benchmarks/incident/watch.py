"""Records the nodes while a script plays: their pods, their daemons' cgroups and what their clients saw.

It reads the kernel's files itself, so that daemonfit has no part in its own measurement.
"""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from math import inf

from kubernetes.utils import parse_quantity

from benchmarks.incident.count import AGENT, End, Life, Traffic
from benchmarks.incident.course import Reading
from benchmarks.incident.daemons import DAEMONS
from benchmarks.incident.script import KINDS, SIDES, WITH
from tests.cluster.kit import MI, is_ready, mebibytes, uid

NODES = {kind.node(side): kind for kind in KINDS for side in SIDES}
AGENTS_NODES = [kind.node(WITH) for kind in KINDS]
EXPECTED = {(node, daemon.name) for node in NODES for daemon in DAEMONS} | {(node, AGENT) for node in AGENTS_NODES}
AGENTS_ACCOUNT = "system:serviceaccount:daemonfit:daemonfit-agent"
LOOK_SECONDS = 1
READ_SECONDS = 0.5
SILENT_SECONDS = 60
NO_LIMIT = 2**60
"""Cgroup v1 shows no limit as a number above this."""


class Watch:
    def __init__(self, cluster, recording, folder):
        self.cluster, self.recording, self.folder = cluster, recording, folder
        self.pods = []
        """Those of the latest look, which are on the four nodes or wait for them."""
        self.down = set()
        """The nodes and daemons that had no Ready pod at that look."""
        self._watchers = []

    @contextmanager
    def running(self):
        done = threading.Event()

        def repeat(step, seconds):
            while not done.wait(seconds):
                step()

        self.look()
        # A slow API server must not delay the readings before a kill.
        with ThreadPoolExecutor() as pool:
            self._watchers = [
                pool.submit(repeat, self.look, LOOK_SECONDS),
                pool.submit(repeat, self.read, READ_SECONDS),
            ]
            try:
                yield
            finally:
                done.set()
        self.check()
        self.look()
        self._note_failed_probes()
        self._count_writes()

    def check(self):
        """Raises what stopped a watcher."""
        for watcher in self._watchers:
            if watcher.done():
                watcher.result()

    def look(self):
        pods = [pod for pod in self.cluster.api("GET", "/api/v1/pods")["items"] if workload(pod)]
        now, living = time.time(), set()
        for pod in pods:
            if "nodeName" in pod["spec"]:
                life = self.recording.lives.setdefault(uid(pod), _new_life(pod, now))
                if not is_ending(pod):
                    living.add(uid(pod))
                    life.ends |= _ends(pod)
        for key, life in self.recording.lives.items():
            if key not in living:
                life.gone = min(life.gone, now)
        down = EXPECTED - {(pod["spec"]["nodeName"], workload(pod)) for pod in pods if is_ready(pod)}
        for key in down - self.down:
            self.recording.outages.setdefault(key, []).append((now, inf))
        for key in self.down - down:
            since, _ = self.recording.outages[key].pop()
            self.recording.outages[key].append((since, now))
        self.pods, self.down = pods, down

    def read(self):
        for node in NODES:
            self._read_traffic(node)
            root = self.cluster.cgroup_root(node)
            memory, cpu = (root / "memory", root / "cpuacct") if (root / "memory").is_dir() else (root, root)
            all_held, _, capacity = _memory(memory / "kubepods")
            room = capacity - all_held
            for pod in self.pods:
                if pod["spec"].get("nodeName") == node and (node, name := workload(pod)) in EXPECTED:
                    tier = pod["status"]["qosClass"].lower().replace("guaranteed", "")
                    cgroup = f"kubepods/{tier}/pod{uid(pod)}"
                    # The cgroup of a pod that is starting or ending may not be there.
                    with suppress(OSError):
                        held, working_set, limit = _memory(memory / cgroup)
                        of_memory = held, working_set, request(pod), limit, room
                        of_cpu = _cpu_seconds(cpu / cgroup), _cpu_request(pod)
                        self.recording.readings.append(Reading(time.time(), node, name, *of_memory, *of_cpu))

    def _read_traffic(self, node):
        series, path = self.recording.traffic.setdefault(node, []), self.folder / f"{node}.json"
        if path.exists():
            series.append(Traffic(**json.loads(path.read_text())))
        if time.time() - (series[-1].time if series else self.recording.steps[-1][0]) > SILENT_SECONDS:
            raise RuntimeError(f"the load on {node} has stopped:\n{path.with_suffix('.log').read_text()}")

    def _note_failed_probes(self):
        for event in self.cluster.api("GET", "/api/v1/events?fieldSelector=reason=Killing")["items"]:
            life = self.recording.lives.get(event["involvedObject"].get("uid"))
            if life and "probe" in event["message"]:
                life.failed_probes.append((_time(event["firstTimestamp"]), _time(event["lastTimestamp"])))

    def _count_writes(self):
        lives = {life.name: life for life in self.recording.lives.values()}
        for event in self.cluster.audit_events():
            if event["user"]["username"] != AGENTS_ACCOUNT or event["verb"] in ("get", "list", "watch"):
                continue
            [node], target = event["user"]["extra"]["authentication.kubernetes.io/node-name"], event["objectRef"]
            resource = "/".join(target[part] for part in ("resource", "subresource") if part in target)
            self.recording.writes[node, resource] += 1
            is_done = event["responseStatus"]["code"] == 200 and "dryRun" not in event["requestURI"]
            if resource == "pods/resize" and is_done:
                self.recording.resizes[node, lives[target["name"]].workload] += 1


def workload(pod):
    """The name of its daemon or application. The coordinator has none."""
    labels = pod["metadata"].get("labels", {})
    return AGENT if labels.get("app.kubernetes.io/component") == AGENT else labels.get("app")


def request(pod):
    """The memory request that the kubelet has granted, in MiB."""
    return sum(map(mebibytes, _granted(pod)))


def _cpu_request(pod):
    return sum(1000 * float(parse_quantity(each.get("cpu", 0))) for each in _granted(pod))


def _granted(pod):
    granted = [status["allocatedResources"] for status in _statuses(pod) if "allocatedResources" in status]
    return granted or [each["resources"].get("requests", {}) for each in pod["spec"]["containers"]]


def is_ending(pod):
    conditions = pod["status"].get("conditions", ())
    is_disrupted = any((each["type"], each["status"]) == ("DisruptionTarget", "True") for each in conditions)
    return is_disrupted or "deletionTimestamp" in pod["metadata"] or pod["status"]["phase"] in ("Failed", "Succeeded")


def _statuses(pod):
    """The agent's init container is left out: it has ended, and holds nothing."""
    return pod["status"].get("containerStatuses", ())


def _new_life(pod, now):
    node, name = pod["spec"]["nodeName"], workload(pod)
    return Life(pod["metadata"]["name"], node, name, (node, name) not in EXPECTED, request(pod), now)


def _ends(pod):
    ends = (status.get(key, {}).get("terminated") for status in _statuses(pod) for key in ("state", "lastState"))
    return {
        end["containerID"]: End(_time(end["finishedAt"]), end["exitCode"])
        for end in ends
        if end and end.get("containerID")
    }


def _time(text):
    return datetime.fromisoformat(text).timestamp()


def _cpu_seconds(cgroup):
    if (cgroup / "cpuacct.usage").exists():
        return int((cgroup / "cpuacct.usage").read_text()) / 1e9
    return int(dict(map(str.split, (cgroup / "cpu.stat").read_text().splitlines()))["usage_usec"]) / 1e6


def _memory(cgroup):
    """What the cgroup holds beyond reclaim, its working set and its limit, in MiB."""

    def number(name):
        text = (cgroup / name).read_text()
        return inf if text.startswith("max") or int(text) > NO_LIMIT else int(text) / MI

    stat = {key: int(value) / MI for key, value in map(str.split, (cgroup / "memory.stat").read_text().splitlines())}
    if "total_cache" in stat:
        used, limit = number("memory.usage_in_bytes"), number("memory.limit_in_bytes")
        cache, inactive = stat["total_cache"] - stat["total_shmem"], stat["total_inactive_file"]
    else:
        used, limit = number("memory.current"), number("memory.max")
        cache, inactive = stat["file"] - stat["shmem"], stat["inactive_file"]
    return used - cache, used - inactive, limit
