import json
import re
from itertools import product

import pytest

from agent.fleet.birth.sources import Source
from agent.fleet.birth.stages import Stage
from agent.insight.account import LIMIT_RULES, REQUEST_RULES, SetBy
from agent.model.quantity import MEMORY
from tests.cli.fake_cluster import DAEMON_SETS, NODES, POLICIES, REPORTS, daemon_set, entry, node, report, sizer
from tests.kube.objects import pod
from tests.testbed.sandbox import PROJECT

POD = "/api/v1/namespaces/logging/pods/logs-x"
AGENTS = "/api/v1/namespaces/daemonfit/pods"
STATUS = f"{AGENTS}/logs-x:9642/proxy/status"


@pytest.fixture(autouse=True)
def a_daemon(fake):
    own = entry("logs-x", "NoRoom", message="[bold]full\x1b[2J")
    fake.answers |= {POD: pod(), AGENTS: [pod()], f"{REPORTS}/small": report("small", own)}


def test_shows_the_evidence_the_rule_the_cap_and_what_comes_next(fake):
    cap = {"on": "request", "wanted": "900Mi", "allowed": "512Mi", "reason": "MaxAllowed"}
    evidence = {"seen": "838860801", "observedSeconds": 7200, "rule": "recent-peak", "caps": [cap]}
    daemon = {"namespace": "logging", "daemonSet": "logs", "pod": "logs-x"}
    daemon["next"] = {"what": "the cooldown ends", "at": "2999-01-01T00:00:00.000Z"}
    daemon["containers"] = [{"name": "main", "evidence": {"memory": evidence}}]
    fake.answers[STATUS] = {"daemons": [daemon]}
    code, out, _ = fake.run("explain", "pod/logs-x")
    out = " ".join(out.split())
    assert code == 0
    assert "use to cover 800Mi, watched for 2 hours" in out
    assert "Memory request would be the highest use" in out
    assert "request 900Mi is held at 512Mi by MaxAllowed (Capped): the policy allows no more; raise maxAllowed" in out
    assert "at 2999-01-01T00:00:00Z, the cooldown ends" in out


@pytest.mark.parametrize(("limit", "is_inferred"), [("256Mi", True), ("384Mi", False)])
def test_a_peak_above_the_limit_is_not_shown_as_measured(fake, limit, is_inferred):
    container = {"name": "main", "applied": {"limits": {"memory": limit}}, "evidence": {"memory": {"peak": "384Mi"}}}
    daemon = {"namespace": "logging", "daemonSet": "logs", "pod": "logs-x", "containers": [container]}
    fake.answers[STATUS] = {"daemons": [daemon]}
    out = " ".join(fake.run("explain", "pod/logs-x")[1].split())
    assert "peak 384Mi" in out and ("counts what the limit held back" in out) == is_inferred


def test_no_rule_or_stage_reaches_people_by_its_own_name(fake):
    sources = "".join(path.read_text() for path in (PROJECT / "agent/sizing").rglob("*.py"))
    named = re.findall(r'_RULE = "([a-z-]+)"|(?:rule = [^\n]*|Pattern\()"([a-z-]+)"', sources)
    rules = {"".join(each) for each in named} - {"none", "unchanged"}
    assert {"undone", "incident", "recent-peak"} <= rules <= REQUEST_RULES.keys() | LIMIT_RULES.keys()
    for rule in ("oom", "eviction-rank", "of-a-newer-agent"):
        containers = [{"name": "main", "evidence": {"memory": {"rule": rule, "limitRule": rule}}}]
        daemon = {"namespace": "logging", "daemonSet": "logs", "pod": "logs-x", "containers": containers}
        fake.answers[STATUS] = {"daemons": [daemon]}
        assert not re.search(rf"\b{rule}\b", fake.run("explain", "logs-x")[1])
    for stage, source in product(Stage, Source):
        said = SetBy("main", MEMORY, "request", stage, source if stage in (Stage.WISH, Stage.CAPS) else "").describe()
        assert said.islower()


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        (403, "pods/proxy"),
        (503, "cannot be reached"),
        ({}, "no usable answer"),
        ({"daemons": []}, "has not seen"),
        ({"format": 99, "daemons": []}, "is newer"),
    ],
)
def test_falls_back_on_the_report_and_says_why(fake, answer, why):
    fake.answers[STATUS] = answer
    account = json.loads(fake.run("explain", "logs-x", "-o", "json")[1])
    assert (account["source"], account["daemon"]["decision"]["reason"]) == ("NodeReport", "NoRoom")
    assert why in account["warnings"][0]
    assert "NoRoom (Capped): [bold]full[2J" in fake.run("explain", "logs-x")[1]


@pytest.mark.parametrize(
    ("state", "fits", "memory"),
    [
        ({}, True, "50Mi"),
        ({"dryRun": True}, True, "300Mi"),
        ({"control": "Paused"}, True, "300Mi"),
        ({"control": "Paused"}, False, "50Mi"),
    ],
)
def test_the_next_pod_has_the_size_that_the_webhook_would_give(fake, state, fits, memory):
    main = {"name": "main", "template": {"requests": {"memory": "300Mi"}}, "birth": {"requests": {"memory": "50Mi"}}}
    daemon = {"namespace": "logging", "daemonSet": "logs", "pod": "logs-x", "templateFits": fits, "containers": [main]}
    fake.answers[STATUS] = {"daemons": [daemon], **state}
    rows = [line.split() for line in fake.run("explain", "logs-x")[1].splitlines()]
    assert ["next", "pod", "-", "-", memory, "-"] in rows


def in_logging(path):
    root, _, plural = path.rpartition("/")
    return f"{root}/namespaces/logging/{plural}"


QUOTAS = in_logging("/api/v1/resourcequotas")
LIMIT_RANGES = in_logging("/api/v1/limitranges")
SWITCH = "/api/v1/namespaces/daemonfit/configmaps"


@pytest.fixture
def growing(fake):
    """The agent asks for 900Mi, and has room for 700Mi."""
    wish = {
        "birth": {"main": {"requests": {"memory": "900Mi"}}},
        "held": {"memory": "300Mi"},
        "spare": {"memory": "400Mi"},
    }
    reported = report("small", entry("logs-x", "NoRoom") | wish)
    agent = pod() | {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    fake.answers |= {
        f"{REPORTS}/small": reported,
        REPORTS: [reported],
        NODES: [node("small")],
        AGENTS: [agent],
        in_logging(DAEMON_SETS): [daemon_set(resources={"requests": {"cpu": "10m", "memory": "300Mi"}})],
        in_logging(POLICIES): [sizer()],
        LIMIT_RANGES: [],
    }
    return fake


def filler(memory):
    spec = {"nodeName": "small", "containers": [{"name": "app", "resources": {"requests": {"memory": memory}}}]}
    return {"metadata": {"name": "app"}, "spec": spec}


CAPPED = sizer(resourcePolicy={"containerPolicies": [{"containerName": "*", "maxAllowed": {"memory": "512Mi"}}]})
QUOTA = {"metadata": {"namespace": "logging"}, "spec": {"hard": {"requests.memory": "400Mi"}}}


@pytest.mark.parametrize(
    ("answers", "memory", "said"),
    [
        ({}, "700Mi", "the request is held to the room that it has (NoRoom)"),
        ({in_logging(POLICIES): [CAPPED]}, "512Mi", "the request is kept within its bounds (MaxAllowed)"),
        ({QUOTAS: [QUOTA]}, "400Mi", "the request is held to the room that it has (Quota)"),
        (
            {AGENTS: [], "/api/v1/pods": [filler("16000Mi")]},
            "384Mi",
            "the request is held to the room that it has (NoRoom)",
        ),
        ({in_logging(POLICIES): []}, "300Mi", "keeps the template's size. NoPolicy"),
        ({SWITCH: [{"data": {"state": "Paused"}}]}, "300Mi", "keeps the template's size. Paused"),
        ({QUOTAS: 403}, "700Mi", "leaves something out: you may not list resourcequotas"),
        ({AGENTS: 403, "/api/v1/pods": 403}, "700Mi", "leaves something out: you may not list pods"),
        ({NODES: 403}, "900Mi", "is what the agent asks for, which the webhook may cut: you may not list nodes"),
        ({in_logging(POLICIES): 403}, "900Mi", "may cut: you may not list sizingpolicies"),
        ({NODES: 500}, "900Mi", "is what the agent asks for"),
    ],
)
def test_the_next_pod_comes_from_the_birth_pipeline(growing, answers, memory, said):
    growing.answers |= answers
    code, out, _ = growing.run("explain", "logs-x")
    [row] = (line.split() for line in out.splitlines() if line.startswith("  next pod"))
    assert (code, row[4]) == (0, memory)
    assert said in " ".join(out.split())


def waiting(memory):
    unplaced = {
        "type": "PodScheduled",
        "status": "False",
        "reason": "Unschedulable",
        "message": "1 Insufficient memory",
    }
    unplaced["lastTransitionTime"] = "2027-01-01T00:00:00Z"
    pending = filler(memory) | {"status": {"phase": "Pending", "conditions": [unplaced]}}
    del pending["spec"]["nodeName"]
    return pending


def test_a_paused_daemons_next_pod_is_its_template_cut_to_what_pending_pods_leave(growing):
    growing.answers[SWITCH] = [{"data": {"state": "Paused"}}]
    unscheduled_then_on_the_node = iter([[waiting("200Mi")], [filler("16034Mi")]])
    growing.answers["/api/v1/pods"] = lambda _: next(unscheduled_then_on_the_node)
    next_pod = json.loads(growing.run("explain", "logs-x", "-o", "json")[1])["nextPod"]
    assert next_pod["sizes"]["main"]["requests"]["memory"] == "150Mi"
    assert (next_pod["setBy"][1]["stage"], next_pod["leftAlone"]) == ("Admission", None)
    assert "gets its template's, cut to what its node and quota admit" in next_pod["notes"][0]


def test_without_a_webhook_the_next_pod_keeps_the_template(growing):
    growing.answers["/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"] = []
    said = growing.run("explain", "logs-x")[1]
    assert "keeps the template's size. CoordinatorUnavailable (Failing): there is no" in said


def test_json_names_the_stage_of_every_value_beside_the_agents_wish(growing):
    account = json.loads(growing.run("explain", "logs-x", "-o", "json")[1])
    assert account["daemon"]["containers"][0]["birth"] == {"requests": {"memory": "900Mi"}}
    assert account["nextPod"]["sizes"] == {"main": {"requests": {"cpu": "10m", "memory": "700Mi"}}}
    assert account["nextPod"]["setBy"] == [
        {"container": "main", "resource": "cpu", "kind": "request", "stage": "Template", "reason": ""},
        {"container": "main", "resource": "memory", "kind": "request", "stage": "Room", "reason": "NoRoom"},
    ]


@pytest.mark.parametrize(("reason", "kind"), [("MaxAllowed", "Capped"), ("OfANewerAgent", None)])
def test_json_has_the_kind_beside_each_reason(fake, reason, kind):
    cap = {"on": "request", "wanted": "900Mi", "allowed": "512Mi", "reason": reason}
    named = {"namespace": "logging", "daemonSet": "logs", "pod": "logs-x"}
    containers = [{"name": "main", "evidence": {"memory": {"withheld": reason, "caps": [cap]}}}]
    daemon = named | {"decision": {"reason": reason, "message": "why"}, "containers": containers}
    fake.answers[STATUS] = {"daemons": [daemon], "recent": [named | {"time": "2026-01-01T00:00:00Z", "reason": reason}]}
    account = json.loads(fake.run("explain", "logs-x", "-o", "json")[1])
    evidence = account["daemon"]["containers"][0]["evidence"]["memory"]
    reasoned = (account["daemon"]["decision"], *evidence["caps"], *account["recent"])
    assert [evidence["withheldKind"], *(each["reasonKind"] for each in reasoned)] == [kind] * 4
    assert fake.run("explain", "logs-x")[1].count(f"{reason} ({kind})" if kind else reason) == 4


def test_says_why_there_is_nothing_to_explain(fake):
    assert "is not a pod" in fake.run("explain", "ds/logs")[2]
    fake.answers[f"{REPORTS}/small"] = 404
    assert "run `daemonfit doctor`" in fake.run("explain", "logs-x")[2]
    del fake.answers[POD]["metadata"]["ownerReferences"]
    assert "name a pod of a DaemonSet" in fake.run("explain", "logs-x")[2]


def test_of_two_entries_in_a_surge_it_takes_the_pods_own(fake):
    own = entry("logs-x", "NoRoom") | {"podUid": pod()["metadata"]["uid"]}
    fake.answers[f"{REPORTS}/small"] = report("small", entry("incoming", "WarmingUp") | {"podUid": "other"}, own)
    account = json.loads(fake.run("explain", "logs-x", "-o", "json")[1])
    assert (account["daemon"]["pod"], len(account["warnings"])) == ("logs-x", 1)


NODE_RESERVE = {"kept": {"memory": "140Mi"}, "largestReturn": {"memory": "280Mi"}, "applicationsUseMemory": True}
RESERVED = {"recommended": {"main": {"requests": {"memory": "160Mi"}}}, "reserve": {"main": {"memory": "140Mi"}}}


@pytest.mark.parametrize("source", ["Agent", "NodeReport"])
def test_need_and_reserve_are_shown_apart_and_beside_the_nodes_reserve(growing, source):
    split = {"need": {"memory": "20Mi"}, "reserve": {"memory": "140Mi"}, "freeable": {"memory": "140Mi"}}
    reported = report("small", entry("logs-x", "RightSized", "160Mi") | RESERVED)
    reported["spec"]["node"] = {"reserve": NODE_RESERVE}
    daemon = {"namespace": "logging", "daemonSet": "logs", "pod": "logs-x", "containers": [{"name": "main"} | split]}
    answer = {"node": {"reserve": NODE_RESERVE | {"fallsShort": True}}, "daemons": [daemon]}
    growing.answers |= {f"{REPORTS}/small": reported, STATUS: answer if source == "Agent" else 403}
    account = json.loads(growing.run("explain", "logs-x", "-o", "json")[1])
    assert (account["source"], account["nodeReserve"]) == (source, answer["node"]["reserve"])
    assert account["daemon"]["containers"][0].items() >= split.items()
    said = " ".join(growing.run("explain", "logs-x")[1].split())
    assert "need - - 20Mi - reserve - - 140Mi -" in said
    assert "reservePercent: 0 would free 140Mi" in said
    assert "140Mi, against 280Mi for its largest daemon's return; it falls short" in said


def test_nothing_is_said_to_be_freeable_if_the_policy_cannot_be_read(growing):
    reported = report("small", entry("logs-x", "RightSized", "160Mi") | RESERVED)
    growing.answers |= {f"{REPORTS}/small": reported, in_logging(POLICIES): 403}
    said = " ".join(growing.run("explain", "logs-x")[1].split())
    assert "reserve - - 140Mi -" in said and "would free" not in said
