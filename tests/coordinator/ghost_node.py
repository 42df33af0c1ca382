"""A Node with no machine and no agent, on a real cluster. The test plays the kubelet's part and the agent's."""

import secrets
import threading
from contextlib import suppress
from datetime import UTC, datetime

from agent.model.daemon_set import AGENT_LABELS
from tests.cluster.kit import REPORTS, container, uid
from tests.testbed import ApiError, wait_for

HEARTBEAT_SECONDS = 10
AGENTS = "/api/v1/namespaces/daemonfit"
STRATEGIC = "application/strategic-merge-patch+json"


class GhostNode:
    """Exists inside `with`. It has no operating system label, which keeps daemonfit's own pods off it."""

    def __init__(self, cluster):
        self.cluster, self.name = cluster, f"ghost-{secrets.token_hex(3)}"
        self.path, self.report_path = f"/api/v1/nodes/{self.name}", f"{REPORTS}/{self.name}"
        self._gone = threading.Event()
        self._heart = threading.Thread(target=self._beat)

    def __enter__(self):
        metadata = {"name": self.name, "labels": {"kubernetes.io/hostname": self.name}}
        node = self.cluster.api("POST", "/api/v1/nodes", {"metadata": metadata, "status": self._status()})
        self.cluster.api("PATCH", self.path, {"spec": {"taints": None}})
        self._heart.start()
        spec = {"nodeName": self.name, "serviceAccountName": "daemonfit-agent", "terminationGracePeriodSeconds": 0}
        agent = {"metadata": {"name": self.name}, "spec": spec | {"containers": [container()]}}
        self.cluster.api("POST", f"{AGENTS}/pods", agent)
        self.token = agent_token(self.cluster, self.name)
        self.owner = {"apiVersion": "v1", "kind": "Node", "name": self.name, "uid": uid(node)}
        self.as_agent("POST", REPORTS, node_report(self.name, [self.owner]))
        return self

    def __exit__(self, *exception):
        self.remove()

    def remove(self):
        if not self._gone.is_set():
            self._gone.set()
            self._heart.join()
            self.cluster.api("DELETE", f"{AGENTS}/pods/{self.name}")
            self.cluster.api("DELETE", self.path)

    def as_agent(self, method, path, body=None, content_type=None):
        return self.cluster.api(method, path, body, content_type, token=self.token)

    def set_agent_ready(self, ready):
        """Its pod then passes for an agent's. A controller of its own keeps the real DaemonSet from adopting it."""
        path = f"{AGENTS}/pods/{self.name}"
        metadata = {"labels": AGENT_LABELS, "ownerReferences": [self.owner | {"controller": True}]}
        self.cluster.api("PATCH", path, {"metadata": metadata})
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
        self.cluster.api("PATCH", f"{path}/status", {"status": status}, STRATEGIC)

    def start(self, space, pod):
        state = {"running": {"startedAt": _now()}}
        statuses = [
            {"name": c["name"], "image": c["image"], "ready": True, "state": state, "resources": c["resources"]}
            for c in pod["spec"]["containers"]
        ]
        ready = [{"type": "Ready", "status": "True"}]
        status = {"phase": "Running", "conditions": ready, "containerStatuses": statuses}
        return self.cluster.api("PATCH", f"{pod_path(space, pod)}/status", {"status": status}, STRATEGIC)

    def report(self, space, pod, dry_run=False, **fields):
        """Reports the pod as running at its template's size."""
        sizes = {each["name"]: each["resources"] for each in pod["spec"]["containers"]}
        entry = {
            "namespace": space.name,
            "daemonSet": "daemon",
            "pod": pod["metadata"]["name"],
            "podUid": uid(pod),
            "revision": pod["metadata"]["labels"]["controller-revision-hash"],
            "template": sizes,
            "applied": sizes,
            "held": sizes["main"].get("requests", {}),
        }
        self.as_agent("PATCH", self.report_path, {"spec": {"dryRun": dry_run, "daemons": [entry | fields]}})

    def answers(self, kind):
        return self.cluster.api("GET", self.report_path).get("status", {}).get(kind, [])

    def await_answer(self, kind, timeout=60, **fields):
        """A field that is given as `...` may have any value."""

        def matches(answer):
            return all(name in answer and value in (..., answer[name]) for name, value in fields.items())

        what = f"{kind} with {fields} for {self.name}"
        return wait_for(lambda: next(filter(matches, self.answers(kind)), None), timeout, what)

    def evict(self, space, pod):
        return self.as_agent("POST", f"{pod_path(space, pod)}/eviction", eviction(pod))

    def _beat(self):
        while not self._gone.wait(HEARTBEAT_SECONDS):
            with suppress(ApiError, OSError):  # Like a kubelet, it tries again at the next beat.
                self.cluster.api("PATCH", f"{self.path}/status", {"status": self._status()})

    def _status(self):
        size = {"cpu": "2", "memory": "1Gi", "pods": "20"}
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": _now()}
        version = {"kubeletVersion": f"v{self.cluster.version}"}
        return {"capacity": size, "allocatable": size, "conditions": [ready], "nodeInfo": version}


def agent_token(cluster, pod=None):
    spec = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod}} if pod else {}
    return cluster.api("POST", f"{AGENTS}/serviceaccounts/daemonfit-agent/token", {"spec": spec})["status"]["token"]


def node_report(name, owners):
    metadata = {"name": name, "ownerReferences": owners}
    return {"apiVersion": "daemonfit.dev/v1alpha1", "kind": "NodeReport", "metadata": metadata, "spec": {}}


def pod_path(space, pod):
    return f"{space.path}/pods/{pod['metadata']['name']}"


def eviction(pod):
    options = {"preconditions": {"uid": uid(pod)}}
    metadata = {"name": pod["metadata"]["name"]}
    return {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options}


def refusal_of(call, *args, **options):
    """The status and the message with which the API server refuses."""
    try:
        call(*args, **options)
    except ApiError as error:
        return str(error)
    raise AssertionError("the API server accepted it")


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
