"""A kill that the pod's status still shows, for an agent that has forgotten that time."""

import pytest
from msgspec.structs import replace

from agent.model.control import Forget
from tests.daemon.sampling.test_sampler import Deaths
from tests.sizing.builders import NOW
from tests.sizing.test_orders import NAMED


@pytest.mark.parametrize(("ago", "running", "counted"), [(600, True, []), (600, False, ["main"]), (10, True, ["main"])])
def test_it_counts_only_if_it_came_later_or_the_container_is_still_down(tmp_path, ago, running, counted):
    deaths = Deaths(tmp_path)
    deaths.sampler.forget(deaths.daemon, [Forget(**NAMED, since=NOW - 60, id="f")], NOW)
    deaths.ends("main", "OOMKilled", at=NOW - ago)
    deaths.containers["main"] = replace(deaths.containers["main"], running=running)
    assert deaths.counted() == counted
