"""Serves the objects in cluster.json as an API server would, whichever way they are asked for."""

import base64
import json
import re
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding

from agent import __version__

RECORDING = Path(__file__).with_name("cluster.json")
ADMINISTRATOR, TENANT, REPORT_READER = "administrator", "tenant", "report_reader"
"""A tenant may read one namespace, and a report reader also the NodeReports."""
TENANTS_NAMESPACE = "logging"

RESOURCE_PATH = re.compile(
    r"(?P<root>/api/v1|/apis/(?P<group>[^/]+)/[^/]+)(?:/namespaces/(?P<namespace>[^/]+)(?=/))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+)(?:/(?P<subresource>[^/]+).*)?)?"
)
REQUIREMENT = re.compile(r"(!?)([^\s=!(),]+)\s*(?:(==?|!=)\s*([^,]*)|(in|notin)\s*\(([^)]*)\))?")


class RefusalError(Exception):
    def __init__(self, code, reason, message):
        self.status = {"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message}


class RecordedCluster:
    """It seems to run the version under test, so that the commands' output does not depend on the version."""

    def __init__(self):
        text = RECORDING.read_text()
        self.time = json.loads(text)["time"]
        recording = json.loads(text.replace("VERSION", __version__).replace("CA_BUNDLE", ca_bundle(self.time)))
        self.documents, self.objects = recording["documents"], recording["objects"]
        self.births, self.probe_refusal = recording["births"], recording["probeRefusal"]

    def pod(self, daemon_set, node):
        """The name of the DaemonSet's pod that runs on that node, or waits for it."""
        pods = (pod for pod in self.objects["/api/v1/pods"] if pod["metadata"].get("generateName") == f"{daemon_set}-")
        return next(pod["metadata"]["name"] for pod in pods if node_of(pod) == node)

    def answer(self, user, method, path, query, body):
        if not (target := RESOURCE_PATH.fullmatch(path)):
            return self._document(path)
        if target["plural"] == "selfsubjectaccessreviews":
            asked = body["spec"]["resourceAttributes"]
            return body | {"status": {"allowed": may(user, asked["verb"], asked["resource"], asked.get("namespace"))}}
        verb = {"GET": "get" if target["name"] else "list", "POST": "create"}.get(method, method.lower())
        if not may(user, verb, target["plural"], target["namespace"]):
            raise forbidden(user, verb, target)
        if target["plural"] == "subjectaccessreviews":
            return body | {"status": {"allowed": True}}
        if (verb, target["plural"], query.get("dryRun")) == ("create", "pods", "All"):
            return self._born(target["namespace"], body)
        if (verb, target["plural"], query.get("dryRun")) == ("patch", "nodereports", "All"):
            raise RefusalError(**{"reason": ""} | {key: self.probe_refusal[key] for key in ("code", "message")})
        if method != "GET" or "watch" in query:
            raise RefusalError(405, "MethodNotAllowed", "a recording can only be read")
        return self._document(path) if target["subresource"] else self._read(target, query)

    def _document(self, path):
        if path not in self.documents:
            raise RefusalError(404, "NotFound", "the server could not find the requested resource")
        return self.documents[path]

    def _read(self, target, query):
        if (collection := f"{target['root']}/{target['plural']}") not in self.objects:
            raise RefusalError(404, "NotFound", "the server could not find the requested resource")
        discovery = self.documents[target["root"]]
        kind = next(each["kind"] for each in discovery["resources"] if each["name"] == target["plural"])
        version = discovery["groupVersion"]
        items = [each for each in self.objects[collection] if target["namespace"] in (None, namespace_of(each))]
        if target["name"]:
            for item in items:
                if item["metadata"]["name"] == target["name"]:
                    return {"kind": kind, "apiVersion": version} | item
            raise RefusalError(404, "NotFound", f'{qualified(target)} "{target["name"]}" not found')
        items = [item for item in items if is_selected(item, query)]
        start = int(query.get("continue", 0))
        end = start + (int(query.get("limit", 0)) or len(items))
        metadata = {"resourceVersion": "1"} | ({"continue": str(end)} if end < len(items) else {})
        return {"kind": f"{kind}List", "apiVersion": version, "metadata": metadata, "items": items[start:end]}

    def _born(self, namespace, pod):
        daemon_set = f"{namespace}/{pod['metadata']['ownerReferences'][0]['name']}"
        birth = self.births.get(f"{daemon_set}/{node_of(pod)}") or self.births[f"{daemon_set}/elsewhere"]
        for container in pod["spec"]["containers"]:
            container["resources"] = birth["resources"][container["name"]]
        for each in self.objects["/apis/scheduling.k8s.io/v1/priorityclasses"]:
            if each["metadata"]["name"] == pod["spec"].get("priorityClassName"):
                pod["spec"]["priority"] = each["value"]
        name = pod["metadata"].get("name") or pod["metadata"]["generateName"] + "dry"
        pod["metadata"] |= {"name": name, "namespace": namespace, "uid": "dry", "annotations": birth["annotations"]}
        return pod | {"status": {"phase": "Pending"}}


def may(user, verb, plural, namespace):
    readable = namespace == TENANTS_NAMESPACE or (user, plural) == (REPORT_READER, "nodereports")
    return user == ADMINISTRATOR or (readable and verb in ("get", "list", "watch"))


def forbidden(user, verb, target):
    subject = qualified(target) + (f' "{target["name"]}"' if target["name"] else "")
    resource = "/".join(filter(None, (target["plural"], target["subresource"])))
    scope = f'in the namespace "{target["namespace"]}"' if target["namespace"] else "at the cluster scope"
    cause = f'User "{user}" cannot {verb} resource "{resource}" in API group "{target["group"] or ""}" {scope}'
    return RefusalError(403, "Forbidden", f"{subject} is forbidden: {cause}")


def qualified(target):
    return ".".join(filter(None, (target["plural"], target["group"])))


def namespace_of(item):
    return item["metadata"].get("namespace")


def node_of(pod):
    required = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0]


def is_selected(item, query):
    def field(path):
        value = item
        for key in ("source.component" if path == "source" else path).split("."):
            value = value.get(key, {})
        return value or ""

    label = item["metadata"].get("labels", {}).get
    return matches(query.get("labelSelector", ""), label) and matches(query.get("fieldSelector", ""), field)


def matches(selector, value_of):
    for absent, key, equality, value, membership, values in REQUIREMENT.findall(selector):
        if equality:
            holds = (value_of(key) == value) != (equality == "!=")
        elif membership:
            holds = (value_of(key) in values.replace(",", " ").split()) == (membership == "in")
        else:
            holds = (value_of(key) is None) == bool(absent)
        if not holds:
            return False
    return True


def only_metadata(answer):
    if "items" in answer:
        return answer | {"kind": "PartialObjectMetadataList", "items": list(map(only_metadata, answer["items"]))}
    return {"kind": "PartialObjectMetadata", "apiVersion": "meta.k8s.io/v1", "metadata": answer["metadata"]}


def ca_bundle(now):
    """Takes the place of the webhooks' certificate, which is not recorded."""
    key, name = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=daemonfit")
    start = datetime.fromtimestamp(now, UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, start, start + timedelta(days=365))
    return base64.b64encode(builder.sign(key, None).public_bytes(Encoding.PEM)).decode()


class Handler(BaseHTTPRequestHandler):
    def respond(self):
        url = urlsplit(self.path)
        _, user, path = unquote(url.path).split("/", 2)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        try:
            answer = self.server.cluster.answer(user, self.command, f"/{path}", dict(parse_qsl(url.query)), body)
            code = 201 if self.command == "POST" else 200
            if "as=PartialObjectMetadata" in self.headers.get("Accept", ""):
                answer = only_metadata(answer)
        except RefusalError as refusal:
            code, answer = refusal.status["code"], refusal.status
        except Exception as error:  # A dropped connection would be tried again for seconds, in every test.
            code, answer = 400, {"kind": "Status", "message": f"the stand-in failed: {error!r}"}
        data = json.dumps(answer, separators=(",", ":")).encode()
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    def log_message(self, *arguments):
        """The test compares standard error."""


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def serving(cluster):
    """Yields the server's URL, to which each user adds their name, as plain HTTP carries no token."""
    with Server(("127.0.0.1", 0), Handler) as server:
        server.cluster = cluster
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
