import asyncio
import json
import socket

import pytest

from agent.kube import client as client_module
from agent.kube.client import Client, Patch
from agent.kube.credentials import Credentials
from agent.kube.decoders.nodes import parse_node
from agent.kube.errors import ApiError, Cause
from tests.kube.stand_in import skip_ahead, until


async def failure(call):
    with pytest.raises(ApiError) as raised:
        await call
    return raised.value


@pytest.mark.parametrize("kind", Patch)
async def test_a_patch(server, client, counted, kind):
    assert await server.serve(client.patch("/a%2Fb", {"x": 1}, kind, dryRun="All"), b"done") == b"done"
    (sent,) = server.exchanges
    assert (sent.request.raw_path, sent.body) == ("/a%2Fb?dryRun=All", b'{"x":1}')
    assert (sent.request.content_type, sent.request.headers["User-Agent"]) == (kind, "test/1")
    assert counted == [("PATCH", 200)]


async def test_a_refusal_carries_its_causes(server, client, counted):
    details = {"causes": [{"reason": "DisruptionBudget", "message": "needs 2"}], "retryAfterSeconds": 10}
    error = await failure(server.serve(client.post("/x", {}), {"message": "no", "details": details}, 429))
    assert (error.status, error.message, error.retry_after) == (429, "no", 10)
    assert error.causes == (Cause("DisruptionBudget", "needs 2"),)
    assert counted == [("POST", 429)]


@pytest.mark.parametrize(("header", "expected"), [("7", 7), ("99999999999", 300), ("tomorrow", None)])
async def test_a_proxys_error_page(server, client, header, expected):
    error = await failure(server.serve(client.get("/x"), b"<p>bad\n gateway", 502, {"Retry-After": header}))
    assert (error.status, error.message, error.retry_after) == (502, "<p>bad gateway", expected)


async def test_a_redirect_is_not_followed(server, client):
    error = await failure(server.serve(client.get("/x"), status=302, headers={"Location": "/elsewhere"}))
    assert (error.status, len(server.exchanges)) == (302, 1)


@pytest.mark.parametrize("method", ["post", "patch", "put", "delete"])
async def test_a_write_whose_connection_drops_is_not_sent_again(server, client, counted, method):
    await server.serve(client.get("/keeps-the-connection"))
    call = asyncio.create_task(getattr(client, method)("/x", {}))
    (await server.next()).drop()
    assert (await failure(call)).status == 0
    assert (len(server.exchanges), counted[-1]) == (2, (method.upper(), 0))


@pytest.mark.parametrize("starts_answering", [False, True])
async def test_a_silent_server_times_out(server, client, counted, starts_answering):
    call = asyncio.create_task(client.get("/x"))
    exchange = await server.next()
    if starts_answering:
        await exchange.write(b"{")
        await until(lambda: counted == [("GET", 200)])
    skip_ahead(client_module.REQUEST_TIMEOUT + 1)
    error = await failure(call)
    assert (error.status, error.message) == (0, "GET /x timed out")


async def test_a_refused_connection():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        async with Client(Credentials(f"http://127.0.0.1:{unlistening.getsockname()[1]}"), "test") as client:
            assert (await failure(client.get("/x"))).status == 0


async def test_a_huge_response_is_refused(server, client, monkeypatch):
    monkeypatch.setattr("agent.kube.client.MAX_OBJECT_BYTES", 2**20)
    assert "limit of 1 MiB" in (await failure(server.serve(client.get("/x"), b"x" * 2**21))).message


async def test_a_list_is_paged_and_skips_bad_items(server, client, caplog):
    call = asyncio.create_task(client.list("/nodes", parse_node, labelSelector="a=b", resourceVersion="0"))
    (await server.next()).list(5, {"metadata": {"name": "a"}}, {"metadata": {"name": 1}}, **{"continue": "a+b="})
    second = await server.next()
    second.list(5, {"metadata": {"name": "b"}})
    assert [node.name for node in await call] == ["a", "b"]
    assert second.query == {"labelSelector": "a=b", "limit": "500", "continue": "a+b="}
    assert "metadata.name" in caplog.text


@pytest.mark.parametrize("body", [b'{"items":[{"a":1},{"a"', b"<html>", b"{}", b""])
async def test_a_broken_list_is_not_taken_for_a_short_one(server, client, body):
    assert (await failure(server.serve(client.list("/x", json.loads), body))).status == 0


async def test_lookups_wait_for_a_slot_and_writes_do_not(server):
    async with Client(Credentials(server.url), "test/1", max_lookups=1) as client:
        lookups = asyncio.gather(client.get("/first"), client.list("/second", parse_node))
        first = await server.next()
        await server.serve(client.patch("/write", {}))
        assert [exchange.request.path for exchange in server.exchanges] == ["/first", "/write"]
        first.answer(b"one")
        (await server.next()).list(1)
        assert await lookups == [b"one", []]
