"""Runs the coordinator through a rollout, and prints its `Cost` as JSON. It is run in the cluster's network.

python -m benchmarks.coordinator_probe NODES ROLLOUT_NODES AUTOSCALER
"""

import asyncio
import base64
import gc
import itertools
import json
import os
import random
import ssl
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import aiohttp
import msgspec
import psutil
from prometheus_client.parser import text_string_to_metric_families

from agent.coordinator.certificate import CONFIGURATIONS, NAME
from agent.kube import paths
from agent.kube.client import Client, Patch, load_credentials
from agent.kube.decoders.daemon_sets import parse_daemon_set, pod_manifest
from agent.kube.retrying_client import RetryingClient
from agent.model.daemon_set import DaemonSet
from agent.model.pod import TEMPLATE_ANNOTATION
from agent.model.wire import format_time
from agent.sizing.state.template import NET_ANNOTATION
from benchmarks.commands import MAIN
from benchmarks.coordinator_fleet import (
    DAEMONS,
    HOME,
    NAMESPACE,
    PREEMPTING,
    WEBHOOK_PORT,
    entry,
    for_each,
    node_name,
    set_counts,
)
from tests.testbed import network
from tests.testbed.sandbox import PROJECT

CALLS_PER_SECOND = 50
NODES_PER_SECOND = 10
"""In a rollout. By default the DaemonSet controller may send 20 requests a second, and it takes two for each node."""
REST_SECONDS = 10
LISTING_CALLS = 20
REPORT_SECONDS = 900
"""Between two writes of one node's report, as of an agent at rest."""
PATIENCE_SECONDS = 300
METRICS = "http://127.0.0.1:9644/metrics"


class Call(NamedTuple):
    late: float
    """The milliseconds by which the caller itself was late. They count in `took` too."""
    took: float


class Cost(msgspec.Struct):
    nodes: int
    start_cpu: float = 0
    refit_cpu: float = 0
    resting_millicores: float = 0
    rollout_millicores: float = 0
    rollout_seconds: float = 0
    own_mebibytes: float = 0
    child_mebibytes: float = 0
    resting: list[Call] = []
    rolling: list[Call] = []
    listing: list[Call] = []
    """For a daemon that may preempt, the webhook waits for the API server to list the node's pods."""
    unsized: int = 0
    """The pods of the rollout that the webhook did not size."""
    netted: int = 0
    """The entries of the admission net."""
    errors: float = 0

    @property
    def mebibytes(self) -> float:
        return self.own_mebibytes + self.child_mebibytes


class Probe:
    def __init__(self, api: Client, session: aiohttp.ClientSession, process: psutil.Popen, nodes: int) -> None:
        self._api, self._session, self._process, self._nodes = api, session, process, nodes
        self._rng, self._cost = random.Random(nodes), Cost(nodes)
        self._daemon_sets: dict[str, DaemonSet] = {}

    async def measure(self, rollout_nodes: int) -> Cost:
        cost = self._cost
        watching = asyncio.create_task(self._watch_child())
        await self._until(lambda metrics: metrics["caches_current"] and metrics["leader"], "its caches")
        cost.start_cpu = self._cpu()
        await self._settle()
        gc.freeze()  # This process's own pauses would count as the webhook's.
        await self._beside(self._at_rest(), self._change_reports())
        await self._beside(self._rollout(rollout_nodes), self._change_reports())
        watching.cancel()
        cost.own_mebibytes, cost.errors = peak_mebibytes(self._process.pid), (await self._metrics())["errors_total"]
        cost.netted = sum(len(each["spec"]["nodes"]) for each in await self._list(paths.held_sizes()))
        if not cost.child_mebibytes:
            raise SystemExit("the process that fits models was never seen; use more nodes")
        return cost

    async def _settle(self) -> None:
        """Waits for the generated policies, the rules, the net's entries and the certificate."""
        await self._until(lambda metrics: metrics["learning_cpu_seconds_total"], "the first fit")
        async with asyncio.timeout(PATIENCE_SECONDS):
            while True:
                learned = [each.get("status", {}).get("fleet", {}) for each in await self._list(paths.POLICIES)]
                is_netted = sum(each.get("net", False) for each in learned) >= len(PREEMPTING)
                webhook = json.loads(await self._api.get(CONFIGURATIONS[0]))["webhooks"][0]["clientConfig"]
                if is_netted and sum("rules" in each for each in learned) >= len(DAEMONS) and "caBundle" in webhook:
                    break
                await asyncio.sleep(1)
        self._tls = ssl.create_default_context(cadata=base64.b64decode(webhook["caBundle"]).decode())
        for name in DAEMONS:
            self._daemon_sets[name] = parse_daemon_set(await self._api.get(paths.daemon_set(NAMESPACE, name)))
        await asyncio.gather(*(self._call() for _ in range(10)))

    async def _at_rest(self) -> None:
        before = self._cpu()
        await asyncio.sleep(REST_SECONDS)
        self._cost.resting_millicores = 1000 * (self._cpu() - before) / REST_SECONDS
        await self._beside(asyncio.sleep(REST_SECONDS), self._keep_calling(self._cost.resting))
        for _ in range(LISTING_CALLS):
            self._cost.listing.append(await self._timed(time.monotonic(), PREEMPTING))

    async def _rollout(self, rollout_nodes: int) -> None:
        """Plays the DaemonSet's controller, the scheduler and the agents. Meanwhile the rules are fitted anew."""
        api, cost, path = self._api, self._cost, paths.daemon_set(NAMESPACE, DAEMONS[0])
        revision, done = f"{self._rng.getrandbits(36):09x}", itertools.count(1)
        image = [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": f"daemon:{revision}"}]
        daemon_set = parse_daemon_set(await api.patch(path, image, Patch.JSON))
        started, before = time.monotonic(), self._cpu()

        async def replace_pod(index: int) -> None:
            await asyncio.sleep(started + index / NODES_PER_SECOND - time.monotonic())
            manifest = new_pod(daemon_set, index, revision)
            pod = json.loads(await api.post(paths.pods(NAMESPACE), manifest))["metadata"]
            annotations = pod.get("annotations", {})
            cost.unsized += NET_ANNOTATION in annotations or TEMPLATE_ANNOTATION not in annotations
            binding = {"metadata": {"name": pod["name"]}, "target": {"kind": "Node", "name": node_name(index)}}
            await api.post(f"{paths.pod(NAMESPACE, pod['name'])}/binding", binding)
            own = {"pod": pod["name"], "podUid": pod["uid"], "revision": revision}
            await self._report(index, DAEMONS[0], own | {"createdAt": format_time(time.time())})
            if (updated := next(done)) % NODES_PER_SECOND == 0 or updated == rollout_nodes:
                await set_counts(api, path, self._nodes, updated)

        async def refit() -> None:
            spent = (await self._until(lambda metrics: not metrics["learning"], "a fit"))["learning_cpu_seconds_total"]
            edit = {"spec": {"updatePolicy": {"minReplicas": self._nodes // 10}}}
            await api.patch(f"{paths.CLUSTER_POLICIES}/default", edit)
            after = await self._until(lambda metrics: metrics["learning_cpu_seconds_total"] > spent, "a refit")
            cost.refit_cpu = after["learning_cpu_seconds_total"] - spent

        both = asyncio.gather(for_each(range(rollout_nodes), replace_pod), refit())
        await self._beside(both, self._keep_calling(cost.rolling))
        cost.rollout_seconds = time.monotonic() - started
        cost.rollout_millicores = 1000 * (self._cpu() - before) / cost.rollout_seconds

    async def _change_reports(self) -> None:
        while True:
            changed = self._report(self._rng.randrange(self._nodes), self._rng.choice(DAEMONS[1:]), {})
            await asyncio.gather(changed, asyncio.sleep(REPORT_SECONDS / self._nodes))

    async def _report(self, index: int, daemon: str, fields: dict) -> None:
        value = entry(index, daemon, self._rng, time.time()) | fields
        patch = [{"op": "replace", "path": f"/spec/daemons/{DAEMONS.index(daemon)}", "value": value}]
        await self._api.patch(paths.report(node_name(index)), patch, Patch.JSON, fieldValidation="Ignore")

    async def _keep_calling(self, calls: list[Call]) -> None:
        """Times each call from when it was due, so that a stall counts against every call that it delays."""

        async def call(due: float) -> None:
            calls.append(await self._timed(due, DAEMONS[: -len(PREEMPTING)]))

        started = time.monotonic()
        async with asyncio.TaskGroup() as group:
            for number in itertools.count():
                due = started + number / CALLS_PER_SECOND
                await asyncio.sleep(due - time.monotonic())
                group.create_task(call(due))

    async def _timed(self, due: float, daemons: list[str]) -> Call:
        late = time.monotonic() - due
        await self._call(self._rng.choice(daemons))
        return Call(1000 * late, 1000 * (time.monotonic() - due))

    async def _call(self, daemon: str = DAEMONS[0]) -> None:
        pod = new_pod(self._daemon_sets[daemon], self._rng.randrange(self._nodes), "5d9c7b6f4")
        body = msgspec.json.encode({"request": {"uid": "call", "namespace": NAMESPACE, "object": pod}})
        url, host = f"https://127.0.0.1:{WEBHOOK_PORT}/births", f"{NAME}.{HOME}.svc"
        async with self._session.post(url, data=body, ssl=self._tls, server_hostname=host) as response:
            if "patch" not in (await response.json())["response"]:
                raise RuntimeError(f"the webhook did not size a pod of {daemon}")

    async def _watch_child(self) -> None:
        while True:
            with suppress(OSError, IndexError, psutil.Error):
                for child in self._process.children():
                    if "agent.coordinator.learner" in child.cmdline():
                        self._cost.child_mebibytes = max(self._cost.child_mebibytes, peak_mebibytes(child.pid))
            await asyncio.sleep(0.1)

    def _cpu(self) -> float:
        return sum(self._process.cpu_times()[:4])

    async def _list(self, path: str) -> list[dict]:
        return await self._api.list(path, json.loads)

    async def _metrics(self) -> Counter[str]:
        """Returns each metric's sum over its labels."""
        async with self._session.get(METRICS) as response:
            families, sums = text_string_to_metric_families(await response.text()), Counter()
        for sample in (sample for family in families for sample in family.samples):
            sums[sample.name.removeprefix("daemonfit_coordinator_")] += sample.value
        return sums

    async def _until(self, condition: Callable[[Counter[str]], object], what: str) -> Counter[str]:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(aiohttp.ClientError):
                if condition(metrics := await self._metrics()):
                    return metrics
            await asyncio.sleep(1)
        raise RuntimeError(f"the coordinator did not get as far as {what}")

    @staticmethod
    async def _beside(work: Awaitable[object], endless: Coroutine[None, None, None]) -> None:
        async with asyncio.TaskGroup() as group:
            task = group.create_task(endless)
            await work
            task.cancel()


def new_pod(daemon_set: DaemonSet, index: int, revision: str) -> dict:
    pod = pod_manifest(daemon_set, node_name(index), revision)
    pod["metadata"]["labels"]["pod-template-generation"] = "1"
    if daemon_set.pod.priority:
        pod["spec"]["priority"] = daemon_set.pod.priority
    return pod


def peak_mebibytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def start_coordinator(token: str, folder: Path, autoscaler: str) -> psutil.Popen:
    """It logs in as its pod would. A kubeconfig would load a large package that the image leaves out."""
    [cluster] = json.loads(Path(os.environ["KUBECONFIG"]).read_text())["clusters"]
    (folder / "ca.crt").write_bytes(base64.b64decode(cluster["cluster"]["certificate-authority-data"]))
    (folder / "token").write_text(token)
    program = f"import agent.kube.credentials as c; c.SERVICE_ACCOUNT = c.Path({str(folder)!r}); {MAIN}"
    env = os.environ | {"PYTHONPATH": str(PROJECT), "KUBERNETES_SERVICE_HOST": network.GATEWAY}
    command = [sys.executable, "-c", program, "coordinator", f"--autoscaler={autoscaler}"]
    return psutil.Popen(command, stdout=subprocess.DEVNULL, env=env)


async def measure(nodes: int, rollout_nodes: int, autoscaler: str) -> Cost:
    # As the API server does, it keeps its connections: a new one for each delayed call would add handshakes.
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit_per_host=10))
    async with session, RetryingClient(load_credentials(None), "benchmark") as api:
        token = json.loads(await api.post(f"/api/v1/namespaces/{HOME}/serviceaccounts/{NAME}/token", {}))
        with tempfile.TemporaryDirectory() as folder:
            process = start_coordinator(token["status"]["token"], Path(folder), autoscaler)
            try:
                return await Probe(api, session, process, nodes).measure(rollout_nodes)
            finally:
                process.terminate()
                await asyncio.to_thread(process.wait)


if __name__ == "__main__":
    print(msgspec.json.encode(asyncio.run(measure(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]))).decode())
