"""ClusterSizingPolicies on a real cluster. None outlasts its test."""

import json
import re
from functools import partial

import pytest
import yaml

from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.kube.decoders.fleet import parse_cluster_policy
from agent.model.cluster_policy import GENERATED_BY_LABEL, OPT_OUT_ANNOTATION
from tests.cluster.kit import container, daemon_set, hold, memory, policy, stays, uid
from tests.coordinator.ghost_node import refusal_of
from tests.testbed import wait_for
from tests.testbed.sandbox import PROJECT

pytestmark = pytest.mark.cluster

API = "/apis/daemonfit.dev/v1alpha1"
WHOLE = f"{API}/clustersizingpolicies"
TRACKED = {
    "labels": {"app.kubernetes.io/instance": "platform", "kustomize.toolkit.fluxcd.io/name": "platform"},
    "annotations": {"argocd.argoproj.io/tracking-id": "platform:daemonfit.dev/ClusterSizingPolicy:/wide"},
}
LONGEST = "a" * 234 + "." + "b" * 18


def cluster_policy(name, **spec):
    kind = {"apiVersion": "daemonfit.dev/v1alpha1", "kind": "ClusterSizingPolicy"}
    return kind | {"metadata": {"name": name} | TRACKED, "spec": spec}


def idle(name, **metadata):
    """A DaemonSet that no node runs."""
    return daemon_set(["nowhere"], container(), name="idle") | {"metadata": {"name": name} | metadata}


class Scene:
    def __init__(self, space):
        self.api, self.space, self.path = space.cluster.api, space, f"{API}/namespaces/{space.name}/sizingpolicies"
        self.here = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": space.name}}}

    def policies(self):
        return {each["metadata"]["name"]: each for each in self.api("GET", self.path)["items"]}

    def await_policy(self, name, where=bool):
        return wait_for(lambda: (it := self.policies().get(name)) and where(it) and it, 60, f"SizingPolicy {name}")

    def status(self, name):
        return self.api("GET", f"{WHOLE}/{name}").get("status", {})

    def await_coverage(self, name, **expected):
        """For each DaemonSet of the namespace, the reason why it is left out, or None."""

        def as_expected():
            status = self.status(name)
            reasons = dict.fromkeys(status.get("covered", ()))
            reasons |= {each["daemonSet"]: each["reason"] for each in status.get("leftOut", ())}
            return {f"{self.space.name}/{key}": value for key, value in expected.items()}.items() <= reasons.items()

        wait_for(as_expected, 60, f"{name} to say {expected}")

    def writes(self):
        return [
            (event["verb"], event["objectRef"].get("name"))
            for event in self.space.cluster.audit_events()
            if event["verb"] in ("create", "patch", "delete")
            and event["objectRef"]["resource"] in ("sizingpolicies", "daemonsets")
            and event["objectRef"].get("namespace") == self.space.name
            and "subresource" not in event["objectRef"]
        ]


@pytest.fixture
def scene(space):
    try:
        yield Scene(space)
    finally:
        space.cluster.api("DELETE", WHOLE)
        left = f"{API}/sizingpolicies?labelSelector={GENERATED_BY_LABEL}"
        wait_for(lambda: not space.cluster.api("GET", left)["items"], 60, "the generated policies to go")


def source_of(made):
    return made["metadata"]["labels"][GENERATED_BY_LABEL]


def stop_of(made):
    return made.get("status", {}).get("fleet", {}).get("shrinkStop")


def test_an_empty_spec_covers_all_but_the_exceptions_and_is_then_at_rest(scene, space):
    cluster = space.cluster
    shy = idle("shy", annotations={OPT_OUT_ANNOTATION: "off"})
    namesake = policy("kept", name="taken-generated", update={"updateMode": "Off"})
    space.apply(idle("plain"), idle(LONGEST), idle("taken"), idle("kept"), namesake, shy)
    manifest = json.dumps(cluster_policy("wide"))
    cluster.kubectl("apply", "--server-side", "-f-", input=manifest)
    scene.await_coverage("wide", plain=None, taken=None, kept="OwnPolicy", shy="OptedOut", **{LONGEST: None})
    assert {"daemonSet": "daemonfit/daemonfit-agent", "reason": "OwnAgent"}.items() <= next(
        each for each in scene.status("wide")["leftOut"] if each["daemonSet"].startswith("daemonfit/")
    ).items()
    space.apply(idle("late"))
    made = scene.await_policy("late-generated", lambda it: "status" in it)
    assert (made["metadata"]["labels"], made["metadata"].get("annotations")) == ({GENERATED_BY_LABEL: "wide"}, None)
    assert [owner["name"] for owner in made["metadata"]["ownerReferences"]] == ["wide"]
    assert scene.policies()["taken-generated"]["spec"]["targetRef"]["name"] == "kept"
    scene.await_coverage("wide", late=None)
    shown = cluster.kubectl("get", "clustersizingpolicy", "wide").stdout
    assert re.search(r"^wide +InPlaceOrRecreate +True +Active +\d+ +\d+ +False ", shown, re.MULTILINE)

    before, version = scene.writes(), cluster.api("GET", f"{WHOLE}/wide")["metadata"]["resourceVersion"]
    assert [verb for verb, _ in before] == ["create"] * 4
    difference = cluster.kubectl("diff", "--server-side", "-f-", input=manifest, check=False)
    assert (difference.returncode, difference.stdout) == (0, "")
    stays(lambda: cluster.api("GET", f"{WHOLE}/wide")["metadata"]["resourceVersion"] == version, 2, "the status")
    cluster.apply(cluster_policy("wide", exclude=["*/la?e"]))
    scene.await_coverage("wide", late="Excluded")
    assert wait_for(lambda: scene.writes()[len(before) :], 30, "a removal") == [("delete", "late-generated")]

    original = scene.policies()["plain-generated"]
    scene.api("PATCH", f"{scene.path}/plain-generated", {"spec": {"nodePercentage": 5, "targetRef": {"name": "shy"}}})
    scene.await_policy("plain-generated", lambda it: (uid(it), it["spec"]) == (uid(original), original["spec"]))
    scene.api("DELETE", f"{scene.path}/plain-generated")
    scene.await_policy("plain-generated", lambda it: uid(it) != uid(original))


def test_a_pod_is_sized_through_each_handover_and_restored_on_opting_out(daemonfit, scene, space):
    cluster = space.cluster
    floor = policy(minAllowed={"memory": "64Mi"})["spec"]["resourcePolicy"]
    space.apply(daemon_set(["small"], container(hold(5), {"cpu": "10m", "memory": "16Mi"})))
    first = space.pod("small")
    cluster.apply(cluster_policy("narrow", resourcePolicy=floor, **scene.here))
    space.pod("small", where=lambda pod: memory(pod) == 64)

    made = scene.await_policy("daemon-generated", lambda it: "status" in it)
    stop = {"message": "pods failed", "stoppedAt": "2026-01-01T00:00:00Z", "policyGeneration": 1}
    stop["revision"] = revision_of(space)
    scene.api("PATCH", f"{scene.path}/daemon-generated/status", {"status": {"fleet": {"shrinkStop": stop}}})

    cluster.apply(cluster_policy("next", resourcePolicy=floor, updatePolicy={"updateMode": "InPlace"}, **scene.here))
    scene.await_coverage("next", daemon="Overlap")
    scene.api("DELETE", f"{WHOLE}/narrow")
    moved = scene.await_policy("daemon-generated", lambda it: it["status"]["generatedBy"] == "next")
    assert (uid(moved), source_of(moved), moved["metadata"]["generation"]) == (uid(made), "next", 2)
    assert stop_of(moved)["message"] == "pods failed"

    space.apply(policy(name="mine", minAllowed={"memory": "80Mi"}))
    wait_for(lambda: list(scene.policies()) == ["mine"], 60, "the generated policy to go")
    assert stop_of(scene.policies()["mine"])["message"] == "pods failed"
    space.pod("small", where=lambda pod: memory(pod) == 80)
    assert [line for line in daemonfit.audit("small", space) if line["reason"] in ("Conflict", "Restore")] == []

    space.kubectl("delete", "sizingpolicy/mine")
    scene.await_policy("daemon-generated")
    space.kubectl("annotate", "daemonset/daemon", f"{OPT_OUT_ANNOTATION}=Off")
    assert uid(space.pod("small", where=lambda pod: memory(pod) == 16)) == uid(first)


def revision_of(space):
    listed = space.kubectl("get", "--raw", f"/apis/apps/v1/namespaces/{space.name}/daemonsets/daemon").stdout
    return parse_daemon_set(listed.encode()).revision


def test_the_coordinator_writes_only_generated_policies(scene, space):
    token = scene.api("POST", "/api/v1/namespaces/daemonfit/serviceaccounts/daemonfit-coordinator/token", {"spec": {}})
    call = partial(scene.api, token=token["status"]["token"])
    space.apply(idle("plain"), policy("other", name="users-generated"))
    space.cluster.apply(cluster_policy("narrow", **scene.here))
    made = scene.await_policy("plain-generated")
    marks = {key: made["metadata"][key] for key in ("labels", "ownerReferences")}

    def create(**metadata):
        return call("POST", f"{scene.path}?dryRun=All", policy() | {"metadata": metadata})

    def patch(name, body):
        return call("PATCH", f"{scene.path}/{name}?dryRun=All", body)

    assert source_of(create(name="a-generated", **marks)) == "narrow"
    for attempt in (
        partial(create, name="a-generated"),
        partial(create, name="a", **marks),
        partial(patch, "users-generated", {"metadata": marks}),
        partial(patch, "plain-generated", {"metadata": {"labels": None}}),
        partial(call, "DELETE", f"{scene.path}/users-generated?dryRun=All"),
    ):
        assert "only generated SizingPolicies" in refusal_of(attempt)
    assert "is owned by" in refusal_of(patch, "plain-generated", {"metadata": {"ownerReferences": None}})
    assert "finalizer" in refusal_of(patch, "plain-generated", {"metadata": {"finalizers": ["a.b/c"]}})
    assert refusal_of(call, "PATCH", f"{WHOLE}/narrow?dryRun=All", {"spec": {"nodePercentage": 5}}).startswith("403")


def test_the_examples_are_accepted_and_bad_policies_refused(daemonfit):
    create = partial(daemonfit.cluster.api, "POST", f"{WHOLE}?dryRun=All&fieldValidation=Strict")
    bare = {key: value for key, value in cluster_policy("bare").items() if key != "spec"}
    for example in (bare, *yaml.safe_load_all((PROJECT / "daemonset/examples/whole-cluster.yaml").read_text())):
        parsed = parse_cluster_policy(json.dumps(create(example)).encode())
        assert (parsed.error, parsed.ignored_fields, list(parsed.spec)) == (None, (), ["updatePolicy"])
    for named, bad in {
        "such as vendor/*": cluster_policy("a", exclude=["vendor"]),
        "spec.selector.app": cluster_policy("a", selector={"app": "logs"}),
        "spec.targetRef": cluster_policy("a", **policy()["spec"]),
        "metadata.name": cluster_policy("a" * 64),
    }.items():
        assert named in refusal_of(create, bad)
