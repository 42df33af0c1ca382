import asyncio
import json

import pytest

from agent.kube import client as client_module
from agent.kube import watch
from agent.kube.watch import Mirror
from tests.kube.objects import encoded
from tests.kube.stand_in import skip_ahead, until


def thing(name, version, value="x"):
    return {"metadata": {"namespace": "ns", "name": name, "resourceVersion": str(version)}, "value": value}


def parse(raw):
    if (value := json.loads(raw)["value"]) == "bad":
        raise ValueError("value: is bad")
    return value


@pytest.fixture
def changes():
    return []


@pytest.fixture(autouse=True)
def failure_counts(monkeypatch):
    """Replaces each back-off by a note of how many failures it was for."""
    counts = []
    monkeypatch.setattr(watch, "jittered_delay", lambda failures, base, cap: counts.append(failures) or 0.0)
    monkeypatch.setattr(watch, "ABSENT_RETRY", 0.0)
    return counts


@pytest.fixture
async def start(client, changes):
    tasks = []

    def start(**options):
        options.setdefault("on_change", lambda *change: changes.append(change))
        mirror = Mirror(client, "/things", parse, params={"fieldSelector": "a=b"}, **options)
        tasks.append(asyncio.create_task(mirror.run()))
        return mirror

    yield start
    for task in tasks:
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task


@pytest.fixture
async def mirror(start):
    return start()


@pytest.fixture
async def stream(server, mirror, changes):
    """The watch that follows a list of `a` at version 10."""
    (await server.next()).list(10, thing("a", 5, "first"))
    stream = await server.next()
    changes.clear()
    return stream


async def resumed(server, stream, version):
    """Ends a watch cleanly. All its events have been handled by the time that the next one begins."""
    await stream.event("BOOKMARK", {"metadata": {"resourceVersion": str(version)}})
    await stream.end()
    following = await server.next()
    assert (following.is_watch, following.query["resourceVersion"]) == (True, str(version))
    return following


async def test_lists_once_and_then_watches(server, mirror, stream, changes, failure_counts):
    assert server.exchanges[0].query == {"fieldSelector": "a=b", "limit": "500", "resourceVersion": "0"}
    assert {
        "fieldSelector": "a=b",
        "resourceVersion": "10",
        "allowWatchBookmarks": "true",
    }.items() <= stream.query.items()
    assert (mirror.synced.is_set(), mirror.healthy, mirror.items) == (True, True, {"ns/a": "first"})
    await stream.event("ADDED", thing("b", 11, "new"))
    await stream.event("MODIFIED", thing("b", 12, "new"))
    await stream.event("MODIFIED", thing("b", 13, "newer"))
    await stream.event("DELETED", thing("a", 14))
    await resumed(server, stream, 20)
    assert changes == [(None, "new"), ("new", "newer"), ("first", None)]
    assert (mirror.items, mirror.healthy, failure_counts) == ({"ns/b": "newer"}, True, [])


@pytest.mark.parametrize("as_event", [False, True])
@pytest.mark.parametrize(
    "status", [{"code": 410}, {"code": 504, "details": {"causes": [{"reason": "ResourceVersionTooLarge"}]}}]
)
async def test_a_lost_version_leads_to_a_consistent_list(server, mirror, stream, changes, status, as_event):
    if as_event:
        await stream.event("ERROR", status)
    else:
        stream.answer(status, status["code"])
    relist = await server.next()
    assert (relist.is_watch, "resourceVersion" in relist.query, mirror.healthy) == (False, False, False)
    relist.list(30, thing("b", 25, "new"))
    assert (await server.next()).query["resourceVersion"] == "30"
    assert (changes, mirror.healthy) == ([(None, "new"), ("first", None)], True)


async def test_an_outage_backs_off_and_resumes_without_a_list(server, mirror, stream, failure_counts):
    for status in (500, 503, 401, 403):
        stream.answer({}, status)
        stream = await server.next()
        assert (stream.query["resourceVersion"], mirror.healthy, mirror.items) == ("10", False, {"ns/a": "first"})
    assert failure_counts == [1, 2, 3, 4]
    await stream.write()
    await until(lambda: mirror.healthy)


async def test_a_lasting_watch_ends_the_run_of_failures(server, mirror, stream, failure_counts, monkeypatch):
    monkeypatch.setattr(watch, "STABLE_SECONDS", 0.0)
    monkeypatch.setattr(watch, "SETTLE_SECONDS", 0.01)
    stream.answer({}, 500)
    stream = await server.next()
    await stream.write()
    await until(lambda: mirror.healthy)
    stream.drop()
    await server.next()
    assert failure_counts == [1, 1]


async def test_retry_after_is_honoured(server, stream, caplog):
    stream.answer({}, 429, {"Retry-After": "120"})
    await until(lambda: "trying again in 120.0s" in caplog.text)
    assert len(server.exchanges) == 2


async def test_a_watch_that_ends_at_once_is_backed_off(server, stream, failure_counts, monkeypatch):
    monkeypatch.setattr(watch, "SETTLE_SECONDS", 600)
    await resumed(server, await resumed(server, stream, 10), 10)
    assert failure_counts == [1, 2]


async def test_a_silent_connection_is_replaced(server, mirror, stream, counted):
    silent = await resumed(server, stream, 11)
    await silent.write()
    await until(lambda: len(counted) == len(server.exchanges))
    skip_ahead(int(silent.query["timeoutSeconds"]) + client_module.WATCH_GRACE + 1)
    assert ((await server.next()).query["resourceVersion"], mirror.healthy) == ("11", False)


async def test_an_event_cut_short_is_asked_for_again(server, mirror, stream):
    await stream.event("ADDED", thing("b", 11))
    await stream.write(b'{"type":"ADDED","obj')
    await until(lambda: "ns/b" in mirror.items)
    stream.drop()
    assert (await server.next()).query["resourceVersion"] == "11"


async def test_a_large_event(server, mirror, stream):
    await stream.event("ADDED", thing("b", 11, "x" * 5_000_000))
    await resumed(server, stream, 12)
    assert len(mirror.items["ns/b"]) == 5_000_000


@pytest.mark.parametrize(("data", "message"), [(b"x" * 2000, "above the limit"), (b"<html>\n", "unreadable")])
async def test_an_unusable_event_is_passed_by_a_list(
    server, stream, failure_counts, monkeypatch, caplog, data, message
):
    monkeypatch.setattr("agent.kube.client.MAX_OBJECT_BYTES", 1000)
    await stream.write(data)
    assert not (await server.next()).is_watch
    assert failure_counts == [1]
    assert message in caplog.text


async def test_a_failed_list_removes_nothing(server, mirror, stream):
    stream.answer({}, 410)
    (await server.next()).list(30, thing("b", 25), **{"continue": "more"})
    (await server.next()).answer({}, 410)
    assert "continue" not in (await server.next()).query
    assert ("ns/a" in mirror.items, mirror.healthy) == (True, False)


async def test_an_unreadable_object_is_logged_once_and_listed(server, mirror, stream, changes, caplog):
    await stream.event("MODIFIED", thing("a", 11, "bad"))
    await stream.event("MODIFIED", thing("a", 12, "bad"))
    stream = await resumed(server, stream, 13)
    assert (mirror.items, mirror.unreadable, changes) == ({}, {"ns/a": "value: is bad"}, [("first", None)])
    assert caplog.text.count("is bad") == 1
    await stream.event("DELETED", thing("a", 14, "bad"))
    await resumed(server, stream, 15)
    assert mirror.unreadable == {}


async def test_older_events_do_not_undo_a_stored_write(server, mirror, stream, changes):
    assert mirror.store(encoded(thing("a", 100, "written"))) == "written"
    await stream.event("MODIFIED", thing("a", 98, "older"))
    await stream.event("DELETED", thing("a", 99))
    await stream.event("ADDED", thing("a", 100, "written"))
    await stream.event("MODIFIED", thing("a", 101, "later"))
    await resumed(server, stream, 102)
    assert changes == [("first", "written"), ("written", "later")]


async def test_a_late_response_does_not_undo_newer_events(server, mirror, stream):
    await stream.event("DELETED", thing("a", 12))
    await resumed(server, stream, 13)
    assert mirror.store(encoded(thing("a", 11, "written"))) == "written"
    assert mirror.items == {}


async def test_a_write_during_a_list_survives_it(server, mirror, stream):
    stream.answer({}, 410)
    relist = await server.next()
    mirror.store(encoded(thing("a", 31, "written")))
    mirror.store(encoded(thing("b", 32, "created")))
    relist.list(30, thing("a", 20, "older"))
    await server.next()
    assert mirror.items == {"ns/a": "written", "ns/b": "created"}


async def test_versions_that_go_back_after_a_restore_are_followed(server, mirror, stream):
    mirror.store(encoded(thing("a", 100, "lost")))
    stream.answer({}, 410)
    (await server.next()).list(3, thing("a", 2, "restored"))
    await server.next()
    assert mirror.items == {"ns/a": "restored"}
    mirror.store(encoded(thing("a", 4, "written")))
    assert mirror.items == {"ns/a": "written"}


async def answer_in_turn(server, *statuses):
    for status in statuses:
        (await server.next()).answer({}, status)


async def test_an_optional_resource_can_come_and_go(server, start):
    mirror = start(optional=True)
    await answer_in_turn(server, 404, 200, 404, 404)
    again = await server.next()
    assert (mirror.synced.is_set(), mirror.healthy, mirror.items) == (True, True, {})
    again.list(10, thing("a", 5))
    stream = await server.next()
    assert mirror.items == {"ns/a": "x"}
    stream.answer({}, 404)
    await answer_in_turn(server, 200, 404)
    assert not (await server.next()).is_watch
    assert (mirror.healthy, mirror.items) == (True, {})
    assert [each.request.path for each in server.exchanges].count("/version") == 2


@pytest.mark.parametrize("statuses", [(404, 404, 404, 404), (404, 503), (404, 200, 200)])
async def test_a_gateways_404_does_not_empty_an_optional_resource(server, start, statuses):
    mirror = start(optional=True)
    (await server.next()).list(10, thing("a", 5))
    await answer_in_turn(server, *statuses)
    await server.next()
    assert (mirror.healthy, mirror.items) == (False, {"ns/a": "x"})


async def test_a_required_resource_that_is_missing_never_syncs(server, mirror):
    (await server.next()).answer({}, 404)
    await server.next()
    assert (mirror.synced.is_set(), mirror.healthy) == (False, False)


async def test_a_failing_listener_does_not_stop_the_mirror(server, start, caplog):
    mirror = start(on_change=lambda old, new: 1 / 0)
    (await server.next()).list(10, thing("a", 5), thing("b", 6))
    await server.next()
    assert list(mirror.items) == ["ns/a", "ns/b"]
    assert "ZeroDivisionError" in caplog.text
