"""Measures the real coordinator process against a stand-in API server with a synthetic fleet.

    python -m benchmarks.coordinator [--nodes 500 5000] [--seconds 10] [--autoscaler karpenter] [--no-churn]

Calls go out over TLS on a fixed schedule, and each is timed from when it was due, so a stall counts against every
call that it delays. The baseline is an empty answer from the stand-in. The exit status is 1 if a target is missed.

The largest fleet also has 30 days of history, and then a day's churn: 40% of its nodes are replaced, in the time that
the coordinator takes to visit each node once (a second for ten).
"""

import argparse
import asyncio
import base64
import gc
import json
import os
import random
import ssl
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import aiohttp
import psutil

from agent.cli.coordinator import AUTOSCALERS
from agent.coordinator.certificate import CONFIGURATIONS
from agent.coordinator.writers.config_maps import VISITS_PER_TURN
from agent.kube import paths
from benchmarks.coordinator_api import CONTAINERS, DAEMONS, NAMESPACE, StandIn, node_name
from benchmarks.coordinator_history import MAIN, REPLACED_SHARE, Stored, measure_stored, nodes_today, seed
from tests.kube.ports import reserved_port

CALLS_PER_SECOND = 50
REPORT_SECONDS = 300
"""Between two writes of one node's report: three times as often as an agent at rest."""
START_SECONDS = 600
MOST_MEBIBYTES, MOST_MILLISECONDS, MOST_GROWTH = 300, 20, 1.25
OBJECT_LIMIT = 2**20


class Churn(NamedTuple):
    replaced: int
    peak_mebibytes: float
    millicores: float
    baseline: list[float]
    calls: list[float]
    stored: Stored


class Cost(NamedTuple):
    nodes: int
    start_cpu: float
    refit_cpu: float
    millicores: float
    peak_mebibytes: float
    baseline: list[float]
    resting: list[float]
    refitting: list[float]
    churn: Churn | None = None


def review(nodes: int, rng: random.Random) -> bytes:
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": rng.choice(DAEMONS), "controller": True}
    spec = {"nodeName": node_name(rng.randrange(nodes)), "containers": CONTAINERS}
    pod = {"metadata": {"ownerReferences": [owner]}, "spec": spec}
    return json.dumps({"request": {"uid": "call", "namespace": NAMESPACE, "object": pod}}).encode()


def peak_mebibytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def p99(milliseconds: list[float]) -> float:
    return sorted(milliseconds)[int(0.99 * len(milliseconds))]


class Probe:
    def __init__(self, session: aiohttp.ClientSession, api: StandIn, api_url: str, process: psutil.Popen) -> None:
        self._session, self._api, self._api_url, self._process = session, api, api_url, process
        self._rng = random.Random(2)
        self._child_peak = 0.0

    async def measure(self, port: int, webhook_port: int, seconds: float) -> Cost:
        self._url, self._webhook = f"http://127.0.0.1:{port}", f"https://127.0.0.1:{webhook_port}/births"
        await self._until(lambda metrics: metrics["caches_current"] and metrics["leader"])
        start_cpu = sum(self._process.cpu_times()[:2])
        await self._until(lambda _: self._watch_child() or self._has_learned())
        if not self._child_peak:
            raise SystemExit("the process that fits models was never seen; use more nodes")
        bundle = self._api.get(CONFIGURATIONS[0])["webhooks"][0]["clientConfig"]["caBundle"]
        self._tls = ssl.create_default_context(cadata=base64.b64decode(bundle).decode())
        churn = asyncio.create_task(self._churn())
        await asyncio.gather(*(self._birth() for _ in range(10)))

        before = self._cpu()
        await asyncio.sleep(seconds)
        millicores = 1000 * (self._cpu() - before) / seconds
        baseline = await self._timed(self._nothing, seconds / 2)
        resting = await self._timed(self._birth, seconds)
        refitting: list[float] = []
        while len(refitting) < CALLS_PER_SECOND * seconds:
            self._api.edit_a_policy()
            spent = (await self._until(lambda metrics: metrics["learning"]))["learning_cpu_seconds_total"]
            ended = asyncio.create_task(self._until(lambda m, spent=spent: m["learning_cpu_seconds_total"] > spent))
            refitting += await self._timed(self._birth, START_SECONDS, ended.done)
            refit_cpu = (await ended)["learning_cpu_seconds_total"] - spent
        churn.cancel()
        peak = peak_mebibytes(self._process.pid) + self._child_peak
        return Cost(self._api.nodes, start_cpu, refit_cpu, millicores, peak, baseline, resting, refitting)

    async def through_churn(self, replaced: int, daemonfit: list[str]) -> Churn:
        api, started, before = self._api, time.monotonic(), self._cpu()
        seconds = api.nodes / VISITS_PER_TURN

        async def replace_nodes() -> None:
            for done in range(replaced):
                await asyncio.sleep(started + seconds * done / replaced - time.monotonic())
                api.replace_a_node()
                self._watch_child()

        changes, replacing = asyncio.create_task(self._churn()), asyncio.create_task(replace_nodes())
        baseline, calls = await asyncio.gather(self._timed(self._nothing, seconds), self._timed(self._birth, seconds))
        await replacing
        millicores = 1000 * (self._cpu() - before) / (time.monotonic() - started)
        # The newest nodes wait for the next round, so not all of them are in yet.
        await self._until(lambda _: nodes_today(api) >= api.nodes + replaced // 4)
        changes.cancel()
        peak = peak_mebibytes(self._process.pid) + self._child_peak
        return Churn(replaced, peak, millicores, baseline, calls, await measure_stored(api, daemonfit))

    def _watch_child(self) -> None:
        with suppress(OSError, IndexError):
            for child in self._process.children():
                if "agent.coordinator.learner" in Path(f"/proc/{child.pid}/cmdline").read_text():
                    self._child_peak = max(self._child_peak, peak_mebibytes(child.pid))

    def _has_learned(self) -> bool:
        stored = (self._api.get(f"{paths.POLICIES}/{name}") for name in DAEMONS)
        return all(each.get("status", {}).get("fleet", {}).get("rules") for each in stored)

    def _cpu(self) -> float:
        return sum(self._process.cpu_times()[:4])

    async def _churn(self) -> None:
        while True:
            self._api.change_a_report()
            await asyncio.sleep(REPORT_SECONDS / self._api.nodes)

    async def _until(self, condition: Callable[[dict[str, float]], object]) -> dict[str, float]:
        async with asyncio.timeout(START_SECONDS):
            while self._process.poll() is None:
                with suppress(aiohttp.ClientError):
                    async with self._session.get(f"{self._url}/metrics") as response:
                        lines = (await response.text()).replace("daemonfit_coordinator_", "").splitlines()
                    metrics = {line.split()[0]: float(line.split()[-1]) for line in lines if line[0] != "#"}
                    if condition(metrics):
                        return metrics
                await asyncio.sleep(0.2)
        raise SystemExit("the coordinator has exited")

    async def _timed(self, call: Callable, seconds: float, stop: Callable[[], bool] = lambda: False) -> list[float]:
        async def timed(due: float) -> float:
            await call()
            return 1000 * (time.monotonic() - due)

        started, calls = time.monotonic(), []
        while len(calls) < seconds * CALLS_PER_SECOND and not stop():
            due = started + len(calls) / CALLS_PER_SECOND
            await asyncio.sleep(due - time.monotonic())
            calls.append(asyncio.create_task(timed(due)))
        return await asyncio.gather(*calls)

    async def _birth(self) -> None:
        body, host = review(self._api.nodes // 2, self._rng), "daemonfit-coordinator.daemonfit.svc"
        async with self._session.post(self._webhook, data=body, ssl=self._tls, server_hostname=host) as response:
            if "patch" not in (await response.json())["response"]:
                raise SystemExit("the webhook did not size a pod")

    async def _nothing(self) -> None:
        async with self._session.get(self._api_url + paths.pods()) as response:
            await response.read()


async def measure(nodes: int, seconds: float, autoscaler: str, replaced: int = 0) -> Cost:
    api = StandIn(nodes)
    if replaced:
        seed(api, replaced)
    gc.freeze()  # This process's own pauses would count as the webhook's.
    async with api.serving() as (url, kubeconfig):
        port, webhook_port = reserved_port(), reserved_port()
        flags = [f"--kubeconfig={kubeconfig}", f"--autoscaler={autoscaler}", f"--listen=127.0.0.1:{port}"]
        command = [sys.executable, "-c", MAIN, "coordinator", *flags, f"--webhook-listen=127.0.0.1:{webhook_port}"]
        process = psutil.Popen(command, stdout=subprocess.DEVNULL)
        try:
            # As the API server does, it keeps its connections: a new one for each delayed call would add handshakes.
            async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit_per_host=10)) as session:
                probe = Probe(session, api, url, process)
                cost = await probe.measure(port, webhook_port, seconds)
                daemonfit = [sys.executable, "-c", MAIN, flags[0]]
                return cost._replace(churn=await probe.through_churn(replaced, daemonfit)) if replaced else cost
        finally:
            process.terminate()
            await asyncio.to_thread(process.wait)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--seconds", type=float, default=10, help="of each phase")
    parser.add_argument("--autoscaler", choices=AUTOSCALERS, default="karpenter")
    parser.add_argument("--no-churn", action="store_true", help="leave out the history and the day's churn")
    args = parser.parse_args()
    if min(args.nodes) < 100 or args.seconds < 1:
        parser.error("it takes at least 100 nodes and 1 second")
    replaced = {} if args.no_churn else {max(args.nodes): round(REPLACED_SHARE * max(args.nodes))}
    costs = [asyncio.run(measure(n, args.seconds, args.autoscaler, replaced.get(n, 0))) for n in sorted(args.nodes)]

    print(f"Synthetic fleet, {len(DAEMONS)} daemons a node, stand-in API server, --autoscaler {args.autoscaler}")
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}; latency means little on a busy machine")
    print("nodes  peak RSS  CPU: start   refit  no calls  p99: baseline  webhook  while refitting")
    for cost in costs:
        print(
            f"{cost.nodes:5} {cost.peak_mebibytes:5.0f} MiB {cost.start_cpu:9.1f} s {cost.refit_cpu:5.1f} s"
            f" {cost.millicores:8.0f}m {p99(cost.baseline):11.1f} ms {p99(cost.resting):5.1f} ms"
            f" {p99(cost.refitting):13.1f} ms"
        )
    first, last = costs[0], costs[-1]
    growth = max(getattr(last, name) / getattr(first, name) for name in ("start_cpu", "refit_cpu", "peak_mebibytes"))
    targets = {
        f"under {MOST_MEBIBYTES} MiB": last.peak_mebibytes < MOST_MEBIBYTES,
        f"p99 under {MOST_MILLISECONDS} ms": all(
            max(p99(c.resting), p99(c.refitting)) < MOST_MILLISECONDS for c in costs
        ),
        "at most linear growth": growth <= MOST_GROWTH * last.nodes / first.nodes,
    }
    if churn := last.churn:
        stored = churn.stored
        print(f"With 30 days of history, while {churn.replaced} of {last.nodes} nodes are replaced:")
        print(f"  peak RSS {churn.peak_mebibytes:.0f} MiB, CPU with calls {churn.millicores:.0f}m")
        print(f"  p99: baseline {p99(churn.baseline):.1f} ms, webhook {p99(churn.calls):.1f} ms")
        print(f"  largest stored object {stored.largest_bytes / 1024:.0f} KiB, all {stored.total_bytes / 1024:.0f} KiB")
        print(f"  {stored.nodes_today} nodes stored today; report --since 30d takes {stored.report_cpu:.1f} s of CPU")
        targets |= {
            f"under {MOST_MEBIBYTES} MiB with churn": churn.peak_mebibytes < MOST_MEBIBYTES,
            f"p99 under {MOST_MILLISECONDS} ms with churn": p99(churn.calls) < MOST_MILLISECONDS,
            "no object above half of the size limit": stored.largest_bytes < OBJECT_LIMIT / 2,
        }
    for target, met in targets.items():
        print(f"{target}: {'met' if met else 'MISSED'}")
    return int(not all(targets.values()))


if __name__ == "__main__":
    sys.exit(main())
