"""The admission net, which sizes a daemon's next pod while no coordinator answers."""

import json

import pytest

from agent.kube.decoders.pods import parse_pod
from agent.sizing.state.template import NET_ANNOTATION, sizes_before_birth
from tests.cluster.kit import (
    application,
    asked,
    container,
    daemon_set,
    fill,
    free_mebibytes,
    hold,
    is_ready,
    is_unschedulable,
    memory,
    need_policy,
    uid,
)
from tests.testbed import ApiError, wait_for

pytestmark = pytest.mark.cluster

NODE = "small"
MAIN = container(hold(1), {"cpu": "5m", "memory": "300Mi"}, {"memory": "400Mi"})
DAEMONS = ("daemon", "urgent")


def size(requests, limits=None):
    """Each is `CPU MEMORY`, with `-` for none."""
    given = {"requests": requests, "limits": limits}
    return {
        kind: {name: amount for name, amount in zip(("cpu", "memory"), text.split(), strict=True) if amount != "-"}
        for kind, text in given.items()
        if text
    }


def guaranteed(text):
    return size(text, text)


# A template, an entry, and the pod that they give. The entries were written for limits of 1 and 400Mi.
CUTS = {
    "only-lowers": (size("5m 300Mi"), size("9m 0"), size("5m 0")),
    "adds-nothing": (size("- 300Mi"), guaranteed("1m 40Mi"), size("- 40Mi")),
    "never-best-effort": (size("- 300Mi"), size("- 0"), size("- 300Mi")),
    "stays-guaranteed": (guaranteed("1 400Mi"), guaranteed("50m 40Mi"), guaranteed("50m 40Mi")),
    "raised-limit": (guaranteed("1 500Mi"), guaranteed("50m 40Mi"), size("50m 40Mi", "50m 500Mi")),
    "limit-above-request": (guaranteed("1 400Mi"), size("50m -", "- 40Mi"), size("50m 400Mi", "1 400Mi")),
}
# A LimitRange, and whether it allows a request of 40Mi with a limit of 400Mi.
RANGES = [
    ({"type": "Container", "min": {"memory": "41Mi"}}, False),
    ({"type": "Container", "min": {"memory": "40Mi"}, "maxLimitRequestRatio": {"memory": "10"}}, True),
    ({"type": "Container", "maxLimitRequestRatio": {"memory": "9.9"}}, False),
    ({"type": "Pod", "min": {"memory": "40Mi"}, "maxLimitRequestRatio": {"memory": "10"}}, True),
    ({"type": "Pod", "min": {"memory": "41Mi"}}, False),
]


def held_sizes(space):
    return f"/apis/daemonfit.dev/v1alpha1/namespaces/{space.name}/heldsizes"


def listed(space):
    """The DaemonSets that have entries."""
    stored = space.cluster.api("GET", held_sizes(space))["items"]
    return {each["metadata"]["name"] for each in stored if each["spec"]["nodes"]}


def token_of(cluster, namespace):
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts/daemonfit-coordinator/token"
    return cluster.api("POST", path, {"spec": {}})["status"]["token"]


def entries(nodes):
    spec = {"format": 1, "templateLimits": {"main": {"cpu": "1", "memory": "400Mi"}}, "nodes": nodes}
    return {"apiVersion": "daemonfit.dev/v1alpha1", "kind": "HeldSizes", "metadata": {"name": "made-up"}, "spec": spec}


def born(space, node, of_main, annotations=None, **spec):
    """A dry run of a pod of the DaemonSet `made-up`."""
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "made-up", "uid": "1", "controller": True}
    labels = {"pod-template-generation": "1", "controller-revision-hash": "r1"}
    metadata = {"name": "p", "labels": labels, "annotations": annotations, "ownerReferences": [owner]}
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    spec |= {"affinity": affinity, "containers": [container() | {"resources": of_main}]}
    return space.cluster.api("POST", f"{space.path}/pods?dryRun=All", {"metadata": metadata, "spec": spec})


def check_that_every_cut_is_valid(space):
    """Goes by entries that the coordinator would not write, as after an edit that it has not seen."""
    nodes = {name: {"main": entry} for name, (_, entry, _) in CUTS.items()}
    nodes |= {"plain": {"main": size("- 40Mi")}, "whole": {"(pod)": size("50m 40Mi")}}
    space.cluster.api("POST", held_sizes(space), entries(nodes), token=token_of(space.cluster, "daemonfit"))
    template = MAIN["resources"]
    wait_for(lambda: asked(born(space, "plain", template)) == 40, 60, "the net to know the entries")
    for name, (before, _, after) in CUTS.items():
        assert born(space, name, before)["spec"]["containers"][0]["resources"] == after, name
    whole = born(space, "whole", size("10m 50Mi"), resources=size("1 300Mi"))
    assert whole["spec"]["resources"] == size("50m 300Mi")

    copied = {NET_ANNOTATION: "v1 r0 main/requests/memory/9Gi/40Mi"}
    cut, uncut = (parse_pod(json.dumps(born(space, node, template, copied)).encode()) for node in ("plain", "other"))
    assert (sizes_before_birth(cut), sizes_before_birth(uncut)) == (uncut.spec_sizes, {})

    for rule, allows in RANGES:
        space.apply({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "r"}, "spec": {"limits": [rule]}})

        def as_allowed(allows=allows):
            try:
                return asked(born(space, "plain", template)) == (40 if allows else 300)
            except ApiError:
                return False  # Each admission plugin hears of the LimitRange by itself.

        wait_for(as_allowed, 10, f"a valid pod under {rule}")
    space.kubectl("delete", "limitrange/r")


@pytest.fixture
def urgent(space):
    """A daemon that may preempt."""
    priority = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1000}
    space.cluster.apply(priority | {"metadata": {"name": space.name}})
    space.apply(daemon_set([NODE], MAIN, name="urgent", priorityClassName=space.name), need_policy("urgent"))
    yield
    space.cluster.kubectl("delete", "priorityclass", space.name)


@pytest.mark.kubernetes(since=34)
def test_with_no_coordinator_shrunk_daemons_come_back_and_preempt_nobody(daemonfit, space, urgent, command):
    space.apply(daemon_set([NODE], MAIN), need_policy())
    first = {name: space.pod(NODE, name, lambda pod: memory(pod) < 60) for name in DAEMONS}
    wait_for(lambda: "urgent" in listed(space), 30, "an entry while the node still has room")
    assert "daemon" not in listed(space)
    filler = fill(space, NODE, leaving_mebibytes=60)
    entry = ("get", "heldsizes", "-o", f"jsonpath={{.items[*].spec.nodes.{NODE}.main.requests.memory}}")
    wait_for(lambda: space.kubectl(*entry).stdout == "0 0", 60, "the entries for a full node")

    # The webhook sizes a pod from its true template.
    sized = parse_pod(json.dumps(space.rehearse(first["urgent"], MAIN)).encode())
    assert NET_ANNOTATION not in sized.annotations
    assert sizes_before_birth(sized)["main"].requests["memory"] == 300 * 2**20

    with daemonfit.without_coordinator():
        # It fits only once a daemon's pod has gone.
        space.apply(application("rival", NODE, int(free_mebibytes(space.cluster, NODE)) + 5))
        wait_for(lambda: any(map(is_unschedulable, space.pods("rival"))), 60, "a Pending application")
        space.kubectl("delete", "pod", *(pod["metadata"]["name"] for pod in first.values()))
        old = set(map(uid, first.values()))
        second = {name: space.pod(NODE, name, lambda pod: uid(pod) not in old, timeout=30) for name in DAEMONS}
        assert all(asked(pod) < 60 and NET_ANNOTATION in pod["metadata"]["annotations"] for pod in second.values())
        assert [(uid(pod), is_ready(pod)) for pod in space.pods("filler")] == [(uid(filler), True)]
        assert space.pod(NODE, "rival") and not space.events("Preempted")
        space.kubectl("delete", "pod/rival")
        assert all(space.pod(NODE, name, lambda pod: memory(pod) >= 8) for name in DAEMONS)
        check_that_every_cut_is_valid(space)

    try:
        # Only one of the two has room to return to its template.
        space.kubectl("delete", "pod/filler")
        fill(space, NODE, leaving_mebibytes=400)
        command("restore", f"{space.name}/urgent", "--yes")
        assert memory(space.pod(NODE, "urgent", lambda pod: uid(pod) == uid(second["urgent"]))) == 300
        assert "Not restored" in command("restore", f"{space.name}/daemon", "--yes", check=False).stdout
        wait_for(lambda: listed(space) == {"daemon"}, 30, "only the entry that is still needed")
        space.kubectl("delete", "pod/filler")
        command("restore", f"{space.name}/daemon", "--yes")
        wait_for(lambda: not listed(space), 60, "the last entry to go")
    finally:
        for name in DAEMONS:
            command("resume", f"{space.name}/{name}", check=False)


@pytest.mark.kubernetes(since=34)
def test_only_the_coordinator_may_write_entries(space):
    space.kubectl("create", "serviceaccount", "daemonfit-coordinator")
    namesake = f"--serviceaccount={space.name}:daemonfit-coordinator"
    space.kubectl("create", "rolebinding", "all", "--clusterrole=cluster-admin", namesake)
    for token in None, token_of(space.cluster, space.name):
        with pytest.raises(ApiError, match="only the coordinator may write"):
            space.cluster.api("POST", held_sizes(space), entries({}), token=token)
    with pytest.raises(ApiError, match="should match"):
        malformed = entries({NODE: {"main": size("- 4O")}})
        space.cluster.api("POST", held_sizes(space), malformed, token=token_of(space.cluster, "daemonfit"))


@pytest.mark.every_version
@pytest.mark.kubernetes(until=33)
def test_without_the_net_a_daemon_that_may_preempt_keeps_its_template(daemonfit, space, urgent):
    space.apply(daemon_set([NODE], MAIN), need_policy())
    space.pod(NODE, where=lambda pod: memory(pod) < 60)
    daemonfit.await_decision(NODE, space, "CriticalFloor", "urgent")
    assert asked(space.pod(NODE, "urgent")) == 300
