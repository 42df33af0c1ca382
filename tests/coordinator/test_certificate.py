import base64

import pytest

from agent.coordinator import certificate
from agent.coordinator.certificate import CONFIGURATIONS, CURRENT, CertificateSync
from agent.coordinator.telemetry import Telemetry
from agent.coordinator.webhooks import ReachCheck
from agent.kube.errors import ApiError
from agent.model.quantity import DAY
from tests.coordinator.fake_api import FakeApi
from tests.fleet.builders import LOGS, NOW, fleet
from tests.model.fuzzing import edited

SECRET = "/api/v1/namespaces/daemonfit/secrets/daemonfit-coordinator"
HOST = "daemonfit-coordinator.daemonfit.svc"
UNTRUSTING = {"webhooks": [{"name": "hook", "clientConfig": {}}]}


async def is_trusted(replica):
    return replica.is_trusted_by(await replica.configurations())


@pytest.fixture
def api():
    fake = FakeApi()
    fake.set(SECRET, {})
    for path in CONFIGURATIONS:
        fake.set(path, UNTRUSTING)
    return fake


@pytest.fixture
async def replicas(api):
    both = CertificateSync(api, "daemonfit", lambda: True), CertificateSync(api, "daemonfit", lambda: False)
    for replica in both:
        await replica.reconcile(NOW)
    return both


async def test_a_follower_writes_nothing_and_is_not_ready_alone(api):
    follower = CertificateSync(api, "daemonfit", lambda: False)
    await follower.reconcile(NOW)
    assert (follower.ready, api.writes) == (False, [])


async def test_replicas_share_one_certificate_and_then_write_nothing(api, replicas):
    leader, follower = replicas
    assert (leader.ready, follower.ready, leader.served) == (True, True, follower.served)
    await leader.reconcile(NOW + 200 * DAY)
    assert api.writes == [SECRET, *CONFIGURATIONS]


@pytest.mark.parametrize(
    ("later", "secret"),
    [(300 * DAY, None), (0, {}), (0, {"data": {CURRENT: base64.b64encode(b"junk").decode()}})],
    ids=["ageing", "wiped Secret", "damaged Secret"],
)
async def test_every_replica_stays_trusted_through_a_renewal(api, replicas, later, secret):
    old = replicas[0].served
    if secret is not None:
        api.set(SECRET, secret)
    for expected_old in (True, False):
        for replica in replicas:
            await replica.reconcile(NOW + later)
            assert (replica.served == old) == expected_old
            assert [await is_trusted(each) for each in replicas] == [True, True]
    assert replicas[0].served == replicas[1].served


async def test_a_certificate_that_cannot_be_published_is_not_served(api, replicas):
    leader, follower = replicas
    old, api.failures[CONFIGURATIONS[1]] = leader.served, ApiError(500, "down")
    for _ in range(3):
        with pytest.raises(ApiError):
            await leader.reconcile(NOW + 300 * DAY)
        await follower.reconcile(NOW + 300 * DAY)
    assert (leader.served, follower.served) == (old, old)


async def test_an_expired_certificate_is_replaced_at_once(replicas):
    await replicas[0].reconcile(NOW + 400 * DAY)
    assert replicas[0].served.is_valid(NOW + 400 * DAY)


async def test_a_wiped_bundle_is_repaired_and_a_missing_configuration_is_noticed(api, replicas):
    leader = replicas[0]
    api.set(CONFIGURATIONS[0], UNTRUSTING)
    assert not await is_trusted(leader)
    await leader.reconcile(NOW)
    assert await is_trusted(leader)
    del api.objects[CONFIGURATIONS[0]]
    await leader.reconcile(NOW)
    assert not await is_trusted(leader)


async def test_an_eviction_check_reads_each_configuration_once_and_heeds_it(api, replicas, monkeypatch):
    reach, reads, get = ReachCheck(api, fleet(), replicas[0], Telemetry(print)), [], api.get
    monkeypatch.setattr(api, "get", lambda path: reads.append(path) or get(path))
    assert await reach.serves(LOGS)
    assert reads == list(CONFIGURATIONS)
    api.set(CONFIGURATIONS[0], UNTRUSTING)
    assert not await reach.serves(LOGS)


def test_only_a_matching_certificate_and_key_are_loaded():
    one, other = certificate.issue(HOST, NOW), certificate.issue(HOST, NOW)
    assert certificate.load(one.pem, HOST) == one
    assert certificate.load(one.pem, "elsewhere.svc") is None
    assert certificate.load(one.public_pem + other.key_pem, HOST) is None
    assert "PRIVATE" not in repr(one)


@pytest.mark.filterwarnings("ignore:Parsed a serial number")
def test_a_secret_damaged_at_any_place_gives_a_usable_certificate_or_none():
    pem = certificate.issue(HOST, NOW).pem
    for place in range(len(pem)):
        loaded = certificate.load(edited(pem, [(place, 1, b"A")]), HOST)
        assert loaded is None or certificate.load(loaded.pem, HOST) == loaded
