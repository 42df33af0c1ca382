import asyncio

from agent.daemon.publish import announcer
from agent.daemon.publish.announcer import EventWriter
from tests.sizing import builders as build


async def test_what_a_pod_repeats_becomes_one_later_event_with_the_last_words(monkeypatch):
    monkeypatch.setattr(announcer, "REPEAT_SECONDS", 0.05)
    monkeypatch.setattr(announcer, "PAUSE_SECONDS", 0)
    posted = asyncio.Queue()

    class Api:
        async def post(self, path, event):
            posted.put_nowait((event["message"], event["count"]))

    writer, pod = EventWriter(Api(), "node"), build.pod()
    for step in range(5):
        writer.add(pod, "Normal", "Resized", f"step {step}", "Grow")
    writer.add(pod, "Normal", "Resized", "rescued", "Rescue")
    running = asyncio.create_task(writer.run())
    assert [await posted.get() for _ in range(3)] == [("step 0", 1), ("rescued", 1), ("step 4", 4)]
    running.cancel()
