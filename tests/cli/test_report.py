"""`daemonfit report`, against a stand-in API server. tests/cluster/test_report.py runs it on a real one."""

import asyncio
import csv
import io
import json
import random
from html.parser import HTMLParser

import pytest
import yaml
from aiohttp import web

from agent.cli.main import main
from agent.insight.savings.summary import AGENT_REQUESTS, COORDINATOR_REQUESTS, COORDINATORS
from agent.model.quantity import MI, parse_amounts
from tests.testbed.sandbox import PROJECT

OWN_LABELS = {"app.kubernetes.io/name": "daemonfit", "app.kubernetes.io/component": "agent"}
HOSTILE = '=cmd|"/c calc"!A1;=2+2,<script>alert(1)</script>[bold red]\x1b[2J\u202e\nnext'


def sizes(mebibytes, cpu=100, limits=None):
    return {"main": {"requests": {"cpu": f"{cpu}m", "memory": f"{mebibytes}Mi"}, "limits": limits or {}}}


def entry(need=200, template=500, applied=None, requested=None, name="logs", cpu=100, warm=True, **more):
    applied = applied or template
    return {
        "namespace": "logging",
        "daemonSet": name,
        "pod": "pod",
        "podUid": "uid",
        "template": sizes(template),
        "used": {"main": {"cpu": f"{cpu * 9 // 10}m", "memory": f"{need * 9 // 10}Mi"}},
        "need": {"main": sizes(need, cpu)["main"]["requests"]} if warm else {},
        "recommended": sizes(need, cpu),
        "requested": sizes(requested or applied),
        "applied": sizes(applied),
        "reason": "NoPolicy",
    } | more


def daemon_set(namespace, name, pods=0, labels=None, template=None, **spec):
    inits = {each["name"] for each in spec.get("initContainers", ())}
    containers = [{"name": n, "resources": size} for n, size in (template or sizes(50, 5)).items() if n not in inits]
    return {
        "metadata": {"namespace": namespace, "name": name, "labels": labels},
        "spec": {"template": {"spec": {"containers": containers, **spec}}},
        "status": {"currentNumberScheduled": pods},
    }


def policy(fleet=None, target="logs", **spec):
    reference = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": target}
    metadata = {"namespace": "logging", "name": "sizes"}
    return {"metadata": metadata, "spec": {"targetRef": reference, **spec}, "status": {"fleet": fleet}}


class Api:
    """Agents of 5m and 50Mi on every node, and a coordinator of 30m and 100Mi."""

    def __init__(self, kubeconfig, capsys):
        self.reports, self.policies, self.pod_specs, self.deleted, self.forbidden = [], [], {}, set(), set()
        self.limit_ranges, self.pages = [], 0
        self._kubeconfig, self._capsys = kubeconfig, capsys

    def node(self, *entries, instance_type="small", gibibytes=8, **spec):
        node = {"allocatable": {"cpu": gibibytes // 4, "memory": f"{gibibytes}Gi"}, "instanceType": instance_type}
        metadata = {"name": f"node-{len(self.reports)}", "creationTimestamp": "2026-01-01T00:00:00Z"}
        self.reports.append({"metadata": metadata, "spec": {"node": node, "daemons": entries, **spec}})

    async def run(self, *arguments):
        code = await asyncio.to_thread(main, ["report", "--kubeconfig", str(self._kubeconfig), *arguments])
        return code, *self._capsys.readouterr()

    async def output(self, *arguments):
        code, out, err = await self.run(*arguments)
        assert code == 0 and (not err or "csv" in arguments)
        return out

    async def document(self, *arguments):
        return json.loads(await self.output("-o", "json", *arguments))

    async def findings(self):
        return {finding["kind"]: finding for finding in (await self.document())["daemonSets"][0]["findings"]}

    async def handle(self, request):
        kind = request.path.rpartition("/")[2]
        if kind in self.forbidden:
            return web.json_response({"message": f"{kind} is forbidden"}, status=403)
        items, start = self._items(kind), int(request.query.get("continue", 0))
        end = start + int(request.query["limit"])
        self.pages += kind == "nodereports"
        metadata = {"continue": str(end)} if end < len(items) else {}
        return web.json_response({"metadata": metadata, "items": items[start:end]})

    def _items(self, kind):
        if kind == "daemonsets":
            entries = [e for report in self.reports for e in reversed(report["spec"]["daemons"])]
            templates = {(e["namespace"], e["daemonSet"]): e["template"] for e in entries}
            listed = [
                daemon_set(*key, template=template, **self.pod_specs.get(key[1], {}))
                for key, template in templates.items()
                if key[1] not in self.deleted
            ]
            return [*listed, daemon_set("daemonfit", "daemonfit-agent", len(self.reports), OWN_LABELS)]
        container = {"name": "coordinator", "resources": {"requests": {"cpu": "30m", "memory": "100Mi"}}}
        pods = [{"spec": {"nodeName": "node-0", "containers": [container]}, "status": {"phase": "Running"}}]
        stored = {"nodereports": self.reports, "sizingpolicies": self.policies, "limitranges": self.limit_ranges}
        return (stored | {"pods": pods, "configmaps": []})[kind]


@pytest.fixture
async def api(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    stand_in = Api(tmp_path / "kubeconfig", capsys)
    runner = web.ServerRunner(web.Server(stand_in.handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "elsewhere"}}],
        "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{runner.addresses[0][1]}"}}],
        "users": [{"name": "test", "user": {"token": "test"}}],
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    yield stand_in
    await runner.cleanup()


def memory(figures, *names):
    return [None if (amount := figures[name]["memoryBytes"]) is None else amount / MI for name in names]


def mixed_fleet(api, nodes):
    chance = random.Random(1)
    for number in range(nodes):
        kind, gibibytes = [("m5.large", 8), ("m5.2xlarge", 32), ("m5.4xlarge", 64), ("r6i.16xlarge", 128)][number % 4]
        need = round((80 + 6 * gibibytes) * chance.uniform(0.6, 1.3))
        logs = entry(need, applied=need, cpu=need // 5, reason="RightSized", rescues=int(number % 50 == 0))
        api.node(
            logs, entry(chance.randint(38, 44), 180, name="exporter", cpu=8), instance_type=kind, gibibytes=gibibytes
        )
    api.policies.append(policy({"autoscaler": "Karpenter"}))


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


async def test_recommended_requested_and_applied_are_apart_and_only_applied_counts(api):
    """A Deferred resize frees nothing, although the spec shows it."""
    api.node(entry(need=900, template=500, requested=800, applied=300, reason="Deferred"))
    document = await api.document()
    total = document["daemonSets"][0]["total"]
    assert memory(total, "template", "recommended", "requested", "applied") == [500, 900, 800, 300]
    assert memory(total, "freed", "added", "wouldFree", "wouldAdd") == [200, 0, 0, 400]
    assert (total["pendingPods"], total["holds"], document["format"]) == (1, {"Deferred": 1}, 1)
    row = next(line.split() for line in (await api.output()).splitlines() if line.split()[:1] == ["Memory"])
    assert row == ["Memory", "1", "500Mi", "810Mi", "900Mi", "0", "800Mi", "300Mi", "200Mi", "0", "0", "400Mi"]


async def test_a_shrink_that_is_only_requested_or_does_not_run_saves_nothing(api):
    api.node(entry(need=100, requested=100, applied=500))
    api.node(entry(need=100, requested=100) | {"applied": {}})
    api.node(entry(need=100, applied=100, reason="NotRunning"))
    assert memory((await api.document())["applied"], "freed", "net") == [0, -250]


async def test_without_a_policy_it_shows_what_would_be_freed_net_of_its_own_requests(api):
    api.node(entry(need=100))
    api.node(entry(need=120))
    api.node(entry(need=900), instance_type="large")
    document = await api.document()
    assert document["ownCost"] == {
        "agents": 3,
        "coordinators": 1,
        "requests": {"cpuMillicores": 45, "memoryBytes": 250 * MI},
    }
    assert memory(document["applied"], "freed", "added", "net") == [0, 0, -250]
    assert memory(document["recommended"], "freed", "added", "net") == [780, 400, 130]
    by_type = document["daemonSets"][0]["instanceTypes"]
    assert [(name, f["pods"], *memory(f, "recommended")) for name, f in by_type.items()] == [
        ("small", 2, 110),
        ("large", 1, 900),
    ]
    assert "If a node autoscaler runs here" in document["notes"][0]
    assert yaml.safe_load(await api.output("-o", "yaml"))["daemonSets"] == document["daemonSets"]

    rows = list(csv.DictReader(io.StringIO(await api.output("-o", "csv"))))
    net = sum(int(row["would_free_memory_bytes"] or 0) - int(row["would_add_memory_bytes"]) for row in rows)
    assert net == 130 * MI


async def test_a_pod_in_its_warm_up_promises_nothing(api):
    api.node(entry(need=20, warm=False))
    api.node(entry(warm=False, used={}, recommended={}))
    document = await api.document()
    part = document["daemonSets"][0]
    assert memory(part["total"], "recommended", "wouldFree") == [20, 0]
    assert (part["suggestedTemplate"], part["findings"]) == ({}, [])
    assert "2 of 2 pods" in document["notes"][0]


def setup(**resources):
    return {"name": "setup", "resources": {kind: {"memory": amount} for kind, amount in resources.items()}}


PROXY = {"name": "proxy", "restartPolicy": "Always"}


@pytest.mark.parametrize(
    ("init_containers", "freed"),
    [
        ([setup(requests="400Mi")], 200),
        ([setup(limits="600Mi")], 0),
        ([setup(requests="400Mi"), PROXY], 200),
        ([PROXY, setup(requests="400Mi")], 100),
    ],
)
async def test_only_room_that_the_scheduler_sees_is_freed(api, init_containers, freed):
    api.pod_specs["logs"] = {"initContainers": init_containers}
    plain, proxy = entry(need=100, applied=100), {"proxy": sizes(100)["main"]}
    with_proxy = {key: plain[key] | proxy for key in ("template", "recommended", "requested", "applied")}
    api.node(plain | with_proxy | {"need": plain["need"] | {"proxy": proxy["proxy"]["requests"]}})
    assert memory((await api.document())["daemonSets"][0]["total"], "freed", "wouldFree") == [freed, freed]


async def test_an_init_container_keeps_the_room_that_a_limit_range_gives_it(api):
    api.pod_specs["logs"] = {"initContainers": [setup()]}
    for namespace, amount in ("logging", "400Mi"), ("other", "1Gi"):
        limits = [{"type": "Container", "defaultRequest": {"memory": amount}}]
        api.limit_ranges.append({"metadata": {"namespace": namespace, "name": "usual"}, "spec": {"limits": limits}})
    api.node(entry(need=100, applied=100))
    assert memory((await api.document())["applied"], "freed") == [100]
    api.forbidden.add("limitranges")
    assert "LimitRanges" in (await api.document())["notes"][0]


async def test_the_findings_count_an_init_container(api):
    api.pod_specs["logs"] = {"initContainers": [setup(limits="500Mi")]}
    api.node(entry(need=100), gibibytes=1)
    assert not any("autoscaler" in note for note in (await api.document())["notes"])
    api.policies.append(policy({"autoscaler": "Karpenter"}))
    findings = await api.findings()
    assert findings.keys() == {"Template"}
    assert "Init containers keep the pod's memory request at 500Mi" in findings["Template"]["message"]
    assert "49% of the smallest node's memory" in findings["Template"]["message"]


@pytest.mark.parametrize("template", [{"main": {}}, sizes(500, limits={"cpu": "100m", "memory": "500Mi"})])
async def test_an_init_container_can_make_a_pod_burstable(api, template):
    api.policies.append(policy(resourcePolicy={"containerPolicies": [{"containerName": "*", "reservePercent": 0}]}))
    api.pod_specs["logs"] = {"initContainers": [setup(requests="10Mi")]}
    api.node(entry() | {"template": template, "requested": template, "applied": template})
    findings = await api.findings()
    assert findings.keys() == {"Template"}
    assert "Burstable" not in findings["Template"]["message"]


async def test_both_pods_of_a_stalled_surge_count_and_their_node_once(api):
    outgoing = entry(need=900, template=400, applied=100, createdAt="2026-01-01T00:00:00Z")
    api.node(entry(need=200, applied=300, createdAt="2026-01-02T00:00:00Z"), outgoing)
    document = await api.document()
    [part] = document["daemonSets"]
    assert (document["nodes"], part["total"]["pods"], *memory(part["total"], "freed")) == (1, 2, 500)
    assert [finding["message"] for finding in part["findings"]] == [
        "Commit to the template, to cover 90% of nodes: main memory request 500Mi -> 352Mi. "
        "Use `daemonfit export`: a request that is only typed in would shrink again."
    ]


async def test_the_suggested_template_covers_nine_nodes_in_ten_and_the_highest_limit(api):
    for need in range(100, 1100, 100):
        recommended = sizes(need, limits={"memory": f"{max(need * 3 // 2, 600)}Mi"})
        api.node(entry(need, recommended=recommended) | {"template": sizes(500, limits={"memory": "600Mi"})})
    suggested = (await api.document())["daemonSets"][0]["suggestedTemplate"]
    assert suggested == {"main": {"requests": {"cpu": "100m", "memory": "960Mi"}, "limits": {"memory": "1536Mi"}}}
    findings = await api.findings()
    assert findings.keys() == {"Template"}
    assert findings["Template"]["message"].endswith("request 500Mi -> 960Mi, main memory limit 600Mi -> 1536Mi.")


async def test_the_values_to_commit_never_put_a_request_above_its_limit(api):
    api.node(entry(520) | {"template": sizes(300, limits={"memory": "500Mi"})})
    message = (await api.findings())["Template"]["message"]
    assert message.endswith("request 300Mi -> 576Mi, main memory limit 500Mi -> 576Mi.")


async def test_pod_level_resources_are_not_taken_for_best_effort(api):
    api.pod_specs["logs"] = {"resources": {"requests": {"cpu": "1", "memory": "1Gi"}}}
    api.node(entry() | {key: {"main": {}} for key in ("template", "requested", "applied")})
    [finding] = (await api.findings()).values()
    assert "spec.resources" in finding["message"] and finding["policyLine"] is None


async def test_a_suggestion_that_would_crowd_the_smallest_node_says_so(api):
    api.node(entry(200), gibibytes=4)
    api.node(entry(3072), gibibytes=256)
    assert "75% of the smallest node's memory" in (await api.findings())["Template"]["message"]


@pytest.mark.parametrize(
    ("needs", "kinds"),
    [
        ([190, 200, 210], {"StaticSize", "Template"}),
        ([480, 490, 500], {"StaticSize"}),
        ([200], {"Template"}),
        ([200] * 19 + [900], {"Template"}),
    ],
)
async def test_it_says_when_one_static_size_would_do(api, needs, kinds):
    for need in needs:
        api.node(entry(need))
    assert (await api.findings()).keys() == kinds


KARPENTER = {"autoscaler": "Karpenter"}
LINE = "spec.referenceSize: Learned"


@pytest.mark.parametrize(
    ("need", "given", "words", "line"),
    [
        (200, policy(KARPENTER), "500Mi of memory where 352Mi is needed (too much)", LINE),
        (
            900,
            policy(KARPENTER),
            "(too little). Correct the template with `daemonfit export`, or put this in SizingPolicy sizes",
            LINE,
        ),
        (200, policy(KARPENTER, target="other"), "put this in a SizingPolicy", LINE),
        (200, policy(KARPENTER | {"reference": {"main": {"memory": "300Mi"}}}), "500Mi of memory where 300Mi", LINE),
        (200, policy(KARPENTER, referenceSize="Learned"), "until a size is learned", None),
        (200, policy(KARPENTER | {"reference": {"main": {"memory": "300Mi"}}}, referenceSize="Learned"), None, None),
        (480, policy(KARPENTER), None, None),
        (200, policy(), None, None),
    ],
)
async def test_it_says_when_the_autoscaler_plans_with_the_wrong_size(api, need, given, words, line):
    api.node(entry(need))
    api.policies.append(given)
    finding = (await api.findings()).get("Autoscaler")
    if words:
        assert words in finding["message"] and finding["policyLine"] == line
    else:
        assert finding is None


@pytest.mark.parametrize(
    ("template", "pod_spec", "setting"),
    [
        (sizes(500, limits={"cpu": "100m", "memory": "500Mi"}), {}, "allowLimitsBelowTemplate"),
        (sizes(500, limits={"memory": "500Mi"}), {}, "allowLimitsBelowTemplate"),
        (sizes(500), {"priorityClassName": "system-node-critical"}, "minAllowed"),
        (sizes(500), {"priorityClassName": "high"}, "minAllowed"),
        ({"main": {}}, {}, "allowQoSChange"),
    ],
)
async def test_it_names_the_setting_without_which_a_recommendation_is_not_reached(api, template, pod_spec, setting):
    api.pod_specs["logs"] = pod_spec
    api.node(entry() | {"template": template, "requested": template, "applied": template})
    assert setting in (await api.findings())["Obstacle"]["policyLine"]


async def test_every_page_is_read_and_the_table_and_the_page_stay_small(api):
    mixed_fleet(api, 1200)
    document = await api.document()
    assert (api.pages, document["nodes"]) == (3, 1200)
    assert [(p["name"], p["total"]["pods"], p["total"]["rescues"]) for p in document["daemonSets"]] == [
        ("exporter", 1200, 0),
        ("logs", 1200, 24),
    ]
    assert max(map(len, (await api.output()).splitlines())) <= 100
    html = await api.output("-o", "html")
    assert len(html) < 30_000
    elements = Page(html).elements
    assert sum(attributes.get("class") == "dots" for _, attributes in elements) == 4
    assert not any({"src", "href"} & attributes.keys() for _, attributes in elements)


async def test_the_plot_puts_need_against_node_size(api):
    api.node(entry(need=200), gibibytes=10)
    api.node(entry(need=1000), gibibytes=50)
    paths = [(a["class"], a["d"]) for tag, a in Page(await api.output("-o", "html")).elements if tag == "path"]
    assert [path for path in paths if path[0] != "grid"][:2] == [
        ("template", "M0 75H440"),
        ("dots", "M88 120h0M440 0h0"),
    ]


async def test_only_the_wide_table_has_every_instance_type(api):
    for number in range(8):
        api.node(entry(), instance_type=f"type-{number}")
    assert "type-7" not in (table := await api.output()) and "2 more instance types" in table
    assert "type-7" in await api.output("-o", "wide")


async def test_hostile_names_stay_text(api):
    by_container = {key: {HOSTILE: value["main"]} for key, value in entry().items() if isinstance(value, dict)}
    api.node(entry(name=HOSTILE, namespace="\t\x00 +1", reason=HOSTILE) | by_container, instance_type=HOSTILE)
    outputs = {name: await api.output("-o", name) for name in ("wide", "csv", "html", "json", "yaml")}
    assert not any("\x1b" in output for output in outputs.values())
    assert "[bold red]" in outputs["wide"] and "\nnext" not in outputs["wide"]
    header, row, *_ = csv.reader(io.StringIO(outputs["csv"]))
    assert [cell[:2] for cell in (*row[:3], row[header.index("holds")])] == ["'+", "'=", "'=", "'="]
    page = Page(outputs["html"])
    assert "<script>alert(1)</script>" in page.text and "script" not in {tag for tag, _ in page.elements}
    for document in (json.loads(outputs["json"]), yaml.safe_load(outputs["yaml"])):
        assert document["daemonSets"][0]["name"] == HOSTILE


async def test_bad_reports_and_deleted_daemonsets_are_left_out(api):
    api.node(entry(applied=100), entry(name="gone", applied=100), control="Paused")
    api.node(entry(applied=100), format=99)
    api.node(entry(template=2**43, name="huge"), entry(name="empty") | {"template": {}}, gibibytes=0)
    api.deleted.add("gone")
    document = await api.document()
    assert [part["name"] for part in document["daemonSets"]] == ["empty", "huge", "logs"]
    assert "1 node are paused" in document["notes"][0] and "1 unreadable NodeReport" in document["notes"][1]
    for name in ("wide", "html", "csv"):
        assert "huge" in await api.output("-o", name)


async def test_a_namespace_narrows_it(api):
    api.node(entry(), entry(namespace="network", name="cni"))
    assert [part["name"] for part in (await api.document())["daemonSets"]] == ["logs", "cni"]
    assert [part["name"] for part in (await api.document("-n", "network"))["daemonSets"]] == ["cni"]
    assert "0 DaemonSets" in await api.output("-n", "nothing")


async def test_nodereports_are_all_that_it_must_be_allowed_to_read(api):
    api.node(entry())
    api.forbidden = {"daemonsets", "pods", "sizingpolicies"}
    document = await api.document()
    assert memory(document["ownCost"], "requests") == [64 + 2 * 128]
    assert sum("You may not list" in note for note in document["notes"]) == 3
    api.forbidden = {"nodereports"}
    code, out, err = await api.run()
    assert (code, out) == (2, "") and "nodereports is forbidden" in err


async def test_the_agents_count_as_they_are_when_only_pods_are_forbidden(api):
    api.node(entry())
    api.forbidden = {"pods"}
    assert memory((await api.document())["ownCost"], "requests") == [50 + 2 * 128]


async def test_what_a_csv_leaves_out_is_said_on_standard_error(api):
    api.node(entry())
    api.node(entry(), format=99)
    _, out, err = await api.run("-o", "csv")
    assert "1 unreadable NodeReport" in err and "unreadable" not in out


async def test_a_fleet_without_reports_is_an_error(api):
    code, out, err = await api.run()
    assert (code, out) == (2, "") and "no agent has reported yet" in err


def test_the_default_cost_is_the_charts():
    values = yaml.safe_load((PROJECT / "daemonset/chart/values.yaml").read_text())
    charted = [parse_amounts(values[part]["resources"]["requests"]) for part in ("agent", "coordinator")]
    assert charted == [AGENT_REQUESTS, COORDINATOR_REQUESTS]
    assert values["coordinator"]["replicas"] == COORDINATORS
