"""`daemonfit export`, against a stand-in API server. tests/cluster/test_export.py applies a patch on a real one."""

import json
import random

import pytest
import yaml

from agent.fleet.history.day import PodTraits
from agent.insight.savings.template import Suggestion, rounded, to_commit
from agent.kube.decoders.daemon_sets import parse_daemon_set, pod_manifest
from agent.kube.decoders.pods import parse_pod
from agent.model.node import Node
from agent.model.pod import AUTHORED_ANNOTATION, Container, Pod
from agent.model.policy import Policy
from agent.model.quantity import HOUR, MEMORY, MI, format_quantity, parse_amounts
from agent.model.sample import Memory, Sample
from agent.model.size import Size
from agent.model.wire import to_wire
from agent.replay.methods.daemonfit import BOUNDLESS, IdealPod
from agent.sizing.entries import entry_of
from tests.fleet.history.months import (
    CONFIG_MAPS,
    Machine,
    daemon_set,
    entry,
    keeping,
    machines,
    recorded,
    serve,
    size,
    sizing,
)
from tests.kube.objects import encoded
from tests.testbed.commands import run


def exported(fake, *flags):
    code, out, err = fake.run("export", *flags)
    assert code == 0, err
    return out


def pod_spec(fake, *flags):
    return yaml.safe_load(exported(fake, *flags))["spec"]["template"]["spec"]


def with_history(fake, fleet, whole=None, **more):
    sets = [whole or daemon_set()]
    serve(fake, fleet, [recorded(0, fleet, sets)], sets, **more)


def test_the_patch_covers_departed_nodes_and_is_the_same_once_it_is_in(fake):
    quiet = machines([50] * 5)
    days = [recorded(1, quiet, half_a_day=machines([700] * 5, "gone")), recorded(0, quiet)]
    serve(fake, quiet, days)
    patch = exported(fake)
    assert pod_spec(fake) == {"containers": [{"name": "main", "resources": {"requests": size(704)["requests"]}}]}
    assert "# It rests on 10 nodes or more, over more than 1 day.\n# No weekly cycle" in patch
    code, out, _ = fake.run("export", "--check")
    assert (code, out.splitlines()[0]) == (1, "logging/logs: main memory request 500Mi -> 704Mi")
    serve(fake, machines([53] * 6), days, [daemon_set(704)])
    assert (fake.run("export", "--check")[0], exported(fake)) == (0, patch)


def sized_by_the_agent(whole, used, millicores):
    """A node on which the agent's own step has sized a pod of this DaemonSet, under a default policy."""
    parsed = parse_daemon_set(encoded(whole))
    manifest = pod_manifest(parsed, "node")
    manifest["metadata"] |= {"namespace": "logging", "name": "pod", "uid": "uid"}
    policy = Policy(namespace="logging", name="logs", target=parsed.workload)
    pod = IdealPod(parse_pod(encoded(manifest)), policy, Node(name="node", allocatable=BOUNDLESS), 0)
    for now in range(600, 3 * HOUR, 600):
        memory = Memory(usage=used * MI, anonymous=used * MI)
        pod.observe("main", Sample(time=now, seconds=600, cpu_millicores=millicores, cpu_wait_share=0, memory=memory))
        plan = pod.step(now).plan
    return Machine(f"uses-{used}", to_wire(entry_of(parsed.workload, pod.situation(now), plan, plan.decision)))


@pytest.mark.parametrize("has_history", [False, True])
@pytest.mark.parametrize("millicores", [1, 10])
def test_a_committed_patch_never_shrinks_again(fake, kubectl, tmp_path, has_history, millicores):
    whole, days, seen = {"apiVersion": "apps/v1", "kind": "DaemonSet"} | daemon_set(1000), [], []
    for days_ago in 3, 2, 1, 0:
        fleet = [sized_by_the_agent(whole, used, millicores) for used in (40, 109)]
        days += [recorded(days_ago, fleet, [whole])] * has_history
        serve(fake, fleet, days, [whole])
        [part] = json.loads(fake.run("report", "-o", "json", "--since=7d")[1])["daemonSets"]
        patch, is_first = exported(fake), not seen
        # It is what the agent recommends for the busier node, rounded up.
        recommended = parse_amounts(fleet[1].report["spec"]["daemons"][0]["recommended"]["main"]["requests"])
        suggested = parse_amounts(part["suggestedTemplate"]["main"]["requests"])
        assert suggested == {resource: rounded(resource, amount) for resource, amount in recommended.items()}
        assert fake.run("export", "--check")[0] == is_first == any(f["kind"] == "Template" for f in part["findings"])
        seen.append(
            (
                yaml.safe_load(patch),
                part["suggestedTemplate"],
                [line for line in patch.splitlines() if "gives up" in line],
            )
        )
        (tmp_path / "logs.json").write_text(json.dumps(whole))
        command = ("patch", "--local", "-f", tmp_path / "logs.json", "-p", patch, "-o", "json")
        whole = json.loads(run(kubectl, *command, f"--kubeconfig={fake.kubeconfig}").stdout)
    assert seen == seen[:1] * 4
    assert "# main gives up 424Mi of its original 1000Mi of memory, about 50% of its headroom for bursts." in patch
    annotations = whole["spec"]["template"]["metadata"]["annotations"]
    assert json.loads(annotations.pop(AUTHORED_ANNOTATION)) == {"main": size(1000)["requests"]}
    serve(fake, [sized_by_the_agent(whole, 109, millicores)], [], [whole])
    assert fake.run("export", "--check")[0] == 1, "the annotation is what holds it"


@pytest.mark.parametrize(("recorded_before", "recorded_after"), [("600Mi", "1000Mi"), ("1100Mi", "1100Mi")])
def test_original_requests_stay_unless_the_template_was_raised_above_them(fake, recorded_before, recorded_after):
    whole, original = daemon_set(1000), {"main": {"cpu": "1", "memory": recorded_before}}
    whole["spec"]["template"]["metadata"]["annotations"] = {AUTHORED_ANNOTATION: json.dumps(original)}
    with_history(fake, machines([100], template=1000), whole)
    written = yaml.safe_load(exported(fake))["spec"]["template"]["metadata"]["annotations"][AUTHORED_ANNOTATION]
    assert json.loads(written) == {"main": {"cpu": "1", "memory": recorded_after}}


def test_what_a_node_keeps_for_its_other_daemons_is_not_committed(fake):
    with_history(fake, [Machine("node", keeping(380, 100))])
    assert pod_spec(fake)["containers"][0]["resources"]["requests"]["memory"] == "320Mi"


@pytest.mark.parametrize(
    ("need", "settings", "expected"),
    [
        (100, {}, (500, 500)),
        (520, {}, (832, 832)),
        (100, {"reservePercent": 0}, (104, 500)),
        (100, {"allowLimitsBelowTemplate": True}, (320, 500)),
    ],
)
def test_a_memory_request_that_equals_its_limit_stays_so(fake, need, settings, expected):
    fleet = machines([need], limits=(500, max(need * 3 // 2, 500)))
    with_history(fake, fleet, daemon_set(limit=500), policies=sizing(**settings))
    assert pod_spec(fake)["containers"][0]["resources"] == size(expected[0], limit=expected[1])


def test_a_need_that_wanders_by_a_few_percent_never_undoes_a_patch():
    def commit(template, need):
        pod = Pod(namespace="", name="", uid="", containers=(Container("main", Size({MEMORY: template})),))
        return to_commit(PodTraits(pod=pod), Suggestion({"main": Size({MEMORY: round(need)})}, False, {}), None, [])

    chance = random.Random(1)
    for need in (chance.uniform(8, 4000) * MI for _ in range(300)):
        patched = commit(10_000 * MI, need).sizes["main"].requests[MEMORY]
        assert need <= patched <= 1.125 * need + MI
        assert not any(commit(patched, need * factor).drift for factor in (0.85, 1, 1.1))
        assert commit(patched, 1.3 * need + 20 * MI).drift


def test_the_nights_few_nodes_do_not_make_the_check_flap(fake):
    base, by_day = machines([700] * 2, "large"), machines([100] * 40)
    serve(fake, base, [recorded(1, base + by_day), recorded(0, base)], [daemon_set(100)])
    assert fake.run("export", "--check")[0] == 0


@pytest.mark.parametrize(
    ("recommended", "expected"), [((600, 1000), "1Gi"), ((2000, 2000), "600Mi"), ((600, 620), "600Mi")]
)
def test_a_limit_rises_only_for_nodes_that_needed_more_than_their_templates(fake, recommended, expected):
    with_history(fake, machines([400] * 3, limits=recommended), daemon_set(limit=600))
    assert pod_spec(fake)["containers"][0]["resources"]["limits"] == {"memory": expected}


def test_a_policy_and_a_limit_range_bound_the_values(fake):
    def memory():
        return pod_spec(fake)["containers"][0]["resources"]["requests"]["memory"]

    def limit_range(**rule):
        fake.answers["/api/v1/limitranges"] = [{"metadata": {"namespace": "logging"}, "spec": {"limits": [rule]}}]

    for settings, expected in [
        ({"minAllowed": {"memory": "100Mi"}}, "104Mi"),
        ({"maxAllowed": {"memory": "30Mi"}}, "30Mi"),
        ({"controlledResources": ["cpu"]}, "500Mi"),
    ]:
        with_history(fake, machines([50]), policies=sizing(reservePercent=0, **settings))
        assert memory() == expected
    with_history(fake, machines([50]), daemon_set(limit=1000), policies=sizing(reservePercent=0))
    limit_range(type="Container", maxLimitRequestRatio={"memory": "4"})
    assert memory() == "256Mi"
    limit_range(type="Pod", min={"memory": "200Mi"})
    code, out, err = fake.run("export")
    assert (code, out) == (2, "") and "a LimitRange of its namespace would refuse" in err


@pytest.mark.parametrize(
    ("template", "need", "needed_limit", "expected"),
    [((300, 600), 600, 600, (640, 640)), ((300, 600), 300, 600, (300, 600)), ((300, 600), 400, 1000, (576, 1024))],
)
def test_a_limit_ranges_ratio_is_kept_with_the_new_limit_and_the_patch_settles_it(
    fake, template, need, needed_limit, expected
):
    def with_template(request, limit):
        with_history(fake, machines([need] * 3, limits=(600, needed_limit)), daemon_set(request, limit=limit))
        rule = {"type": "Container", "maxLimitRequestRatio": {"memory": "2"}}
        fake.answers["/api/v1/limitranges"] = [{"metadata": {"namespace": "logging"}, "spec": {"limits": [rule]}}]

    with_template(*template)
    found = pod_spec(fake)["containers"][0]["resources"]
    assert [found[kind]["memory"] for kind in found] == [format_quantity(MEMORY, each * MI) for each in expected]
    with_template(*expected)
    assert fake.run("export", "--check")[:2] == (0, "0 of 1 template drifted from the advice.\n")


@pytest.mark.parametrize("settings", [{"mode": "Off"}, {"controlledResources": ["cpu"]}])
def test_a_resource_that_the_policy_leaves_alone_keeps_its_limit(fake, settings):
    with_history(fake, machines([900] * 3), daemon_set(limit=600), policies=sizing(**settings))
    assert pod_spec(fake)["containers"][0]["resources"] == size(500, limit=600)


def test_a_mistyped_namespace_does_not_pass_the_check(fake):
    serve(fake, machines([64]))
    fake.answers["/apis/apps/v1/namespaces/loging/daemonsets"] = []
    code, out, err = fake.run("export", "--check", "-n", "loging")
    assert (code, out) == (2, "") and "no DaemonSet in namespace loging" in err


def test_kubectl_and_kustomize_put_each_size_in_its_place(fake, kubectl, tmp_path):
    init = [{"name": "setup", "image": "a", "resources": size(32)}, {"name": "idle", "image": "a"}]
    init.append({"name": "proxy", "image": "a", "restartPolicy": "Always"})
    sets = [daemon_set(initContainers=init), daemon_set(8, name="whole")]
    sets[1]["spec"]["template"]["spec"]["resources"] = size(500)
    usual, whole = entry(64, containers=("main", "proxy", "injected")), entry(96, name="whole", containers=["(pod)"])
    fleet = [Machine(f"node-{n}", usual, whole) for n in range(3)]
    fleet.append(Machine("looping", entry(128, containers=["setup"])))
    serve(fake, fleet, [recorded(0, fleet, sets)], sets)
    for each in sets:
        name = each["metadata"]["name"]
        (tmp_path / f"{name}.json").write_text(json.dumps({"apiVersion": "apps/v1", "kind": "DaemonSet"} | each))
    (tmp_path / "all.yaml").write_text(exported(fake))
    (tmp_path / "kustomization.yaml").write_text("resources: [logs.json, whole.json]\npatches: [{path: all.yaml}]")
    built = [each["spec"] for each in yaml.safe_load_all(run(kubectl, "kustomize", tmp_path).stdout)]
    for name, by_kustomize in zip(("logs", "whole"), built, strict=True):
        patch = ("patch", "--local", "-f", tmp_path / f"{name}.json", "-p", exported(fake, name), "-o", "json")
        by_kubectl = json.loads(run(kubectl, *patch, f"--kubeconfig={fake.kubeconfig}").stdout)["spec"]
        assert memory_of(by_kubectl) == memory_of(by_kustomize)
        assert by_kubectl["template"]["metadata"] == by_kustomize["template"]["metadata"]
    assert memory_of(built[0]) == [("", None), ("setup", "128Mi"), ("idle", None), ("proxy", "64Mi"), ("main", "288Mi")]
    (tmp_path / "one.yaml").write_text(exported(fake, "logs"))
    del sets[0]["metadata"]["namespace"]
    (tmp_path / "logs.json").write_text(json.dumps({"apiVersion": "apps/v1", "kind": "DaemonSet"} | sets[0]))
    aimed = "patches: [{path: one.yaml, target: {kind: DaemonSet, name: logs}}]"
    (tmp_path / "kustomization.yaml").write_text(f"namespace: logging\nresources: [logs.json]\n{aimed}")
    assert yaml.safe_load(run(kubectl, "kustomize", tmp_path).stdout)["spec"] == built[0]
    assert memory_of(built[1]) == [("", "320Mi"), ("main", "8Mi")]


@pytest.mark.parametrize("has_history", [False, True])
@pytest.mark.parametrize(("looping", "expected"), [(1, None), (5, "128Mi")])
def test_an_init_container_grows_when_it_fails_on_more_than_a_few_nodes(fake, has_history, looping, expected):
    sets = [daemon_set(initContainers=[{"name": "setup", "resources": size(32)}])]
    failing = [Machine(f"bad-{n}", entry(128, containers=["main", "setup"]) | {"need": {}}) for n in range(looping)]
    fleet = failing + machines(range(50, 350, 10))
    serve(fake, fleet, [recorded(0, fleet, sets)] * has_history, sets)
    [setup] = pod_spec(fake).get("initContainers", [None])
    assert (setup and setup["resources"]["requests"]["memory"]) == expected


def test_with_an_old_history_an_init_container_gets_the_limit_that_a_live_node_needs(fake):
    sets = [daemon_set(initContainers=[{"name": "setup", "resources": size(30, limit=32)}])]

    def failing(name, limit):
        return Machine(name, entry(128, containers=["main", "setup"], limits=(32, limit)))

    earlier = [failing(f"bad-{n}", 128) for n in range(20)]
    serve(fake, [failing("bad", 256), *machines([100] * 19)], [recorded(3, earlier, sets)], sets)
    [setup] = pod_spec(fake)["initContainers"]
    assert (setup["resources"]["requests"]["memory"], setup["resources"]["limits"]["memory"]) == ("128Mi", "256Mi")


def test_an_init_container_that_was_once_killed_keeps_no_pod_from_being_measured(fake):
    whole = daemon_set(initContainers=[{"name": "setup", "resources": size(32)}])
    serve(fake, [Machine("node", entry(128, containers=["main", "setup"]) | {"need": entry(128)["need"]})], [], [whole])
    assert memory_of({"template": {"spec": pod_spec(fake)}})[1:] == [("setup", "128Mi"), ("main", "320Mi")]


def memory_of(spec):
    pod = spec["template"]["spec"]
    every = [pod, *pod.get("initContainers", []), *pod["containers"]]
    return [(each.get("name", ""), each.get("resources", {}).get("requests", {}).get("memory")) for each in every]


def test_too_little_evidence_is_no_pass_and_no_empty_file(fake):
    serve(fake, [Machine("node", entry(64) | {"need": {}})])
    code, out, err = fake.run("export", "--check")
    assert code == 2 and "1 could not be checked" in out and "logging/logs has no advice yet" in err
    assert fake.run("export")[:2] == (2, "") and "no DaemonSet named typo" in fake.run("export", "typo", "--check")[2]


def test_a_history_that_may_not_be_read_is_not_passed_over(fake):
    serve(fake, machines([64]))
    assert "no history of that time" in fake.run("export")[2]
    fake.answers[CONFIG_MAPS] = 403
    assert fake.run("export")[:2] == (2, "")


def test_a_request_that_a_heap_follows_is_not_advised_lower(fake):
    def advised(**fields):
        whole = daemon_set()
        whole["spec"]["template"]["spec"]["containers"][0].update(fields)
        with_history(fake, machines([10] * 4), whole)
        stated = whole["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]
        requests = pod_spec(fake)["containers"][0]["resources"]["requests"]
        return requests.get("memory", stated["memory"]) == stated["memory"]

    heap = {"name": "GOMEMLIMIT", "valueFrom": {"resourceFieldRef": {"resource": "requests.memory"}}}
    assert (advised(), advised(env=[heap])) == (False, True)
