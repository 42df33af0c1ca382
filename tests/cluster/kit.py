"""What the cluster tests, the demo and the benchmarks share: an installation, and workloads to size."""

import json
import time
from contextlib import contextmanager

from kubernetes.utils import parse_quantity

from agent.model.reason import Trait, reasons
from agent.sizing.own_pods import REQUESTS_ANNOTATION
from tests.testbed import BUSYBOX, daemonfit_image, wait_for
from tests.testbed.sandbox import PROJECT
from tests.testbed.waiting import with_evidence

MI = 2**20
CHART = PROJECT / "daemonset/chart"
STATIC_CPUS = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}
SIZED = reasons(Trait.SIZED)
"""On a busy machine, a pod that has its size may be held by a CPU floor and not be `RightSized`."""
QUICK = ("--sample-interval=500ms", "--warmup=4s", "--cooldown=2s", "--resize-timeout=20s", "--quiet-period=3s")
STATE_DIRECTORY = "/var/lib/daemonfit"
PATIENCE = 150
"""For a machine that runs several clusters."""
REPORTS = "/apis/daemonfit.dev/v1alpha1/nodereports"


class Daemonfit:
    """daemonfit on a test cluster."""

    def __init__(self, cluster):
        self.cluster = cluster

    def install(self, *values, agent_args=QUICK):
        self.cluster.load_image(daemonfit_image())
        self.upgrade(*values, agent_args=agent_args)

    def upgrade(self, *values, agent_args=QUICK):
        settings = [f"--set={value}" for value in ("agent.maxUnavailable=100%", "coordinator.replicas=1", *values)]
        settings.append(f"--set-json=agent.extraArgs={json.dumps(agent_args)}")
        self.cluster.helm(
            "upgrade", "--install", "daemonfit", CHART, "-n", "daemonfit", "--create-namespace", *settings
        )
        self.wait_until_ready()

    def wait_until_ready(self):
        workloads = self.cluster.kubectl("-n", "daemonfit", "get", "daemonset,deployment", "-o", "name").stdout.split()
        for workload in workloads:
            self.cluster.kubectl("-n", "daemonfit", "rollout", "status", workload, "--timeout=180s")

    def pods(self, component, node=None):
        query = f"labelSelector=app.kubernetes.io/component={component}"
        query += f"&fieldSelector=spec.nodeName={node}" if node else ""
        return self.cluster.api("GET", f"/api/v1/namespaces/daemonfit/pods?{query}")["items"]

    def agent(self, node):
        def ready():
            return next((pod for pod in self.pods("agent", node) if is_ready(pod)), None)

        return wait_for(ready, 90, f"the agent on {node}")

    def get(self, node, path):
        name = self.agent(node)["metadata"]["name"]
        return self.cluster.api("GET", f"/api/v1/namespaces/daemonfit/pods/{name}:9642/proxy{path}")

    def log(self, node):
        name = self.agent(node)["metadata"]["name"]
        return self.cluster.api("GET", f"/api/v1/namespaces/daemonfit/pods/{name}/log?container=agent")

    def audit(self, node, space=None, **fields):
        lines = (json.loads(line) for line in self.log(node).splitlines() if line.startswith("{"))
        fields |= {"namespace": space.name} if space else {}
        return [line for line in lines if all(line.get(name) == value for name, value in fields.items())]

    def await_audit(self, node, space, timeout=PATIENCE, **fields):
        return wait_for(lambda: self.audit(node, space, **fields), timeout, f"an audit line with {fields}", 0.5)[0]

    def status(self, node, space, name="daemon"):
        """The daemon's part of `/status`."""
        daemons = self.get(node, "/status")["daemons"]
        return next((d for d in daemons if (d["namespace"], d["daemonSet"]) == (space.name, name)), None)

    def await_usage(self, node, space, mebibytes_used, name="daemon"):
        """Until the agent has sampled this much, to within the kernel's rounding. Filling memory can take seconds."""

        def sampled():
            status = self.status(node, space, name)
            usage = status and next(each["usage"] for each in status["containers"] if each["name"] == "main")
            return usage and usage["memoryBytes"] and usage["memoryBytes"]["anonymous"] > (mebibytes_used - 1) * MI

        wait_for(sampled, PATIENCE, f"{name} on {node} to use {mebibytes_used}Mi")

    def await_decision(self, node, space, reason, name="daemon"):
        """`reason` may be a set of them."""
        wanted = {reason} if isinstance(reason, str) else reason

        def decided():
            status = self.status(node, space, name)
            return status and status["decision"] and status["decision"]["reason"] in wanted and status

        return wait_for(decided, PATIENCE, f"{name} on {node} to be {reason}")

    def await_birth(self, node, space, where=bool, name="daemon"):
        """Until the node reports a memory request for the next pod, in Mi, that is as `where` asks."""

        def reported():
            birth = self.entry(node, space, name).get("birth")
            return birth and where(mebibytes(birth["main"]["requests"]))

        wait_for(reported, PATIENCE, f"a size for the next {name} pod on {node}")

    def entry(self, node, space, name="daemon"):
        """The daemon's part of the NodeReport."""
        daemons = self.cluster.api("GET", f"{REPORTS}/{node}")["spec"].get("daemons", [])
        return next((d for d in daemons if (d["namespace"], d["daemonSet"]) == (space.name, name)), {})

    def unused_request(self, node):
        """The Mi that the agent requests and does not use. They count towards the node's reserve."""
        [own] = (each for each in self.get(node, "/status")["daemons"] if each["namespace"] == "daemonfit")
        used = own["containers"][0]["usage"]["memoryBytes"]["need"] / MI
        return max(memory(self.agent(node), name="agent") - used, 0)

    def restart_agent(self, node):
        self.cluster.kubectl("-n", "daemonfit", "delete", "pod", self.agent(node)["metadata"]["name"])
        self.agent(node)

    def forget_applications(self, node):
        """An agent keeps a larger reserve for a week once applications have used their memory. This ends that."""
        reports = self.cluster.api("GET", f"{REPORTS}?fieldSelector=metadata.name={node}")["items"]
        if any(each["spec"]["node"].get("reserve", {}).get("applicationsUseMemory") for each in reports):
            # The old agent's mount follows the folder, so what it saves as it stops is out of the new one's way.
            self.cluster.on(node, "mv", STATE_DIRECTORY, f"{STATE_DIRECTORY}-{time.time_ns()}")
            self.restart_agent(node)

    def writes(self, space):
        """What daemonfit asked to have changed about the namespace's pods, by the API server's own log."""
        return [
            (event["objectRef"].get("subresource"), event["objectRef"].get("name"), event["responseStatus"]["code"])
            for event in self.cluster.audit_events()
            if event["user"]["username"].startswith("system:serviceaccount:daemonfit:")
            and event["verb"] not in ("get", "list", "watch")
            and (event["objectRef"]["resource"], event["objectRef"].get("namespace")) == ("pods", space.name)
        ]

    @contextmanager
    def without_coordinator(self):
        scale = ("-n", "daemonfit", "scale", "deployment/daemonfit-coordinator")
        self.cluster.kubectl(*scale, "--replicas=0")
        try:
            wait_for(lambda: not self.pods("coordinator"), 60, "the coordinator to stop")
            yield
        finally:
            self.cluster.kubectl(*scale, "--replicas=1")
            self.wait_until_ready()


class Namespace:
    """Exists inside `with`. Its pods are gone on leaving, so that their room is free again."""

    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name
        self.path = f"/api/v1/namespaces/{name}"

    def __enter__(self):
        self.cluster.api("POST", "/api/v1/namespaces", {"metadata": {"name": self.name}})
        wait_for(lambda: self.cluster.api("GET", f"{self.path}/serviceaccounts")["items"], 60, "a service account")
        return self

    def __exit__(self, *exception):
        self.cluster.api("DELETE", self.path)
        self.cluster.api("DELETE", f"/apis/daemonfit.dev/v1alpha1/namespaces/{self.name}/sizingpolicies")
        self.cluster.api("DELETE", f"/apis/apps/v1/namespaces/{self.name}/daemonsets")
        self.cluster.api("DELETE", f"{self.path}/pods")
        wait_for(lambda: not self.cluster.api("GET", f"{self.path}/pods")["items"], 60, "the pods to go")

    def apply(self, *objects):
        self.cluster.apply(*({**each, "metadata": {**each["metadata"], "namespace": self.name}} for each in objects))

    def kubectl(self, *args, **options):
        return self.cluster.kubectl("-n", self.name, *args, **options)

    def pods(self, name="daemon"):
        return self.cluster.api("GET", f"{self.path}/pods?labelSelector=app={name}")["items"]

    def pod(self, node, name="daemon", where=lambda pod: True, ready=True, timeout=PATIENCE):
        """Waits for the workload's pod on that node to be as `where` asks."""

        def find():
            on_node = (pod for pod in self.pods(name) if pod["spec"].get("nodeName") == node)
            return next((pod for pod in on_node if (is_ready(pod) or not ready) and where(pod)), None)

        return wait_for(find, timeout, f"the {name} pod on {node}")

    def run_in(self, pod, script, container="main"):
        """Starts a script in the container, and leaves it running."""
        detached = 'setsid sh -c "$0" </dev/null >/dev/null 2>&1 &'
        self.kubectl("exec", pod["metadata"]["name"], "-c", container, "--", "sh", "-c", detached, script)

    def rehearse(self, pod, *containers):
        """What the successor of a daemon pod would be, by a dry run of its creation with the template's containers."""
        metadata = {"name": "rehearsal"} | {key: pod["metadata"][key] for key in ("labels", "ownerReferences")}
        spec = {"affinity": pod["spec"]["affinity"], "containers": containers}
        return self.cluster.api("POST", f"{self.path}/pods?dryRun=All", {"metadata": metadata, "spec": spec})

    def events(self, reason):
        return [event for event in self.cluster.api("GET", f"{self.path}/events")["items"] if event["reason"] == reason]


def agent_token(cluster, pod):
    """A new token like the one that the kubelet gives this agent pod."""
    bound = {"kind": "Pod", "apiVersion": "v1", "name": pod["metadata"]["name"], "uid": uid(pod)}
    path = "/api/v1/namespaces/daemonfit/serviceaccounts/daemonfit-agent/token"
    return cluster.api("POST", path, {"spec": {"boundObjectRef": bound}})["status"]["token"]


def hold(mebibytes):
    """A script that holds this much anonymous memory. A dict gives the amount by node."""
    if isinstance(mebibytes, dict):
        return "case $NODE in " + " ".join(f"{node}) {hold(amount)};;" for node, amount in mebibytes.items()) + " esac"
    return f"dd if=/dev/zero bs={mebibytes}M count=1 | sleep inf"


def climb(mebibytes, per_second):
    """A script whose memory rises steadily to this much. Each step is timed from the start, so none adds delay."""
    step = max(per_second // 10, 2)
    steps = (f"(sleep {n * step / per_second:.3f}; {hold(step)}) &" for n in range(-(-mebibytes // step)))
    return " ".join(steps) + " wait"


def container(script="sleep inf", requests=None, limits=None, name="main", **more):
    return {
        "name": name,
        "image": BUSYBOX,
        "command": ["sh", "-c", script],
        "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "resources": {"requests": requests or {}, "limits": limits or {}},
        **more,
    }


def daemon_set(nodes, *containers, name="daemon", **pod_spec):
    on_nodes = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": list(nodes)}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_nodes]}}}
    spec = {"containers": containers, "affinity": affinity, "terminationGracePeriodSeconds": 1, **pod_spec}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": spec},
        },
    }


def policy(target="daemon", name=None, update=None, **for_containers):
    return {
        "apiVersion": "daemonfit.dev/v1alpha1",
        "kind": "SizingPolicy",
        "metadata": {"name": name or target},
        "spec": {
            "targetRef": {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": target},
            "updatePolicy": update or {},
            "resourcePolicy": {"containerPolicies": [{"containerName": "*", **for_containers}]},
        },
    }


def need_policy(target="daemon", name=None, update=None, **for_containers):
    """A policy that keeps no reserve, for tests that rely on a pod being shrunk to its need."""
    return policy(target, name, update, reservePercent=0, **for_containers)


def application(name, node, request, script="sleep inf", **pod_spec):
    """A pod that requests this many Mi, and goes through the scheduler."""
    spec = {
        "containers": [container(script, {"memory": f"{request}Mi"})],
        "nodeSelector": {"kubernetes.io/hostname": node},
        "terminationGracePeriodSeconds": 1,
        **pod_spec,
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec}


def free_mebibytes(cluster, node):
    allocatable = cluster.api("GET", f"/api/v1/nodes/{node}")["status"]["allocatable"]
    pods = cluster.api("GET", f"/api/v1/pods?fieldSelector=spec.nodeName={node},status.phase=Running")["items"]
    taken = sum(mebibytes(c["resources"].get("requests", {})) for pod in pods for c in pod["spec"]["containers"])
    return mebibytes(allocatable) - taken


def fill(space, node, leaving_mebibytes):
    """Starts an application pod that requests all of the node's free memory but this much."""
    _await_own_requests(space.cluster, node)
    for _ in range(3):
        request = int(free_mebibytes(space.cluster, node) - leaving_mebibytes)
        space.apply(application("filler", node, request, nodeName=node))
        filler = space.pod(node, "filler", lambda pod: is_ready(pod) or pod["status"]["phase"] == "Failed", ready=False)
        if is_ready(filler):
            return filler
        # It passes the scheduler by, so the kubelet refuses it if a daemon has grown in that moment.
        space.kubectl("delete", "pod", "filler")
    raise with_evidence(AssertionError(f"the requests on {node} never stood still"))


def _await_own_requests(cluster, node):
    """daemonfit's own pods grow just after they start, unless the fleet is paused or the node is full."""

    def have_grown():
        pods = cluster.api("GET", f"/api/v1/namespaces/daemonfit/pods?fieldSelector=spec.nodeName={node}")["items"]
        wanted = ((pod, pod["metadata"].get("annotations", {}).get(REQUESTS_ANNOTATION)) for pod in pods)
        return all(asked(pod) >= mebibytes(json.loads(requests)) for pod, requests in wanted if requests)

    deadline = time.monotonic() + 15
    while not have_grown() and time.monotonic() < deadline:
        time.sleep(0.5)


def is_ready(pod):
    conditions = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def is_unschedulable(pod):
    return any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", ()))


def waits_for_room(pod):
    """Says whether the kubelet has deferred or refused a resize of the pod."""
    return any(each["type"] == "PodResizePending" for each in pod["status"].get("conditions", ()))


def uid(pod):
    return pod["metadata"]["uid"]


def statuses(pod):
    return pod["status"].get("containerStatuses", []) + pod["status"].get("initContainerStatuses", [])


def restarts(pod):
    return sum(status["restartCount"] for status in statuses(pod))


def mebibytes(amounts):
    return float(parse_quantity(amounts.get("memory", 0))) / MI


def applied(pod, kind="requests", name="main"):
    """The container's resources in force, by the pod's status."""
    return next((status.get("resources", {}).get(kind, {}) for status in statuses(pod) if status["name"] == name), {})


def memory(pod, kind="requests", name="main"):
    """In Mi."""
    return mebibytes(applied(pod, kind, name))


def asked(pod):
    """The first container's memory request in the spec, in Mi."""
    return mebibytes(pod["spec"]["containers"][0]["resources"]["requests"])


def millicores(pod, kind="requests", name="main"):
    return float(parse_quantity(applied(pod, kind, name).get("cpu", 0))) * 1000


def stays(predicate, seconds, what):
    """Fails as soon as the predicate stops being true."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if not predicate():
            raise with_evidence(AssertionError(f"expected {what} to last"))
        time.sleep(0.5)


def is_at_least(cluster, major, minor):
    """Whether both the control plane and the kubelets are."""
    return tuple(map(int, cluster.kubelet_version.split(".")[:2])) >= (major, minor)
