import pytest

from agent.coordinator.webhooks import look_up_node
from agent.kube.errors import ApiError
from agent.model.quantity import MEMORY, MI
from tests.coordinator.fake_api import FakeApi
from tests.fleet.builders import LOGS, fleet, pod, sizes


class Api(FakeApi):
    def __init__(self, pods):
        super().__init__()
        self.pods = pods

    async def list(self, path, parse, **params):
        if isinstance(self.pods, Exception):
            raise self.pods
        return self.pods


async def test_bound_and_unscheduled_pods_count_once_and_finished_ones_not_at_all():
    bound = [pod(uid="both"), pod(sizes(900), uid="done", phase="Succeeded", workload=None)]
    waiting = [pod(uid="both"), pod(sizes(48), uid="waiting"), pod(uid="elsewhere", node="b")]
    site = await look_up_node(Api(bound), fleet(unscheduled=waiting), "a")
    assert (site.free[MEMORY], site.pods, site.present) == (1900 * MI, 2, {LOGS})


@pytest.mark.parametrize("failure", [ApiError(500, "broken"), TimeoutError()])
async def test_a_failed_list_leaves_no_room_and_an_unknown_node_no_site(failure):
    assert (await look_up_node(Api(failure), fleet(), "a")).free == {}
    assert await look_up_node(Api([]), fleet(), "unknown") is None
