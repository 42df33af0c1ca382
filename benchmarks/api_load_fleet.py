"""The clients of `benchmarks.api_load`, and what they cost the API server. Reads the agents' token from stdin."""

import asyncio
import os
import random
import resource
import statistics
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

import psutil

from agent.daemon.node_agent import START_SPREAD
from agent.daemon.view import ClusterView
from agent.kube import paths
from agent.kube.client import Client, load_credentials
from agent.kube.decoders.policies import parse_policy
from agent.kube.errors import ApiError
from agent.kube.watch import WATCH_SECONDS
from agent.model.settings import Settings
from tests.cluster.kit import container, policy

PROJECTED_NODES = 5000
POLICIES = 10
WRITES = 50
REST_SECONDS = 10
SPREAD = min(Settings().sample_interval, START_SPREAD)


@dataclass
class Fleet:
    views: list[ClusterView] = field(default_factory=list)
    answers: list[tuple[float, int]] = field(default_factory=list)
    """The time and the status of each."""
    sync_seconds: list[float] = field(default_factory=list)

    def count_answer(self, method, status):
        self.answers.append((time.monotonic(), status))

    def pods_known(self):
        return sum(len(view.pods.items) for view in self.views)

    def knowing_policy(self, generation):
        return sum(view.policies.items["default/daemon-0"].unpacked().generation == generation for view in self.views)


class Server:
    def __init__(self, admin):
        self.admin = admin
        # The cluster's process namespace holds no other API server.
        self._process = next(each for each in psutil.process_iter() if each.name() == "kube-apiserver")

    async def cpu_seconds_during(self, work):
        before = sum(self._process.cpu_times()[:2])
        await work
        return sum(self._process.cpu_times()[:2]) - before

    def mebibytes(self):
        return self._process.memory_info().rss / 2**20

    async def rejections(self):
        lines = (await self.admin.get("/metrics")).decode().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith("apiserver_flowcontrol_rejected_"))

    async def populate(self, nodes, pods):
        async def add_nodes(names):
            for name in names:
                await self.admin.post(paths.NODES, {"metadata": {"name": name}})
                spec = {"nodeName": name, "containers": [container(requests={"cpu": "10m", "memory": "64Mi"})]}
                for n in range(pods):
                    await self.admin.post(paths.pods("default"), {"metadata": {"name": f"{name}-{n}"}, "spec": spec})

        await asyncio.gather(*(add_nodes(nodes[start::8]) for start in range(8)))
        for n in range(POLICIES):
            await self.admin.post(paths.policy("default", "any").rpartition("/")[0], policy(f"daemon-{n}"))
        # The first request for a new kind starts its cache, and may get a 429 meanwhile, however idle the server is.
        with suppress(ApiError):
            await self.admin.get(paths.REPORTS)
        await asyncio.sleep(REST_SECONDS)

    async def write_policy(self):
        """Returns its last generation."""
        for n in range(WRITES):
            spec = policy(maxAllowed={"memory": f"{1024 + n}Mi"})["spec"]["resourcePolicy"]
            written = await self.admin.patch(paths.policy("default", "daemon-0"), {"spec": {"resourcePolicy": spec}})
            await asyncio.sleep(0.1)
        return parse_policy(written).generation

    async def add_pods(self, nodes):
        for name in nodes[:WRITES]:
            spec = {"nodeName": name, "containers": [container()]}
            await self.admin.post(paths.pods("default"), {"metadata": {"generateName": "more-"}, "spec": spec})


@asynccontextmanager
async def running(credentials, nodes, spread):
    """Each agent has a client and connections of its own. Yields once all their watches are open."""
    fleet, tasks = Fleet(), []

    async def start(view):
        await asyncio.sleep(random.uniform(0, spread))
        began = time.monotonic()
        tasks.extend(asyncio.create_task(mirror.run()) for mirror in view.mirrors)
        await view.synced()
        fleet.sync_seconds.append(time.monotonic() - began)

    async with AsyncExitStack() as stack:
        for name in nodes:
            client = await stack.enter_async_context(Client(credentials, "daemonfit-agent", fleet.count_answer))
            fleet.views.append(ClusterView(client, name, lambda: None, "daemonfit"))
        try:
            async with asyncio.timeout(120):
                await asyncio.gather(*map(start, fleet.views))
                lists_and_watches = 2 * len(tasks)
                await until(lambda: sum(status == 200 for _, status in fleet.answers) >= lists_and_watches)
            yield fleet
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


async def until(condition):
    while not condition():  # noqa: ASYNC110 (nothing signals it)
        await asyncio.sleep(0.05)


async def start_fleet(stack, server, credentials, nodes, spread):
    """Returns the fleet, and the server's CPU time for its start."""
    own, rejected = time.process_time(), await server.rejections()
    starting = asyncio.create_task(stack.enter_async_context(running(credentials, nodes, spread)))
    cpu_seconds, fleet = await server.cpu_seconds_during(starting), starting.result()
    describe_start(fleet, cpu_seconds, f"Start within {spread:g} s" if spread else "Start without the agent's delay")
    print(f"  these clients' CPU {time.process_time() - own:.1f} s")
    print(f"  rejected by the server's own count: {await server.rejections() - rejected:g}")
    return fleet, cpu_seconds


def describe_start(fleet, cpu_seconds, title):
    began, statuses = fleet.answers[0][0], Counter(status for _, status in fleet.answers)
    busiest = max(Counter(int(at - began) for at, _ in fleet.answers).values())
    waits = statistics.quantiles(fleet.sync_seconds, n=100)
    print(f"{title}: {len(fleet.answers)} requests in {fleet.answers[-1][0] - began:.1f} s, at most {busiest} a second")
    print(f"  throttled {statuses[429]}; by status {dict(statuses)}; server CPU {cpu_seconds:.1f} s")
    print(f"  an agent has its lists after {waits[49]:.2f} s (median), {waits[98]:.2f} s (p99)")


async def measure(server, credentials, nodes):
    count, scale = len(nodes), PROJECTED_NODES / len(nodes)
    idle = await server.cpu_seconds_during(asyncio.sleep(REST_SECONDS))
    unwatched, memory = await server.cpu_seconds_during(server.write_policy()), server.mebibytes()

    async with AsyncExitStack() as stack:
        fleet, start = await start_fleet(stack, server, credentials, nodes, SPREAD)
        requests, watches = len(fleet.answers), count * len(fleet.views[0].mirrors)
        rest = await server.cpu_seconds_during(asyncio.sleep(REST_SECONDS))
        print(
            f"At rest: server CPU {1000 * rest / REST_SECONDS:.0f}m; without agents {1000 * idle / REST_SECONDS:.0f}m"
        )
        grown = server.mebibytes() - memory
        print(f"  {watches} watches; the server grew by {grown:.0f} MiB")

        async def write_and_deliver():
            last = await server.write_policy()
            await asyncio.wait_for(until(lambda: fleet.knowing_policy(last) == count), 60)

        fan_out = (await server.cpu_seconds_during(write_and_deliver()) - unwatched) / WRITES
        print(f"A policy write reaches all {count} agents, for {1000 * fan_out:.0f} ms more server CPU")
        known = fleet.pods_known()
        await server.add_pods(nodes)
        await asyncio.sleep(2)
        print(f"A new pod reaches {(fleet.pods_known() - known) / min(WRITES, count):g}")

    await asyncio.sleep(REST_SECONDS)
    async with AsyncExitStack() as stack:
        await start_fleet(stack, server, credentials, nodes, 0)

    print(f"Projected linearly to {PROJECTED_NODES} nodes:")
    print(f"  start: {requests * scale:.0f} requests and {start * scale:.0f} s of CPU, asked for within {SPREAD:g} s")
    renewals = watches * scale / statistics.mean(WATCH_SECONDS)
    print(f"  rest: {watches * scale:.0f} watches, {renewals:.0f} renewed a second, {grown * scale / 1024:.1f} GiB")
    print(f"  a policy write: {PROJECTED_NODES} events, {fan_out * scale:.2f} s of CPU")


async def main(agents, pods, token):
    admin = load_credentials(None)
    credentials = replace(admin, current=replace(admin.current, authorization=f"Bearer {token}"), renew=None)
    nodes = [f"node-{n}" for n in range(agents)]
    async with Client(admin, "benchmark") as client:
        server = Server(client)
        await server.populate(nodes, pods)
        print(f"{agents} agents, {agents * pods} pods, {POLICIES} policies")
        await measure(server, credentials, nodes)
    print(f"Load average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    asyncio.run(main(int(sys.argv[1]), int(sys.argv[2]), sys.stdin.read().strip()))
