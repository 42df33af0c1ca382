"""`daemonfit split`, built by the real kustomize. tests/cluster/test_fleet.py applies the result on a real cluster."""

import json
import random
import time

import pytest
import yaml

from agent.cli.split import CLASS_LABEL, SPLIT_LABEL
from agent.insight.savings.classes import CPU_LABELS, MOST_CLASSES, classes_of
from agent.kube import paths
from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.kube.paths import policies_in
from agent.model.node import INSTANCE_TYPE_LABEL, Node
from agent.model.pod import AUTHORED_ANNOTATION
from agent.model.quantity import CPU, MEMORY, MI
from agent.model.wire import format_time
from tests.fleet.history import months
from tests.fleet.history.months import Machine, daemon_set, entry, size, sizing
from tests.kube.objects import encoded
from tests.testbed.commands import CommandFailed, run

NEEDS = {"t.small": 96, "t.medium": 104, "m.large": 256, "m.huge": 700}
NOW = format_time(time.time())
CRASH = {"kind": "Crash", "firstAt": NOW, "lastAt": NOW, "sized": True, "shrunk": True, "suspect": True}
LINUX = {"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]}


def requiring(*terms):
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": list(terms)}}}


def machines(needs=NEEDS, each=4, created_at=1, **more):
    return [
        Machine(f"{kind}-{n}", entry(need, **more), kind=kind, created_at=created_at)
        for kind, need in needs.items()
        for n in range(each)
    ]


def serve(fake, fleet, original, policies=()):
    months.serve(fake, fleet, daemon_sets=[original])
    fake.answers[paths.daemon_sets("logging")] = [original]
    fake.answers[paths.limit_ranges("logging")] = []
    fake.answers[policies_in("logging")] = list(policies)


@pytest.fixture
def base(tmp_path):
    (folder := tmp_path / "base").mkdir()
    (folder / "kustomization.yaml").write_text("resources: [logs.json]")
    return folder


@pytest.fixture
def split(fake, base, tmp_path):
    return lambda to=tmp_path / "split": fake.run("split", "logging/logs", "--base", str(base), "--dir", str(to))


@pytest.fixture
def build(fake, kubectl, base, split, tmp_path):
    def built(original, fleet=None, in_git=None, patch=None, **served):
        serve(fake, fleet or machines(), original, **served)
        code, _, err = split()
        assert code == 0, err
        whole = {"apiVersion": "apps/v1", "kind": "DaemonSet"} | (in_git or original)
        (base / "logs.json").write_text(json.dumps(whole))
        patches = [{"patch": json.dumps(whole | {"spec": {"template": {"spec": patch}}})}] if patch else []
        (base / "kustomization.yaml").write_text(json.dumps({"resources": ["logs.json"], "patches": patches}))
        documents = yaml.safe_load_all(run(kubectl, "kustomize", tmp_path / "split").stdout)
        return {(each["kind"], each["metadata"]["name"]): each for each in documents}

    return built


def running_on(built, labels):
    sets = [parse_daemon_set(encoded(each)) for (kind, _), each in built.items() if kind == "DaemonSet"]
    node = Node(name="n", allocatable={}, labels={"kubernetes.io/os": "linux"} | labels)
    return [(each.workload.name, each.requests[MEMORY] // MI) for each in sets if each.may_run_on(node)]


@pytest.mark.parametrize(
    "affinity",
    [None, {}, {"podAntiAffinity": {}}, requiring({"matchExpressions": [LINUX]})],
    ids=["none", "empty", "of pods", "of nodes"],
)
def test_every_node_gets_one_pod_and_none_moves_until_it_is_labelled(build, affinity):
    built = build(daemon_set(**({} if affinity is None else {"affinity": affinity})))
    expected = {"t.small": ("logs-small", 104), "t.medium": ("logs-small", 104), "m.large": ("logs-medium", 256)}
    for kind in (*NEEDS, "never seen", None):
        labels = {INSTANCE_TYPE_LABEL: kind} if kind else {}
        assert running_on(built, labels) == [("logs", 500)]
        assert running_on(built, labels | {SPLIT_LABEL: "true"}) == [expected.get(kind, ("logs-other", 500))]
    if affinity and "nodeAffinity" in affinity:
        assert running_on(built, {"kubernetes.io/os": "windows", SPLIT_LABEL: "true"}) == []


def test_a_copy_follows_the_original_and_keeps_its_limit_its_reserve_and_its_policy(build):
    upgraded = daemon_set(limit=800)
    upgraded["spec"]["template"]["spec"]["containers"][0]["image"] = "newer"
    built = build(daemon_set(limit=800), in_git=upgraded, policies=sizing(minAllowed={"memory": "150Mi"}))
    spec = built["DaemonSet", "logs-small"]["spec"]
    (main,) = spec["template"]["spec"]["containers"]
    assert (main["image"], main["resources"]) == ("newer", size(150, limit=800))
    assert json.loads(spec["template"]["metadata"]["annotations"][AUTHORED_ANNOTATION]) == {"main": {"memory": "500Mi"}}
    assert spec["selector"]["matchLabels"][CLASS_LABEL] == spec["template"]["metadata"]["labels"][CLASS_LABEL]
    policy = built["SizingPolicy", "logs-small"]["spec"]
    assert (policy["targetRef"]["name"], "150Mi" in json.dumps(policy)) == ("logs-small", True)


def test_the_copies_get_what_the_users_own_patches_add(build):
    patch = {"tolerations": [{"operator": "Exists"}]}
    built = build(daemon_set(**patch), in_git=daemon_set(), patch=patch)
    assert [each["spec"]["template"]["spec"].get("tolerations") for each in built.values()] == [
        patch["tolerations"]
    ] * 4


def test_an_affinity_that_the_original_gets_later_is_not_dropped_in_silence(build):
    later = {"affinity": requiring({"matchExpressions": [LINUX]})}
    for how in {"in_git": daemon_set(**later)}, {"patch": later}:
        with pytest.raises(CommandFailed, match="affinity"):
            build(daemon_set(), **how)


def test_a_clouds_cpu_label_covers_types_that_were_never_seen(build):
    fleet = machines({"a": 96, "b": 700})
    for each in fleet:
        labels = each.node["metadata"]["labels"]
        labels[CPU_LABELS[0]] = "2" if labels[INSTANCE_TYPE_LABEL] == "a" else "64"
    labels = {INSTANCE_TYPE_LABEL: "new", CPU_LABELS[0]: "2", SPLIT_LABEL: "true"}
    assert running_on(build(daemon_set(), fleet), labels) == [("logs-small", 96)]


def test_sizes_from_less_than_a_day_say_so(build, tmp_path):
    for created_at, is_hasty in ((1, False), (time.time() - 7200, True)):
        build(daemon_set(), machines(created_at=created_at))
        assert ("WARNING" in (tmp_path / "split/kustomization.yaml").read_text()) == is_hasty


@pytest.mark.parametrize(
    ("original", "fleet", "cause"),
    [
        (daemon_set(name="other"), machines(), "there is no DaemonSet logging/logs"),
        (daemon_set(), machines({"a": 490, "b": 700}), "would free nothing"),
        (daemon_set(), machines({"a": 96}, each=2), "three or more"),
        (daemon_set(priorityClassName="system-node-critical"), machines(), "would free nothing"),
        (daemon_set(limit=500), machines(), "would free nothing"),
        (daemon_set(), machines(failedAfterShrinkAt=format_time(time.time())), "failed after a shrink"),
        (daemon_set(), machines(harms=[CRASH]), "failed after a shrink"),
        (daemon_set(affinity=requiring(*[{"matchExpressions": [LINUX]}] * 2)), machines(), "several terms"),
        (
            daemon_set(affinity=requiring({"matchExpressions": [{"key": SPLIT_LABEL, "operator": "DoesNotExist"}]})),
            machines(),
            "split already",
        ),
    ],
)
def test_what_cannot_be_split_is_refused_with_its_cause(fake, split, tmp_path, original, fleet, cause):
    serve(fake, fleet, original)
    code, _, err = split()
    assert (code, cause in " ".join(err.split()), (tmp_path / "split").exists()) == (2, True, False), err


def test_a_users_own_kustomization_is_never_replaced(fake, split, tmp_path):
    serve(fake, machines(), daemon_set())
    (own := tmp_path / "kustomization.yaml").write_text("resources: []")
    assert (split(tmp_path)[0], own.read_text()) == (2, "resources: []")


def test_folders_that_kustomize_could_not_build_are_refused(fake, base, split):
    serve(fake, machines(), daemon_set())
    assert "inside its base" in split(base / "split")[2]
    (base / "kustomization.yaml").unlink()
    assert "kustomization.yaml" in split()[2]


@pytest.mark.parametrize("seed", range(5))
def test_hundreds_of_types_make_few_classes_that_cover_their_types(seed):
    draw, pod = random.Random(seed), parse_daemon_set(encoded(daemon_set())).pod
    needs = {f"type-{n}": {CPU: draw.randint(5, 150), MEMORY: draw.randint(20, 700) * MI} for n in range(300)}
    classes = classes_of({kind: [{"main": need}] * draw.randint(1, 4) for kind, need in needs.items()}, pod, None)
    assert 0 < len(classes) <= MOST_CLASSES
    for each in classes:
        assert all(needs[kind][r] <= amount for kind in each.values for r, amount in each.requests["main"].items())
