import json

import pytest

from agent.coordinator.webhook.node_lookup import look_up_node
from agent.kube.client import ApiError
from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.model.quantity import MEMORY, MI
from tests.coordinator.fake_api import FakeApi
from tests.fleet.builders import LOGS, fleet, node, pod, sizes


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


def daemon_set_of(**spec):
    template = {"spec": {"containers": [{"name": "main"}], **spec}}
    return parse_daemon_set(json.dumps({"metadata": {"name": "logs"}, "spec": {"template": template}}).encode())


def test_a_daemon_set_runs_where_its_selector_and_any_term_agree():
    terms = [{"matchExpressions": [{"key": "pool", "operator": "In", "values": [name]}]} for name in "xy"]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    choosy = daemon_set_of(nodeSelector={"os": "linux"}, affinity=affinity)
    labels = [{"os": "linux", "pool": "y"}, {"os": "linux", "pool": "z"}, {"pool": "x"}]
    assert [choosy.may_run_on(node(labels=each)) for each in labels] == [True, False, False]
    assert daemon_set_of().may_run_on(node())
    assert daemon_set_of().revision == daemon_set_of().revision != choosy.revision


def test_a_daemon_sets_requests_count_its_init_containers():
    setup = {"name": "setup", "resources": {"limits": {"memory": "300Mi"}}}
    assert daemon_set_of(initContainers=[setup]).requests[MEMORY] == 300 * MI
