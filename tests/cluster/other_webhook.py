"""Somebody else's mutating webhook, on the loopback of the cluster's own network. It is called after daemonfit's."""

import base64
import json
import ssl
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from agent.coordinator.certificate import issue
from tests.testbed import wait_for

PORT = 10443
CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


@contextmanager
def other_webhook(space, directory, patch, resource="pods"):
    """Applies a JSON patch to every new pod of the namespace, or to every resize with `pods/resize`."""
    cluster, certificate, pem = space.cluster, issue("localhost", time.time()), directory / "other-webhook.pem"
    pem.write_bytes(certificate.pem)
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": [resource]}
    webhook = {
        "name": "other.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": f"https://localhost:{PORT}", "caBundle": _encoded(certificate.public_pem)},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": space.name}},
        "rules": [rule | {"operations": ["CREATE" if resource == "pods" else "UPDATE"]}],
    }
    with ThreadPoolExecutor() as pool:
        pool.submit(cluster.run, sys.executable, "-m", __name__, pem, json.dumps(patch))
        try:
            wait_for(pem.with_suffix(".ready").exists, 60, "the other webhook to listen")
            cluster.api("POST", CONFIGURATIONS, {"metadata": {"name": "other"}, "webhooks": [webhook]})
            yield
        finally:
            pem.unlink()
            pem.with_suffix(".ready").unlink(missing_ok=True)
            cluster.kubectl("delete", "mutatingwebhookconfiguration", "other", "--ignore-not-found")


def _encoded(data):
    return base64.b64encode(data).decode()


def _serve(pem, patch):
    """Until its certificate is removed."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            answer = {"allowed": True, "patchType": "JSONPatch", "patch": _encoded(patch.encode())}
            review["response"] = answer | {"uid": review.pop("request")["uid"]}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(review).encode())

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    with HTTPServer(("127.0.0.1", PORT), Handler) as server:
        server.socket, server.timeout = context.wrap_socket(server.socket, server_side=True), 0.2
        pem.with_suffix(".ready").touch()
        while pem.exists():
            server.handle_request()


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), sys.argv[2])
