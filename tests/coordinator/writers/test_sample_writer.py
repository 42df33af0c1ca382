"""The log of samples on its way through the ConfigMap to another replica. The template has 100Mi."""

import json

import msgspec
import pytest

from agent.coordinator.analysis import SampleTracker
from agent.coordinator.leader import WriterContext
from agent.coordinator.telemetry import Telemetry
from agent.coordinator.writers.config_maps import SampleWriter
from agent.fleet.birth.site import Site
from agent.fleet.samples import MOST_BYTES, SampleLog, load, to_save
from agent.kube.decoders.fleet import parse_samples
from agent.model.node import NodeClaim
from agent.model.policy import Autoscaler, FleetStatus
from agent.model.quantity import MEMORY, MI
from tests.coordinator.fake_api import FakeApi
from tests.fleet.builders import LOGS, NOW, entry, fleet, memory, node, pod, policy, report, sized, sizes, survey

KARPENTER = policy(fleet=FleetStatus(autoscaler=Autoscaler.KARPENTER))
PATH = "/api/v1/namespaces/daemonfit/configmaps/daemonfit-samples"


class Replica:
    def __init__(self, api, leads=True):
        self.api = api
        self.fleet, self.sampling = fleet(policies=KARPENTER), SampleTracker(NOW)
        context = WriterContext(api, Telemetry(print), lambda: leads)
        self.writer = SampleWriter(context, "daemonfit", self.fleet, self.sampling)
        self.hear()

    def hear(self):
        if PATH in self.api.objects:
            self.fleet.saved_samples[""] = parse_samples(json.dumps(self.api.objects[PATH]).encode())

    async def see(self, mib, *seconds, policies=(KARPENTER,)):
        for second in seconds:
            self.fleet.index(None, report(entry(requested=sizes(mib))))
            survey(self.sampling, self.fleet, policies, NOW + second)
            await self.writer.turn(NOW + second)
            self.hear()

    def bears(self, second):
        self.fleet.nodes["new"] = new = node("new", created_at=NOW + second)
        size = sized(pod(node="new"), self.fleet, NOW + second, Site.listed(new, [])) or sizes(100)
        return size["main"].requests[MEMORY] / MI


@pytest.fixture
def api():
    api = FakeApi()
    api.set(PATH, {})
    return api


@pytest.fixture
def start(api):
    return lambda **options: Replica(api, **options)


async def test_a_low_sample_outlives_the_replicas_that_saw_it(start):
    first = start()
    await first.see(100, 0)
    await first.see(30, 15)
    second = start()
    assert second.bears(20) == 30
    await second.see(100, *range(60, 600, 30))
    third = start()
    await third.see(100, *range(600, 1200, 30))
    assert (third.bears(900), third.bears(1190)) == (30, 100)


async def test_the_last_saved_sample_is_taken_to_have_lasted(start):
    await start().see(30, 0, 60, 120, 180, 240)
    second = start()
    await second.see(100, 300)
    second.fleet.claims["c"] = NodeClaim(created_at=NOW + 295, requests=memory(2048))
    assert second.bears(330) == 30


async def test_a_steady_sample_is_written_every_five_minutes(api, start):
    await start().see(100, *range(0, 3600, 20))
    assert len(api.writes) == 12
    assert len(json.loads(api.objects[PATH]["data"]["samples.json"])["series"][0]["spells"]) == 1


async def test_nothing_is_written_by_a_follower_before_a_survey_or_without_an_autoscaler(api, start):
    await start(leads=False).see(30, 0)
    await start().see(30, 0, policies=[policy()])
    assert api.writes == []
    await start().see(30, 0)
    await start().writer.turn(NOW)
    assert len(api.writes) == 1


async def test_a_daemon_set_without_a_policy_is_forgotten(start):
    await start().see(30, 0)
    await start().see(30, 10, policies=[])
    assert start().bears(20) == 100


async def test_a_missing_config_map_is_named_once(api, start, caplog):
    del api.objects[PATH]
    await start().see(30, 0, 10)
    assert (api.writes, caplog.text.count("daemonfit-samples is missing")) == ([], 1)


def document(version=1, **spell):
    spell = {"minute": int(NOW // 60), "minutes": 1, "requests": {"main": {"memory": 20 * MI}}} | spell
    series = {"namespace": "ns", "daemonSet": "logs", "pool": "", "spells": [spell]}
    return json.dumps({"format": version, "series": [series]})


def test_format_1_is_read(api, start):
    api.set(PATH, {"data": {"samples.json": document()}})
    assert start().bears(10) == 20


@pytest.mark.parametrize("text", ["{", "[]", document(2), document(minutes=10**9), document(minute=10**9)])
async def test_a_log_that_is_spoilt_newer_or_from_the_future_is_written_anew(api, start, text):
    api.set(PATH, {"data": {"samples.json": text}})
    await start().see(30, 0)
    assert start().bears(10) == 30


def test_the_size_is_bounded_and_live_pools_come_first():
    seen = [{"main": memory(30)}]
    log = SampleLog().noting(LOGS, {f"gone-{n}": seen for n in range(3000)}, NOW - 86400)
    log = log.noting(LOGS, {"live": seen}, NOW)
    stored = to_save(log, SampleLog(), NOW)
    assert len(msgspec.json.encode(stored)) < 1.1 * MOST_BYTES
    assert "live" in load(stored).lows[LOGS]
    assert to_save(log, load(stored), NOW) is None
