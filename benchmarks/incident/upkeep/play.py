"""Plays the upkeep on the incidents' four nodes. Only requests matter here, so daemons and applications are idle."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from benchmarks.incident import daemons
from benchmarks.incident import play as incidents
from benchmarks.incident.count import AGENT, COORDINATOR
from benchmarks.incident.play import CONTROL, PATIENCE, POLICIES, keep_logs
from benchmarks.incident.script import KINDS, SIDES, WITH, WITHOUT
from benchmarks.incident.upkeep.count import APPLICATIONS, FILLER, LATECOMER, Look, Seen, Take, absences, is_over
from benchmarks.incident.upkeep.script import PREEMPTING, QUOTAS, SLACK, Action, lay_out
from benchmarks.incident.watch import AGENTS_NODES, NODES, is_ending, request, workload
from tests.cli.programs import SCRIPTS, environment
from tests.cluster.kit import Daemonfit, Namespace, application, is_ready, is_unschedulable, mebibytes, policy
from tests.testbed import wait_for
from tests.testbed.commands import run

NODE_SPECS = [replace(spec, kubelet={}, real_pressure=False) for spec in incidents.NODE_SPECS]
NET = "admissionNet.enabled"
HOSTNAME = "kubernetes.io/hostname"
IDLE = "trap exit TERM; sleep inf & wait"
LOOK_SECONDS = 0.3
SETTLED_SECONDS = 7
"""A new pod has had its warm-up and its cooldown by then."""
REGROWTH_SECONDS = 12
"""Between steps, the daemons get this long to return to their quiet sizes."""
NOTICE_SECONDS = 3
"""daemonfit gets this long to act on a deleted policy, and on full nodes before its coordinator stops."""
OUTAGE_SECONDS = {False: 8, True: 25}
"""The coordinator returns this long after a rollout that is still waiting: without the net, and with it."""


def play(cluster, script, *, release=False, reserve_percent=None):
    """Takes a new cluster of NODE_SPECS. Returns each step's take, and the texts of logs and objects by file name."""
    stage = Stage(cluster, script, release, {} if reserve_percent is None else {"reservePercent": reserve_percent})
    stage.set_up()
    takes = [stage.play(step) for step in script.steps]
    incidents.keep_evidence(cluster, stage.files)
    return takes, stage.files


class Stage:
    def __init__(self, cluster, script, release, for_containers):
        self.cluster, self.script, self.release = cluster, script, release
        self.templates = {daemon.name: daemon for daemon in script.daemons}
        self.policies = {name: policy(name, **for_containers) for name in self.templates if name != script.unmanaged}
        self.ours = Namespace(cluster, WITH)
        # The applications have a namespace of their own, so that a quota on the daemons' does not count them.
        self.applications = Namespace(cluster, "applications")
        self.quiet_requests = {}
        self.wants_coordinator = True
        self.files = {}

    def look(self):
        pods = self.cluster.api("GET", "/api/v1/pods")["items"]
        return Look(time.time(), [each for pod in pods if (each := see(pod))])

    def wait(self, condition, what, seconds=PATIENCE):
        """Returns the first look of which the condition holds."""
        return wait_for(lambda: condition(look := self.look()) and look, seconds, what, LOOK_SECONDS)

    def set_up(self):
        values = {} if self.release else {NET: False}
        incidents.prepare(self.cluster, self.script.daemons, release=self.release, more_values=values)
        priority_class = {"metadata": {"name": PREEMPTING}, "value": 1000}
        self.cluster.api("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", priority_class)
        self.applications.__enter__()
        incidents.start_daemons(self.cluster, self.script.daemons)
        self.ours.apply(*self.policies.values())
        # A BestEffort daemon gets requests only at a birth. Without one, it would have no room to lose.
        for node in AGENTS_NODES:
            Daemonfit(self.cluster).await_birth(node, self.ours, name=self.script.best_effort)
        self.cluster.api("DELETE", f"{self.ours.path}/pods?labelSelector=app={self.script.best_effort}")
        wait_for(lambda: incidents.knows_the_fleet(self.cluster), PATIENCE, "the coordinator to know the fleet", 1)

    def settle(self):
        """Waits until the requests stand still, and takes those for the quiet sizes."""
        since = time.time()

        def is_settled(look):
            nonlocal since
            if not (self.is_whole(look) and self.is_quiet(look)):
                since, self.quiet_requests = look.time, sized_requests(look)
            return look.time - since >= SETTLED_SECONDS

        self.wait(is_settled, "daemonfit to settle")

    def is_whole(self, look):
        """Whether every daemon and agent has one pod, which is Ready, and no application is left."""
        pods = [pod for pod in look.pods if pod.node in NODES]
        expected = len(NODES) * len(self.templates) + len(AGENTS_NODES)
        return len(pods) == expected and all(pod.ready and pod.workload not in APPLICATIONS for pod in pods)

    def is_quiet(self, look):
        """The margin covers a raised template."""
        now, quiet = sized_requests(look), self.quiet_requests
        return now.keys() == quiet.keys() and all(abs(now[key] - quiet[key]) <= quiet[key] / 4 + SLACK for key in now)

    def play(self, step):
        if step.action != Action.OUTAGE:
            self.run_coordinator(True)
        self.put_right()
        take = Take(step, self.fill(step))
        if step.action == Action.OUTAGE and self.wants_coordinator:
            time.sleep(NOTICE_SECONDS)
            self.run_coordinator(False)
        self.wait(lambda look: self.wants_coordinator == look.has_coordinator and is_at_rest(look), "the coordinator")
        if step.action == Action.UPGRADE:
            keep_logs(self.cluster, self.files)
            # With the net, a daemon that may preempt can get another size.
            self.quiet_requests = {}
        with self.used_up_quota(step) if step.action in QUOTAS else nullcontext(), ThreadPoolExecutor() as pool:
            take.looks.append(self.look())
            change = pool.submit(self.upgrade if step.action == Action.UPGRADE else self.roll, step)
            while not self.follow(take) or not change.done():
                if change.done():
                    change.result()
            change.result()
        return take

    def follow(self, take):
        """Takes the next look, and says whether the step is over."""
        time.sleep(LOOK_SECONDS)
        take.looks.append(self.look())
        is_late = take.looks[-1].time - take.looks[0].time > OUTAGE_SECONDS[take.step.net]
        if is_late and any(each.lost for node in AGENTS_NODES for each in absences(take, node).values()):
            self.run_coordinator(True)
        return is_over(take, self.script.unmanaged)

    def run_coordinator(self, wanted):
        if wanted != self.wants_coordinator:
            keep_logs(self.cluster, self.files, [COORDINATOR])
            path = "/apis/apps/v1/namespaces/daemonfit/deployments/daemonfit-coordinator/scale"
            self.cluster.api("PATCH", path, {"spec": {"replicas": int(wanted)}})
            self.wants_coordinator = wanted

    def put_right(self):
        """Deletes the applications, so that a lost daemon comes back and every step starts from the same sizes."""
        self.cluster.api("DELETE", f"{self.applications.path}/pods")
        self.wait(self.is_whole, "every daemon to be back")
        if not self.quiet_requests:
            self.settle()
        try:
            self.wait(self.is_quiet, "the quiet sizes", REGROWTH_SECONDS)
        except AssertionError:
            self.quiet_requests = sized_requests(self.look())

    def fill(self, step):
        """Fills the four nodes, and leaves applications Pending. Returns each kind's layout."""
        for _ in range(5):
            look = self.look()
            layouts = {kind.name: layout_of(step, kind, look) for kind in KINDS}
            for kind in KINDS:
                for side, free in ((WITH, layouts[kind.name].our_free), (WITHOUT, layouts[kind.name].twins_free)):
                    self.create(FILLER, kind.node(side), int(kind.mebibytes - requested(look, kind.node(side)) - free))
            filled = self.wait(is_at_rest, "the nodes to be full")
            if not any(pod.stuck for pod in filled.pods):
                for node, kind in NODES.items():
                    for n in range(layouts[kind.name].replicas):
                        self.create(LATECOMER, node, layouts[kind.name].request, n)
                return layouts
            # A daemon grew between the look and the filler.
            self.put_right()
        raise RuntimeError("the daemons' requests never stood still")

    def create(self, name, node, mebibytes_requested, number=0, namespace=None):
        pod = application(name, node, mebibytes_requested, IDLE, automountServiceAccountToken=False)
        pod["metadata"]["name"] = f"{name}-{number}-{node}"
        self.cluster.api("POST", f"{(namespace or self.applications).path}/pods", pod)

    def roll(self, step):
        daemon = self.templates[step.daemon]
        if step.raised_by:
            raised = {"memory": f"{mebibytes(daemon.requests) + step.raised_by:.0f}Mi"}
            daemon = self.templates[step.daemon] = replace(daemon, requests=daemon.requests | raised)
        pace = 1 if step.in_turn else "100%"
        surge, unavailable = (pace, 0) if step.action == Action.SURGE else (0, pace)
        for side in SIDES:
            spec = daemons.manifest(daemon, [kind.node(side) for kind in KINDS])["spec"]
            spec["template"]["metadata"]["annotations"] = {"rolled": str(time.time())}
            spec["updateStrategy"] = {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}
            self.cluster.api("PATCH", f"/apis/apps/v1/namespaces/{side}/daemonsets/{daemon.name}", {"spec": spec})

    def upgrade(self, step):
        values = {f"{component}.podAnnotations.upgraded": "yes" for component in (AGENT, COORDINATOR)}
        values |= {NET: True} if step.net else {}
        incidents.helm(self.cluster, "upgrade", values, "--reuse-values", release=self.release)

    @contextmanager
    def used_up_quota(self, step):
        """Both sides get a quota that just holds the templates. On ours, a neighbour takes what daemonfit freed."""
        pods = [pod for pod in self.look().pods if pod.workload in self.templates]
        ours, twins = (sum(pod.request for pod in pods if (pod.node in AGENTS_NODES) == own) for own in (True, False))
        hard = int(max(ours, twins)) + 2 * SLACK
        self.create("neighbour", CONTROL.name, int(hard - ours) - SLACK, namespace=self.ours)
        quota = {"metadata": {"name": "memory"}, "spec": {"hard": {"requests.memory": f"{hard}Mi"}}}
        paths = [f"/api/v1/namespaces/{side}/resourcequotas" for side in SIDES]
        for path in paths:
            self.cluster.api("POST", path, quota)
        wait_for(lambda: all(self.cluster.api("GET", f"{path}/memory")["status"] for path in paths), 60, "the quotas")
        if step.action == Action.QUOTA_PAUSED:
            self.command("pause", f"{WITH}/{step.daemon}")
        else:
            self.cluster.api("DELETE", f"{POLICIES}/{step.daemon}")
            time.sleep(NOTICE_SECONDS)
        yield
        for path in (*paths, f"{self.ours.path}/pods?labelSelector=app=neighbour"):
            self.cluster.api("DELETE", path)
        if step.action == Action.QUOTA_PAUSED:
            self.command("resume", "--all")
        else:
            self.ours.apply(self.policies[step.daemon])

    def command(self, *args):
        """Runs the command of the version that is installed."""
        variables = environment(self.cluster.kubeconfig) | {"PYTHONPATH": str(incidents.source(self.release))}
        run(SCRIPTS / "daemonfit", *args, env=variables, timeout=PATIENCE)


def see(pod):
    """None for a hook's pod."""
    is_coordinator = pod["metadata"].get("labels", {}).get("app.kubernetes.io/component") == COORDINATOR
    if not (name := COORDINATOR if is_coordinator else workload(pod)):
        return None
    stuck = is_unschedulable(pod) and not pod["status"].get("nominatedNodeName")
    node = CONTROL.name if is_coordinator else node_of(pod["spec"])
    return Seen(pod["metadata"]["name"], node, name, request(pod), is_ready(pod), is_ending(pod), stuck)


def node_of(spec):
    if node := spec.get("nodeName") or spec.get("nodeSelector", {}).get(HOSTNAME):
        return node
    terms = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    return terms[0]["matchFields"][0]["values"][0]


def is_at_rest(look):
    return all(pod.ready or pod.stuck for pod in look.pods)


def sized_requests(look):
    return {(pod.node, pod.workload): pod.request for pod in look.pods if pod.node in AGENTS_NODES}


def requested(look, node, daemon=None):
    return sum(pod.request for pod in look.pods if pod.node == node and daemon in (None, pod.workload))


def layout_of(step, kind, look):
    ours, twin = map(kind.node, SIDES)
    held, template = (requested(look, node, step.daemon) for node in (ours, twin))
    freed = requested(look, twin) - requested(look, ours)
    return lay_out(step, step.crowds[kind.name], held=held, template=template, freed=freed)
