"""Plays a script on four nodes at once: a small and a large one with daemonfit, and a twin of each without."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import takewhile

from benchmarks.incident import daemons, load
from benchmarks.incident.count import AGENT, COORDINATOR, Recording
from benchmarks.incident.daemons import DAEMONS, HOME
from benchmarks.incident.script import HOLD_SECONDS, KINDS, RISE_SECONDS, SIDES, WITH, describe, phases, quiet_load
from benchmarks.incident.watch import AGENTS_NODES, NODES, Watch, is_ending, request
from tests.cli.programs import SCRIPTS, environment
from tests.cluster.kit import QUICK, REPORTS, Daemonfit, Namespace, container, is_ready, is_unschedulable, policy, uid
from tests.cluster.release import RELEASED_IMAGE
from tests.testbed import IMAGE, ApiError, NodeSpec, daemonfit_image, wait_for
from tests.testbed.cache import silent
from tests.testbed.commands import run
from tests.testbed.releases import LATEST, release_source
from tests.testbed.sandbox import PROJECT

CONTROL = NodeSpec("control", labels={"side": "control"})
"""The coordinator runs here, and so takes room from neither side. The agent's room counts against daemonfit."""
KUBELET = {"evictionPressureTransitionPeriod": "10s"}
"""With the usual five minutes, the node would take no application in the next incidents."""
NODE_SPECS = [
    *(
        NodeSpec(kind.node(side), kind.mebibytes / 1024, labels={"side": side}, kubelet=KUBELET, real_pressure=True)
        for kind in KINDS
        for side in SIDES
    ),
    CONTROL,
]
POLICIES = f"/apis/daemonfit.dev/v1alpha1/namespaces/{WITH}/sizingpolicies"
PATIENCE = 300
NOTICE_SECONDS = 2
"""Orders are given this long ahead, so that every node has read them in time."""
SETTLED_SECONDS = 10
SETTLED_MEBIBYTES = 16
"""A request that stays within this much has settled. A garbage-collected heap never stands quite still."""
DRAINED_SECONDS = 6
THRASHING_MEBIBYTES = 2
RECOVERY_SECONDS = 20
"""The next incident comes after this long, even if a daemon or its queue has not recovered."""
BACK_SECONDS = 120
"""At the end, a daemon gets this long to be back."""
SHOWN = {"status.txt": ("status",), "report.txt": ("report",), "report.html": ("report", "--output=html")}
"""The commands whose output is kept, beside the nodes' pages."""


def install(cluster, nodes, *, release, agent_args=QUICK, more_values=()):
    """Puts the agent on the nodes whose label `side` is WITH, and the coordinator on CONTROL. Returns the image.

    A node keeps its images in memory, so only CONTROL and the named nodes get this one.
    """
    image = RELEASED_IMAGE if release else IMAGE
    archive = daemonfit_image(source=source(release), image=image)
    for node in (*nodes, CONTROL.name):
        cluster.on(node, "ctr", "--namespace=k8s.io", "images", "import", archive)
    values = {
        "image.tag": image.rpartition(":")[2],
        "agent.nodeSelector.side": WITH,
        "agent.extraArgs": agent_args,
        "coordinator.nodeSelector.side": CONTROL.labels["side"],
        "coordinator.replicas": 1,
    }
    helm(cluster, "install", values | dict(more_values), "--create-namespace", release=release)
    Daemonfit(cluster).wait_until_ready()
    return image


def source(release):
    return release_source(LATEST) if release else PROJECT


def helm(cluster, verb, values, *flags, release):
    settings = (f"--set-json={name}={json.dumps(value)}" for name, value in values.items())
    cluster.helm(verb, "daemonfit", source(release) / "daemonset/chart", "-n", "daemonfit", *flags, *settings)


def prepare(cluster, which, **installation):
    """Gives the four nodes those daemons' files, and installs daemonfit meanwhile."""
    trees = daemons.unpack(which)
    with ThreadPoolExecutor() as pool:
        copies = [pool.submit(daemons.furnish, cluster, node, trees) for node in NODES]
        install(cluster, AGENTS_NODES, **installation)
    for copy in copies:
        copy.result()


def start_daemons(cluster, which):
    for side in SIDES:
        nodes = [kind.node(side) for kind in KINDS]
        Namespace(cluster, side).__enter__().apply(*(daemons.manifest(daemon, nodes) for daemon in which))
    wait_for(lambda: sum(map(is_ready, workloads(cluster))) == len(NODES) * len(which), PATIENCE, "the daemons", 1)


def workloads(cluster):
    return cluster.api("GET", "/api/v1/pods?labelSelector=app")["items"]


def statuses(cluster):
    return [each.get("status", {}) for each in cluster.api("GET", POLICIES)["items"]]


def knows_the_fleet(cluster):
    """Whether the coordinator knows the need of every daemon that has a policy, on both nodes."""
    reports, policies = cluster.api("GET", REPORTS)["items"], statuses(cluster)
    entries = (entry for report in reports for entry in report["spec"].get("daemons", ()))
    needs = sum(entry["namespace"] == WITH and "need" in entry for entry in entries)
    counted = all(status.get("nodes") == len(AGENTS_NODES) for status in policies)
    return counted and needs >= len(policies) * len(AGENTS_NODES)


def keep_logs(cluster, files, components=(AGENT, COORDINATOR)):
    """Adds the logs of daemonfit's present pods to the files, which are texts by name."""
    for component in components:
        for pod in Daemonfit(cluster).pods(component):
            logs = ("-n", "daemonfit", "logs", pod["metadata"]["name"])
            text = "".join(cluster.kubectl(*logs, *flags, check=False).stdout for flags in (["--previous"], []))
            name = f"{component}-{pod['spec'].get('nodeName', 'pending')}.log"
            files[name] = files.get(name, "") + text


def keep_evidence(cluster, files):
    keep_logs(cluster, files)
    for name, path in (("pods", "/api/v1/pods"), ("events", "/api/v1/events"), ("policies", POLICIES)):
        files[f"{name}.json"] = json.dumps(cluster.api("GET", path)["items"], indent=1)


def shown(cluster, *, release):
    """What a user would see now, by file name. A failure is what they would see too."""
    env = environment(cluster.kubeconfig) | {"PYTHONPATH": str(source(release))}
    for name, words in SHOWN.items():
        done = run(SCRIPTS / "daemonfit", *words, env=env, check=False)
        yield name, done.stdout + done.stderr
    for pod in Daemonfit(cluster).pods(AGENT):
        try:
            page = cluster.api("GET", f"/api/v1/namespaces/daemonfit/pods/{pod['metadata']['name']}:9642/proxy/")
        except (ApiError, OSError) as failure:
            page = str(failure)
        yield f"{pod['spec'].get('nodeName', 'pending')}.html", page


def play(cluster, script, *, release=False, reserve_percent=None, progress=silent):
    """Takes a new cluster of NODE_SPECS. Returns the recording, and the texts of logs and objects by file name."""
    stage = Stage(cluster, script, release, progress)
    stage.set_up()
    with stage.watch.running():
        stage.warm_up()
        if script.applications_first:
            stage.admit(script.applications, "the applications come")
        stage.adopt({} if reserve_percent is None else {"reservePercent": reserve_percent})
        if not script.applications_first:
            stage.admit(script.applications, "the applications come")
        stage.admit({kind.name: script.latecomers for kind in KINDS}, "the latecomers come")
        stage.await_settled()
        stage.keep_shown("quiet")
        stage.recording.settled = time.time()
        for incident in script.incidents:
            stage.suffer(incident)
        stage.finish()
    return stage.recording, stage.files


class Stage:
    def __init__(self, cluster, script, release, progress):
        self.cluster, self.release, self.progress = cluster, release, progress
        self.recording = Recording(script, time.time())
        self.files = {}
        # Every node sees this folder, so a node and its twin follow the same file of orders.
        self.folder = cluster.directory / "load"
        self.folder.mkdir()
        self.orders = {kind: [] for kind in KINDS}
        self.watch = Watch(cluster, self.recording, self.folder)

    def note(self, step):
        self.recording.steps.append((time.time(), step))
        self.progress(step)

    def keep_shown(self, moment):
        self.files |= {f"{moment}-{name}": text for name, text in shown(self.cluster, release=self.release)}

    def wait(self, condition, what, seconds=PATIENCE):
        return wait_for(lambda: self.watch.check() or condition(), seconds, what, 0.5)

    def set_up(self):
        self.note("daemonfit is installed")
        prepare(self.cluster, DAEMONS, release=self.release)
        self.note("the daemons start")
        start_daemons(self.cluster, DAEMONS)
        self.note("the load starts")
        self.order(lambda kind: [(0, quiet_load(kind))], notice=0)
        for node, kind in NODES.items():
            paths = (self.folder / f"{kind.name}.json", self.folder / f"{node}.json", f"{HOME}/logs")
            detached = f'setsid "$@" </dev/null >{self.folder / node}.log 2>&1 &'
            self.cluster.on(node, "sh", "-c", detached, "load", sys.executable, "-I", load.__file__, *paths)

    def order(self, phases_of, notice=NOTICE_SECONDS):
        """Adds each kind's phases to its orders. Returns the times of the first and the last."""
        start = time.time() + notice
        for kind, orders in self.orders.items():
            orders += [(start + second, asdict(each)) for second, each in phases_of(kind)]
            load.replace_json(self.folder / f"{kind.name}.json", orders)
        return start, orders[-1][0]

    def traffic(self):
        return [series[-1] for node in NODES if (series := self.recording.traffic.get(node))]

    def warm_up(self):
        self.wait(lambda: sum(each.warm for each in self.traffic()) == len(NODES), "the daemons' quiet load")

    def admit(self, applications, step):
        """Creates each kind's applications on both sides, and waits until all that fit are running."""
        self.note(step)
        for kind in KINDS:
            for each in applications[kind.name]:
                for side in SIDES:
                    self.cluster.api("POST", f"/api/v1/namespaces/{side}/pods", application(each, kind, side))
        self.await_full()

    def await_full(self):
        def is_at_rest(pod):
            return is_ready(pod) or is_unschedulable(pod) or is_ending(pod)

        self.wait(lambda: all(map(is_at_rest, workloads(self.cluster))), "the nodes to be full")

    def adopt(self, for_containers):
        self.note("every daemon gets a policy")
        Namespace(self.cluster, WITH).apply(*(policy(daemon.name, **for_containers) for daemon in DAEMONS))
        self.wait(lambda: knows_the_fleet(self.cluster), "the coordinator to know every daemon's need on both nodes")
        self.await_settled()

    def await_settled(self):
        """Waits until the memory requests, the placed pods and what the coordinator tells the fleet stand still."""
        since, first_requests, first_fleet = time.monotonic(), {}, None

        def is_settled():
            nonlocal since, first_requests, first_fleet
            requests = {uid(pod): request(pod) for pod in self.watch.pods if is_ready(pod)}
            fleet = [status.get("fleet") for status in statuses(self.cluster)]
            same_pods = requests.keys() == first_requests.keys()
            still = same_pods and all(abs(requests[k] - first_requests[k]) <= SETTLED_MEBIBYTES for k in requests)
            if not still or fleet != first_fleet:
                since, first_requests, first_fleet = time.monotonic(), requests, fleet
            return time.monotonic() - since >= SETTLED_SECONDS

        self.wait(is_settled, "daemonfit to settle")
        self.await_full()

    def suffer(self, incident):
        is_several = len(incident) > 1
        hold_seconds = self.recording.script.hold_seconds if is_several else HOLD_SECONDS
        start, end = self.order(lambda kind: phases(incident, kind, hold_seconds))
        self.recording.incident_starts.append(start)
        self.recording.steps += [(start, describe(incident)), (end, "the load is quiet again")]
        self.progress(describe(incident))
        self.wait(lambda: time.time() > start + RISE_SECONDS, "the incident's peak")
        self.progress(f"it is at its peak until {time.strftime('%X', time.localtime(end))}")
        # The commands take CPU and time, so they run only for a reader, whose run is not one to compare.
        if hold_seconds > HOLD_SECONDS:
            self.wait(lambda: time.time() > (start + end) / 2, "the incident's middle", hold_seconds + PATIENCE)
            self.keep_shown("incident")
        self.wait(lambda: time.time() > end, "the incident's end", hold_seconds + PATIENCE)
        self.wait(lambda: not any(each.leaking for each in self.traffic()), "the rest of the leak")
        with suppress(AssertionError):
            self.wait(lambda: self.has_recovered(end, lines=200), "recovery", RECOVERY_SECONDS)

    def has_recovered(self, since, lines):
        """A daemon at its limit can thrash for a long time before it is killed, and sends nothing meanwhile."""
        recent = takewhile(lambda each: each.time > time.time() - DRAINED_SECONDS, reversed(self.recording.readings))
        is_thrashing = any(min(each.limit - each.held, each.node_room) < THRASHING_MEBIBYTES for each in recent)
        return not self.watch.down and not is_thrashing and self.is_drained(since, lines)

    def is_drained(self, since, lines):
        """Whether no node's back ends have received more than this many lines in the last few seconds."""
        start = time.time() - DRAINED_SECONDS

        def received(series):
            before = next(each for each in reversed(series) if each.time <= start)
            is_fresh = series[-1].time > start + DRAINED_SECONDS / 2
            return is_fresh and series[-1].bytes_received - before.bytes_received <= lines * len(load.LINE)

        return start > since and all(map(received, self.recording.traffic.values()))

    def finish(self):
        """A line is lost if it has not arrived once the daemons are back, the logs have stopped and nothing flows."""
        self.note("the logs stop")
        stop, _ = self.order(lambda kind: [(0, replace(quiet_load(kind), application_lines=0, audit_lines=0))])
        with suppress(AssertionError):
            self.wait(lambda: self.has_recovered(stop, lines=0), "every daemon to be back", BACK_SECONDS)
        # A daemon that thrashes at its limit can send a line a second for as long as it lives.
        gone = self.watch.down
        with suppress(AssertionError):
            self.wait(lambda: self.watch.down <= gone and self.is_drained(stop, lines=0), "the log queues to drain")
        self.recording.ended = time.time()
        self.note("the end")
        self.keep_shown("end")
        keep_evidence(self.cluster, self.files)


def application(app, kind, side):
    """A single process holds the memory, so that every kill ends its container."""
    script = f"mkfifo /tmp/full; exec dd if=/dev/zero of=/tmp/full bs={round(app.use * 1024)}k count=1 3<>/tmp/full"
    spec = {
        "containers": [container(script, {"cpu": "10m", "memory": f"{app.request}Mi"})],
        "nodeSelector": {"kubernetes.io/hostname": kind.node(side)},
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
    }
    return {"metadata": {"name": f"{kind.name}-{app.name}", "labels": {"app": app.name}}, "spec": spec}
