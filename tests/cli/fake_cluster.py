"""An API server on loopback, for what a real one cannot be made to do quickly: silent nodes, faults, old versions."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from agent.cli.main import main

CONTROL = "/api/v1/namespaces/daemonfit/configmaps/daemonfit-control"
REPORTS = "/apis/daemonfit.dev/v1alpha1/nodereports"
POLICIES = "/apis/daemonfit.dev/v1alpha1/sizingpolicies"
NODES = "/api/v1/nodes"
DAEMON_SETS = "/apis/apps/v1/daemonsets"
HEALTHY = {
    "/version": {"gitVersion": "v1.34.3-eks"},
    "/api/v1": {"resources": [{"name": "pods/resize"}]},
    "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews": {"status": {"allowed": True}},
}


class FakeCluster:
    """`answers` maps a path, or `METHOD path`, to an object, items, a status code, or a function of the body."""

    def __init__(self, kubeconfig, capsys):
        self.kubeconfig, self._capsys = kubeconfig, capsys
        self.answers, self.states, self.requests = {}, [], []
        self.answers[f"PATCH {CONTROL}"] = lambda body: self.states.append(body["data"]["state"]) or {}

    def run(self, *args):
        code = main(["--kubeconfig", str(self.kubeconfig), *args])
        return (code, *self._capsys.readouterr())

    def answer(self, method, path, body):
        found = self.answers.get(f"{method} {path}", self.answers.get(path))
        found = found(body) if callable(found) else found
        if found is None:
            return 404, {"message": "the server could not find the requested resource"}
        if isinstance(found, int):
            return found, {"message": f"refused {method} {path}"}
        return 200, {"metadata": {}, "items": found} if isinstance(found, list) else found


class _Server(ThreadingHTTPServer):
    request_queue_size = 64
    """A command sends its lists side by side, and a connection that finds the queue full waits a second."""


@contextmanager
def serving(directory, capsys):
    cluster = FakeCluster(directory / "kubeconfig", capsys)

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            cluster.requests.append(f"{self.command} {unquote(self.path)}")
            status, answer = cluster.answer(self.command, self.path.partition("?")[0], body and json.loads(body))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        do_GET = do_POST = do_PATCH = respond

        def log_message(self, *args):
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        config = {
            "current-context": "fake",
            "clusters": [{"name": "fake", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "contexts": [{"name": "fake", "context": {"cluster": "fake", "namespace": "logging"}}],
            "users": [],
        }
        cluster.kubeconfig.write_text(json.dumps(config))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield cluster
        finally:
            server.shutdown()


def node(name, ready=True, labels=None, taints=(), version="v1.34.3", pods=110):
    return {
        "metadata": {"name": name, "labels": {"kubernetes.io/os": "linux", **(labels or {})}},
        "spec": {"taints": taints},
        "status": {
            "allocatable": {"cpu": "4", "memory": "16Gi", "pods": str(pods)},
            "conditions": [{"type": "Ready", "status": str(ready)}],
            "nodeInfo": {"kubeletVersion": version},
        },
    }


def entry(pod, reason, memory="50Mi", message=""):
    template, size = ({"main": {"requests": {"memory": amount}}} for amount in ("300Mi", memory))
    sizes = {"template": template, "requested": size, "applied": size}
    identity = {"namespace": "logging", "daemonSet": "logs", "pod": pod, "podUid": "uid"}
    return identity | sizes | {"reason": reason, "message": message}


def report(name, *entries, control="Running"):
    return {"metadata": {"name": name}, "spec": {"control": control, "daemons": entries}}


def daemon_set(name="logs", resources=None, container=None, **spec):
    first = {"name": "main", "resources": {"requests": {"memory": "300Mi"}} if resources is None else resources}
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [first | (container or {})], **spec}}
    metadata = {"namespace": "logging", "name": name, "uid": "uid"}
    return {"metadata": metadata, "spec": {"template": template}, "status": {"desiredNumberScheduled": 3}}


def sizer(name="logs", **spec):
    """A SizingPolicy or a VerticalPodAutoscaler."""
    target = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "logs"}
    return {"metadata": {"namespace": "logging", "name": name}, "spec": {"targetRef": target, **spec}}
