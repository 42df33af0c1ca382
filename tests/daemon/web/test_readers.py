"""Many slow readers, over real sockets."""

import asyncio
import socket
from contextlib import suppress

import aiohttp
import pytest
from prometheus_client import CollectorRegistry

from agent.daemon.web import server
from tests.kube.ports import reserved_port
from tests.kube.stand_in import PATIENCE

PAGE = "x" * 2**20


class Observed:
    def __init__(self):
        self.renders = 0

    def why_not_alive(self):
        return None

    def status(self):
        return {"renders": self.renders}

    def page(self):
        self.renders += 1
        return PAGE


@pytest.fixture
async def served():
    agent, port, sockets = Observed(), reserved_port(), []

    async def stall(request=b"GET / HTTP/1.1\r\nHost: node\r\n\r\n"):
        """A reader that asks, and takes nothing."""
        sockets.append(reader := socket.socket())
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        reader.setblocking(False)
        await asyncio.get_running_loop().sock_connect(reader, ("127.0.0.1", port))
        reader.send(request)
        return reader

    async with server.serving(agent, CollectorRegistry(), "127.0.0.1", port):
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session:
            yield agent, stall, session
        for reader in sockets:
            reader.close()


async def until_status(session, path, status):
    async with asyncio.timeout(PATIENCE):
        while True:
            async with session.get(path) as response:
                if response.status == status:
                    return await response.text()
            await asyncio.sleep(0.02)


async def is_hung_up(reader):
    with suppress(ConnectionError):
        async with asyncio.timeout(PATIENCE):
            while await asyncio.get_running_loop().sock_recv(reader, 2**16):
                pass
    return True


async def test_slow_readers_of_the_page_are_limited_and_hold_up_no_other_path(served, monkeypatch):
    monkeypatch.setattr(server, "READ_SECONDS", 600)
    agent, stall, session = served
    for _ in range(server.READERS + 20):
        await stall()
    assert await until_status(session, "/", 503) == "too many readers\n"
    assert await until_status(session, "/healthz", 200) == "ok\n"
    assert await until_status(session, "/status", 200)
    assert agent.renders <= server.READERS


async def test_a_reader_that_takes_too_long_gives_way(served, monkeypatch):
    monkeypatch.setattr(server, "READERS", 1)
    monkeypatch.setattr(server, "READ_SECONDS", 2)
    agent, stall, session = served
    slow = await stall()
    while not agent.renders:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    monkeypatch.setattr(server, "READ_SECONDS", 600)
    assert await until_status(session, "/", 200) == PAGE
    assert await is_hung_up(slow)


async def test_the_oldest_connections_give_way_to_a_probe(served):
    _, stall, session = served
    idle = [await stall(b"GET /") for _ in range(server.CONNECTIONS + 1)]
    assert await until_status(session, "/healthz", 200) == "ok\n"
    assert await is_hung_up(idle[0])
