"""What every writer gets from the loop, in virtual time."""

import pytest

from agent.coordinator.leader import Writer, WriterContext
from agent.coordinator.telemetry import Telemetry
from agent.kube.errors import ApiError
from tests.coordinator.fake_api import FakeApi


class Labeller(Writer):
    """Patches each of `objects` until that has worked."""

    step = kind = "label"
    writes_per_turn = 2

    def __init__(self, names):
        self.api, self.telemetry, self.leads = FakeApi(), Telemetry(print), True
        super().__init__(WriterContext(self.api, self.telemetry, lambda: self.leads))
        self.objects, self.tried, self.before_write = dict.fromkeys(names), [], lambda: None
        for name in names:
            self.api.set(name, {})

    async def wanted(self, now):
        return dict(self.objects)

    async def write(self, key, now):
        self.tried.append(key)
        self.before_write()
        await self._api.patch(key, {"spec": {}})
        del self.objects[key]

    @property
    def errors(self):
        return self.telemetry.registry.get_sample_value("daemonfit_coordinator_errors_total", {"step": "label"}) or 0


async def test_a_write_is_not_sent_if_the_lease_goes_while_it_is_prepared():
    writer = Labeller("ab")
    writer.before_write = lambda: setattr(writer, "leads", False)
    await writer.turn(0)
    await writer.turn(1)
    assert (writer.tried, writer.api.writes, writer.errors) == (["a"], [], 0)
    writer.leads, writer.before_write = True, lambda: None
    await writer.turn(2)
    assert writer.api.writes == ["a", "b"]


@pytest.mark.parametrize(
    ("error", "counted"),
    [(ApiError(500, "down"), 1), (KeyError("bug"), 1), (ApiError(404, "gone"), 0), (ApiError(409, "conflict"), 0)],
)
async def test_a_failure_stops_no_other_object_and_is_tried_again_after_a_rest(error, counted):
    writer = Labeller("abc")
    writer.api.failures["a"] = error
    for now in range(writer.retry_seconds):
        await writer.turn(now)
    assert (writer.tried, writer.api.writes, writer.errors) == (["a", "b", "c"], ["b", "c"], counted)
    writer.api.failures.clear()
    await writer.turn(writer.retry_seconds)
    assert writer.objects == {}


@pytest.mark.parametrize(("inputs", "now"), [("edited", 1001), (None, 0)], ids=["new inputs", "clock set back"])
async def test_what_ends_a_rest(inputs, now):
    writer = Labeller("a")
    writer.api.failures["a"] = ApiError(409, "conflict")
    await writer.turn(1000)
    writer.objects["a"] = inputs
    await writer.turn(now)
    assert writer.tried == ["a", "a"]


async def test_objects_that_keep_failing_do_not_use_up_the_turns():
    writer = Labeller("abcde")
    writer.api.failures = dict.fromkeys("abcd", ApiError(403, "forbidden"))
    for turn in range(4):
        await writer.turn(turn * writer.retry_seconds)
    assert (writer.api.writes, "".join(writer.tried)) == (["e"], "abcdeabc")
