import pytest

from agent.coordinator.leader import DURATION_SECONDS, WRITE_SECONDS, Lease
from tests.coordinator.fake_api import FakeApi


class Replicas:
    def __init__(self):
        self.now, api = 0, FakeApi()
        self.first, self.second = (Lease(api, "daemonfit", name, lambda: self.now) for name in ("first", "second"))

    def holding(self):
        return self.first.is_held(), self.second.is_held()


@pytest.fixture
async def replicas():
    both = Replicas()
    await both.first.acquire_or_renew()
    await both.second.acquire_or_renew()
    return both


async def test_a_holder_that_renews_keeps_the_lease(replicas):
    for _ in range(20):
        replicas.now += 3
        await replicas.first.acquire_or_renew()
        await replicas.second.acquire_or_renew()
        assert replicas.holding() == (True, False)


async def test_a_silent_holder_stops_before_another_starts(replicas):
    replicas.now = WRITE_SECONDS
    await replicas.second.acquire_or_renew()
    assert replicas.holding() == (False, False)
    replicas.now = DURATION_SECONDS
    await replicas.second.acquire_or_renew()
    await replicas.first.acquire_or_renew()
    assert replicas.holding() == (False, True)


async def test_only_the_holder_can_release_and_a_successor_starts_at_once(replicas):
    await replicas.second.release()
    await replicas.second.acquire_or_renew()
    assert replicas.holding() == (True, False)
    await replicas.first.release()
    await replicas.second.acquire_or_renew()
    assert replicas.holding() == (False, True)
