"""A stand-in API server on loopback, with a synthetic fleet. It stores writes without checking them."""

import asyncio
import itertools
import json
import random
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from agent.coordinator.certificate import CONFIGURATIONS, NAME
from agent.fleet.history.day import KEPT_DAYS
from agent.kube import paths
from agent.kube.decoders.fleet import HISTORY_SELECTOR, history_name
from agent.kube.paths import DAEMON_SETS
from agent.model.node import INSTANCE_TYPE_LABEL
from agent.model.wire import format_time

DAEMONS = [f"daemon-{number}" for number in range(10)]
NAMESPACE = "system"
CREATED_AT = 1_700_000_000
TEMPLATE = {"requests": {"cpu": "100m", "memory": "200Mi"}, "limits": {"memory": "1Gi"}}
CONTAINERS = [{"name": "main", "image": "daemon", "resources": TEMPLATE}]
COLLECTIONS = ("/pods", "/limitranges", "/resourcequotas", "/configmaps", "/verticalpodautoscalers", "/priorityclasses")


def node_name(index: int) -> str:
    return f"ip-10-0-{index // 250}-{index % 250}.compute.internal"


def history_path(day: int) -> str:
    return f"{paths.config_maps('daemonfit')}/{history_name(day)}"


def cores_of(index: int) -> int:
    return (2, 4, 8, 16, 32, 48, 64, 96)[index % 8]


def node(index: int, created_at: float = CREATED_AT) -> dict:
    cores, name = cores_of(index), node_name(index)
    labels = {f"example.com/label-{number}": f"value-{index % (number + 1)}" for number in range(25)}
    labels |= {
        "kubernetes.io/hostname": name,
        INSTANCE_TYPE_LABEL: f"type-{cores}",
        "karpenter.sh/nodepool": f"pool-{index % 5}",
    }
    return {
        "metadata": {"name": name, "uid": name, "labels": labels, "creationTimestamp": format_time(created_at)},
        "status": {
            "allocatable": {"cpu": str(cores), "memory": f"{4 * cores}Gi", "pods": "110"},
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"kubeletVersion": "v1.34.0"},
        },
    }


def report(index: int, rng: random.Random) -> dict:
    """Every daemon has a size of its own, so that little can be shared between reports."""
    cores, name, pods = cores_of(index), node_name(index), rng.randint(10, 110)

    def entry(number: int, daemon: str) -> dict:
        need = (60 + (2 * pods, 6 * cores, 40)[number % 3]) * rng.lognormvariate(0, 0.15)

        def amounts(factor: float) -> dict:
            return {"cpu": f"{need * factor * rng.uniform(0.3, 0.4):.0f}m", "memory": f"{need * factor:.0f}Mi"}

        size = {"main": TEMPLATE | {"requests": amounts(1.05)}}
        return {
            "namespace": NAMESPACE,
            "daemonSet": daemon,
            "pod": f"{daemon}-{rng.getrandbits(20):05x}",
            "podUid": f"{rng.getrandbits(144):036x}",
            "revision": "5d9c7b6f4",
            "createdAt": format_time(CREATED_AT + index),
            "template": {"main": TEMPLATE},
            "used": {"main": amounts(0.85)},
            "need": {"main": amounts(1)},
            "podsSeen": pods,
            "group": f"type-{cores}",
            "recommended": {"main": TEMPLATE | {"requests": amounts(1)}},
            **dict.fromkeys(("requested", "applied", "birth"), size),
            "held": size["main"]["requests"],
            "spare": amounts(1),
            "reason": "RightSized",
            "message": f"usage calls for {need:.0f}Mi, which is close enough to the request",
        }

    facts = {"maxPods": 110, "runningPods": pods, "free": {"cpu": "1024m", "memory": "2Gi"}}
    return {
        "metadata": {"name": name, "ownerReferences": [{"kind": "Node", "name": name, "uid": name}]},
        "spec": {"node": facts, "daemons": [entry(*each) for each in enumerate(DAEMONS)]},
    }


def agent(index: int) -> dict:
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "daemonfit-agent", "controller": True}
    return {
        "metadata": {"namespace": "daemonfit", "name": f"agent-{index}", "ownerReferences": [owner]},
        "spec": {"nodeName": node_name(index), "containers": CONTAINERS},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    }


def policy(name: str) -> dict:
    target = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": name}
    return {"metadata": {"namespace": NAMESPACE, "name": name, "generation": 1}, "spec": {"targetRef": target}}


class StandIn:
    def __init__(self, nodes: int) -> None:
        self.nodes, self._rng, self._versions = nodes, random.Random(1), itertools.count(1)
        self._objects: dict[str, bytes] = {}
        self._watches: defaultdict[str, list[asyncio.Queue]] = defaultdict(list)
        self._living, self._next = list(range(nodes)), nodes
        for index in range(nodes):
            self._add_node(index, CREATED_AT)
        for day in range(KEPT_DAYS + 1):
            self.fill_history(day, {})
        for name in DAEMONS:
            metadata, spec = {"namespace": NAMESPACE, "name": name}, {"template": {"spec": {"containers": CONTAINERS}}}
            self._store(f"{DAEMON_SETS}/{name}", {"metadata": metadata, "spec": spec})
            self._store(f"{paths.POLICIES}/{name}", policy(name))
        self._store(f"/api/v1/namespaces/daemonfit/secrets/{NAME}", {"metadata": {"name": NAME}})
        for path in CONFIGURATIONS:
            self._store(path, {"metadata": {"name": "daemonfit"}, "webhooks": [{"name": "hook", "clientConfig": {}}]})

    def get(self, path: str) -> dict:
        return json.loads(self._objects[path])

    def change_a_report(self) -> None:
        index = self._rng.choice(self._living)
        path = paths.report(node_name(index))
        self._store(path, self.get(path) | report(index, self._rng))

    def replace_a_node(self) -> None:
        """The first half of the fleet stays."""
        place = self._rng.randrange(self.nodes // 2, self.nodes)
        for path in self._paths_of(self._living[place]):
            self._announce(path, b"DELETED", self._objects.pop(path))
        self._living[place], self._next = self._next, self._next + 1
        self._add_node(self._living[place], time.time())

    def fill_history(self, day: int, data: dict[str, str]) -> None:
        self._store(history_path(day), {"metadata": {"name": history_name(day)}, "binaryData": data})

    def edit_a_policy(self) -> None:
        edited = self.get(path := f"{paths.POLICIES}/{DAEMONS[0]}")
        edited["metadata"]["generation"] += 1
        self._store(path, edited)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[tuple[str, str]]:
        """Yields its URL, and the path of a kubeconfig for it."""
        runner = web.ServerRunner(web.Server(self.handle, handler_cancellation=True))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        kubeconfig = {
            "current-context": "stand-in",
            "contexts": [{"name": "stand-in", "context": {"cluster": "stand-in", "user": "stand-in"}}],
            "clusters": [{"name": "stand-in", "cluster": {"server": url}}],
            "users": [{"name": "stand-in", "user": {"token": "none"}}],
        }
        try:
            with tempfile.NamedTemporaryFile("w") as file:
                json.dump(kubeconfig, file)
                file.flush()
                yield url, file.name
        finally:
            await runner.cleanup()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.path.removesuffix("/status").replace(f"/namespaces/{NAMESPACE}/", "/")
        if "watch" in request.query:
            return await self._watch(request, path)
        if request.method != "GET":
            return web.Response(body=self._write(request.method, path, await request.json()))
        if path == "/version":
            return web.json_response({})
        if path in self._objects:
            return web.Response(body=self._objects[path])
        is_kept = path == paths.pods("daemonfit") or request.query.get("labelSelector") == HISTORY_SELECTOR
        if path.endswith(COLLECTIONS) and not is_kept:
            return web.json_response({"metadata": {"resourceVersion": "1"}, "items": []})
        if not (items := [raw for key, raw in self._objects.items() if key.startswith(f"{path}/")]):
            return web.json_response({"message": "not found"}, status=404)
        listing = b'{"metadata":{"resourceVersion":"%d"},"items":[%b]}' % (next(self._versions), b",".join(items))
        return web.Response(body=listing)

    def _paths_of(self, index: int) -> list[str]:
        return [paths.node(node_name(index)), paths.report(node_name(index)), paths.pod("daemonfit", f"agent-{index}")]

    def _add_node(self, index: int, created_at: float) -> None:
        objects = node(index, created_at), report(index, self._rng), agent(index)
        for path, whole in zip(self._paths_of(index), objects, strict=True):
            self._store(path, whole)

    def _write(self, method: str, path: str, body: dict | list) -> bytes:
        if method != "PATCH":
            return self._store(f"{path}/{NAME}" if method == "POST" else path, body)
        stored = self.get(path)
        fields = {"status": body[-1]["value"]} if isinstance(body, list) else body
        for key in fields.keys() - {"metadata"}:
            if isinstance(fields[key], dict):
                stored[key] = {k: v for k, v in (stored.get(key, {}) | fields[key]).items() if v is not None}
            else:
                stored[key] = fields[key]
        return self._store(path, stored)

    def _store(self, path: str, whole: dict) -> bytes:
        whole["metadata"]["resourceVersion"] = str(next(self._versions))
        raw = self._objects[path] = json.dumps(whole, separators=(",", ":")).encode()
        # The watches on ConfigMaps are for others, by name.
        if "/configmaps/" not in path:
            self._announce(path, b"MODIFIED", raw)
        return raw

    def _announce(self, path: str, kind: bytes, raw: bytes) -> None:
        for events in self._watches[path.rpartition("/")[0]]:
            events.put_nowait(b'{"type":"%b","object":%b}\n' % (kind, raw))

    async def _watch(self, request: web.BaseRequest, path: str) -> web.StreamResponse:
        response, events = web.StreamResponse(), asyncio.Queue()
        self._watches[path].append(events)
        try:
            await response.prepare(request)
            async with asyncio.timeout(int(request.query["timeoutSeconds"])):
                while True:
                    await response.write(await events.get())
        except (TimeoutError, ConnectionError):
            return response
        finally:
            self._watches[path].remove(events)
