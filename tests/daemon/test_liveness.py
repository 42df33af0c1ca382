"""`/healthz` follows the agent's loop. The API server is a stand-in with nothing in it."""

import asyncio
import sys
from contextlib import closing

import aiohttp

from agent.daemon import node_agent
from agent.daemon.publish.metrics import Counters
from agent.daemon.reconciler import AgentOptions
from agent.daemon.web.server import serving
from agent.host.output import LineWriter
from agent.kube.client import Client
from agent.kube.credentials import Credentials
from agent.model.settings import Settings
from tests.host.fake_trees import Tree
from tests.kube.ports import reserved_port
from tests.kube.stand_in import PATIENCE, standing_in


async def list_nothing(server):
    while True:
        exchange = await server.next()
        if not exchange.is_watch:
            exchange.list(1)


async def await_health(port, status):
    async with asyncio.timeout(PATIENCE), aiohttp.ClientSession() as session:
        while True:
            async with session.get(f"http://127.0.0.1:{port}/healthz") as response:
                if response.status == status:
                    return await response.text()
            await asyncio.sleep(0.02)


async def test_healthz_fails_while_the_loop_is_stalled(monkeypatch, tmp_path):
    tree, port, counters = Tree(tmp_path / "cgroup", "v2"), reserved_port(), Counters()
    options = AgentOptions(
        node_name="node", cgroup_root=tree.root, state_dir=tmp_path / "state", settings=Settings(sample_interval=0.05)
    )
    monkeypatch.setattr(node_agent, "STALLED_SECONDS", 0.5)
    monkeypatch.setattr(node_agent, "PASS_PAUSE", 3600)
    with closing(LineWriter(sys.stdout.fileno())) as out:
        async with standing_in() as server, Client(Credentials(server.url), "test") as client:
            agent = node_agent.Agent(options, client, counters, out)
            async with serving(agent, counters.registry, "127.0.0.1", port):
                assert await await_health(port, 200) == "ok\n"
                tasks = [asyncio.create_task(each) for each in (list_nothing(server), agent.run())]
                try:
                    assert "the loop has not run for" in await await_health(port, 503)
                finally:
                    for task in tasks:
                        task.cancel()
                    await asyncio.wait(tasks)
