"""`daemonfit report` with history, prices and groups, against a stand-in API server."""

import csv
import io
import json
import time

import pytest
from msgspec.structs import replace

from agent.cli.savings.plot import Axis
from agent.coordinator.analysis import NODE_POOLS, STATUS_MAP
from agent.model.quantity import CPU, MI
from tests.cli.fake_cluster import REPORTS, sizer
from tests.fleet.history.months import (
    CONFIG_MAPS,
    DAY,
    POOL,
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

PRICES = ("--cpu-price", "0.04", "--memory-price", "0.01")
MEBIBYTE_MONTH = 730 * 0.01 / 1024
BY_NEED = sizing(reservePercent=0)


def own(nodes):
    """A month of the chart's default requests."""
    return (2 * 128 + 64 * nodes) * MEBIBYTE_MONTH + (2 * 50 + 10 * nodes) / 1000 * 730 * 0.04


def document(fake, *flags):
    code, out, err = fake.run("report", "-o", "json", *flags)
    assert (code, err) == (0, "")
    return json.loads(out)


def text(fake, *flags):
    return " ".join(fake.run("report", *flags)[1].split())


def suggested(fake, *flags):
    return document(fake, *flags)["daemonSets"][0]["suggestedTemplate"]["main"]


def test_departed_nodes_count_in_advice_and_with_since_in_figures_by_the_time_that_they_lived(fake):
    quiet, busy = machines([50] * 5), machines([700] * 5, "gone", template=500)
    serve(fake, quiet, [recorded(2, quiet, half_a_day=busy), recorded(1, quiet)], policies=BY_NEED)
    now, week = document(fake), document(fake, "--since", "7d")
    assert (now["nodes"], now["period"], week["nodes"], week["period"]["meanNodes"]) == (5, None, 10, 6.2)
    assert [suggested(fake, *flags)["requests"]["memory"] for flags in ([], ["--since=7d"], ["--since=1d"])] == [
        "704Mi",
        "704Mi",
        "52Mi",
    ]
    room = week["recommended"]
    assert (room["freed"]["memoryBytes"], room["added"]["memoryBytes"]) == (5 * 450 * MI, 5 * 200 * MI / 4)
    assert week["ownCost"]["requests"]["cpuMillicores"] == 2 * 50 + 62
    assert [day["covering"]["memoryBytes"] / MI for day in week["daemonSets"][0]["days"]] == [704, 50]


def test_one_busy_day_in_a_fortnight_is_covered_and_the_evidence_is_told(fake):
    quiet = machines([50] * 4, created_at=time.time() - 2 * DAY)

    def day(ago):
        spot = machines([50], f"spot-{ago}", created_at=time.time() - ago * DAY)
        return recorded(ago, machines([320 if ago == 9 else 50] * 4) + spot)

    serve(fake, quiet, [day(ago) for ago in range(1, 15)], policies=BY_NEED)
    assert suggested(fake, "--since=30d")["requests"]["memory"] == "320Mi"
    assert "Rests on 18 nodes over 14 days; a weekly cycle has been seen." in text(fake, "--since=30d")
    assert "Rests on 7 nodes over 3 days; no weekly cycle has been seen yet." in text(fake, "--since=3d")
    assert "Rests on 18 nodes over 14 days" in text(fake)
    fake.answers[CONFIG_MAPS] = []
    assert "Rests on 4 nodes over 2 days; no weekly" in text(fake)


def test_a_few_lying_nodes_barely_move_the_history(fake):
    honest = machines([200 + n for n in range(97)], limits=(600, 600))
    results, sets = [], [daemon_set(limit=600)]
    for liars in machines([250] * 3, "liar"), machines([2**30] * 3, "liar", cpu=10**9, limits=(600, 2**30)):
        serve(fake, honest, [recorded(1, honest + liars), recorded(0, honest + liars)], sets, BY_NEED)
        [part] = document(fake, "--since=7d")["daemonSets"]
        results.append((part["suggestedTemplate"]["main"], part["total"]["recommended"]["memoryBytes"]))
    (truth, mean), (told, told_mean) = results
    assert told["limits"] == truth["limits"] == {"memory": "600Mi"} and told["requests"]["cpu"] == "100m"
    assert (truth["requests"]["memory"], told["requests"]["memory"]) == ("288Mi", "320Mi")
    assert told_mean < 1.25 * mean


def test_what_the_history_lacks_is_said_and_the_present_stands_in(fake):
    fleet = [Machine("node", entry(64), entry(96, name="new"))]
    days = [recorded(2, machines([128])), replace(recorded(1, fleet), format=2)]
    serve(fake, fleet, days, [daemon_set(), daemon_set(name="new"), daemon_set(name="unused")], BY_NEED)
    report = document(fake, "--since=7d")
    assert [part["suggestedTemplate"]["main"]["requests"]["memory"] for part in report["daemonSets"]] == [
        "128Mi",
        "320Mi",
    ]
    assert [part["findings"][0]["kind"] for part in report["daemonSets"]] == ["Template", "Caveat"]
    assert all(words in str(report["notes"]) for words in ("format 2 is not 1", "ends over an hour ago"))
    fake.answers[CONFIG_MAPS] = []
    assert "has no history of that time" in text(fake, "--since=7d")
    fake.answers[CONFIG_MAPS] = 403
    assert fake.run("report", "--since=7d")[0] == 2 and "no plots over time" in fake.run("report", "-o", "html")[1]


def test_a_daemonset_whose_nodes_have_all_gone_is_in_the_history_and_a_deleted_one_is_not(fake):
    sets = [daemon_set(), daemon_set(name="gpu"), daemon_set(name="deleted")]
    gone = Machine("gone", entry(96, name="gpu"), entry(96, name="deleted"))
    serve(fake, machines([64]), [recorded(1, machines([64]), sets, [gone])], sets[:2])
    parts = document(fake, "--since=7d")["daemonSets"]
    assert {p["name"]: p["suggestedTemplate"]["main"]["requests"]["memory"] for p in parts} == {
        "gpu": "320Mi",
        "logs": "288Mi",
    }
    assert all(fake.run("report", "--since=7d", "-o", name)[0] == 0 for name in ("wide", "csv", "html"))


def test_prices_give_what_is_saved(fake):
    serve(fake, machines([100] * 10, applied=400, cpu=50))
    report, value = document(fake, *PRICES), 4000 * MEBIBYTE_MONTH + 0.5 * 730 * 0.04
    assert report["daemonSets"][0]["netPerMonth"] == round(value, 2)
    assert report["recommended"]["netPerMonth"] == round(value - own(10), 2)
    assert report["applied"]["netPerMonth"] == round(1000 * MEBIBYTE_MONTH - own(10), 2)
    rows = csv.DictReader(io.StringIO(fake.run("report", "-o", "csv", *PRICES)[1]))
    assert sum(float(row["net_per_month"]) for row in rows) == pytest.approx(value - own(10), abs=0.02)
    assert document(fake)["recommended"]["netPerMonth"] is None
    assert "CPU has no price" in text(fake, *PRICES[2:])


@pytest.mark.parametrize(
    "flag", ["--cpu-price=-1", "--cpu-price=0,04", "--memory-price=nan", "--since=31d", "--group-by=a=b"]
)
def test_a_bad_value_is_named(fake, flag, capsys):
    with pytest.raises(SystemExit):
        fake.run("report", flag)
    assert repr(flag.partition("=")[2]) in capsys.readouterr().err


def learned(**spec):
    fleet = {"autoscaler": "Karpenter", "reference": {"main": {"memory": "300Mi"}}}
    return sizer(referenceSize="Learned", **spec) | {"status": {"fleet": fleet}}


@pytest.mark.parametrize(
    ("found", "policies", "acts_on", "change", "releases"),
    [
        (NODE_POOLS[0], [], 0, "Commit the suggested template of 1 DaemonSet", 1480),
        (NODE_POOLS[0], [sizer()], 0, "Commit", 1480),
        (NODE_POOLS[0], [learned()], 2000, None, 0),
        (NODE_POOLS[0], [learned(updatePolicy={"updateMode": "Off"})], 0, "Commit", 1480),
        (STATUS_MAP, [], 1000, "Let a policy resize 1 DaemonSet", 2800),
    ],
)
def test_the_bill_follows_what_the_autoscaler_plans_with(fake, found, policies, acts_on, change, releases):
    serve(fake, machines([100] * 8 + [200] * 2, applied=400), policies=policies)
    fake.answers[found] = [{}]
    bill = document(fake, *PRICES)["bill"]
    assert bill["actsOnPerMonth"] == round(acts_on * MEBIBYTE_MONTH - own(10), 2)
    assert bill["releases"]["memoryBytes"] == releases * MI
    assert bill["change"].startswith(change) if change else bill["change"] is None
    assert "If a node autoscaler runs here" not in text(fake)


@pytest.mark.parametrize(
    ("on_large_nodes", "best", "command"), [(460, {"Split": 1260}, "split"), (110, {"Template": 1800}, "export")]
)
def test_under_karpenter_each_choice_has_its_saving_and_a_split_is_advised_where_nodes_differ(
    fake, on_large_nodes, best, command
):
    small = [Machine(f"small-{n}", keeping(200, 100)) for n in range(7)]
    large = [Machine(f"large-{n}", keeping(250 - on_large_nodes // 2, on_large_nodes), kind="large") for n in range(3)]
    status = {"fleet": {"autoscaler": "Karpenter", "reference": {"main": {"memory": "400Mi"}}}}
    serve(fake, small + large, policies=[sizer() | {"status": status}])
    report = document(fake)
    saved = {choice: each["net"]["memoryBytes"] / MI for choice, each in report["bill"]["choices"].items()}
    assert saved == {"Learned": 1000} | best
    assert report["daemonSets"][0]["bill"]["choices"] == report["bill"]["choices"]
    assert text(fake).count("referenceSize: Learned would save 1000Mi of memory") == 2
    status["fleet"]["reference"]["main"]["memory"] = "480Mi"
    assert document(fake)["nextSteps"][0]["how"].startswith(f"daemonfit {command} logging/logs")


def test_without_an_autoscaler_nothing_reaches_the_bill_and_an_unknown_one_is_not_guessed(fake):
    serve(fake, machines([100] * 10, applied=100), policies=[sizer()])
    assert document(fake, *PRICES)["bill"]["actsOnPerMonth"] == 0 and "none of this reaches the bill" in text(fake)
    fake.answers[NODE_POOLS[0]] = 403
    assert document(fake, *PRICES)["bill"]["actsOnPerMonth"] is None and "It is not known which" in text(fake)


def test_cluster_autoscaler_is_not_said_to_plan_with_a_template_that_a_policy_has_left_behind(fake):
    serve(fake, machines([100] * 3, applied=100), policies=[sizer()])
    fake.answers[STATUS_MAP] = {}
    assert "plans new nodes with 500Mi" not in text(fake) and "plans with pods as they are" in text(fake)


def test_it_asks_for_no_commit_that_export_would_not_print(fake):
    serve(fake, machines([400] * 3))
    fake.answers[NODE_POOLS[0]] = [{}]
    report = document(fake)
    assert (fake.run("export", "--check")[0], report["nextSteps"], report["bill"]["change"]) == (0, [], None)


def test_a_template_that_is_too_small_is_a_step_although_a_policy_makes_up_for_it(fake):
    serve(fake, machines([900] * 3, applied=900), policies=[sizer()])
    fake.answers[NODE_POOLS[0]] = [{}]
    assert "asks for less than its busier nodes need. That costs 1.35Gi of memory" in text(fake)


def test_it_leads_with_harm_and_then_with_value(fake):
    needs = {"a-little": 350, "killed": 600, "most": 50, "much": 200, "right": 500}
    entries = [entry(need, name=name, kills=int(name == "killed")) for name, need in needs.items()]
    serve(fake, [Machine(f"node-{n}", *entries) for n in range(3)], daemon_sets=[daemon_set(name=n) for n in needs])
    fake.answers[NODE_POOLS[0]] = [{}]
    report = document(fake)
    assert [step["how"].rpartition("/")[2] for step in report["nextSteps"]] == ["killed", "most", "much"]
    assert [part["rank"] for part in report["daemonSets"]] == [3, 5, 1, 2, 4]
    lines = fake.run("report")[1].splitlines()
    assert lines[2].startswith("Harm      none seen in the last day; not counted for 15 pods")
    assert lines[3].startswith("At risk   3 OOM kills, in logging/killed. 3 pods above the memory request")
    assert [line.split()[0] for line in lines if line.startswith("logging/")][:2] == ["logging/most", "logging/much"]
    assert max(map(len, lines)) <= 100


@pytest.mark.parametrize("flags", [(), ("--since=7d",)])
def test_it_has_containers_and_groups(fake, flags):
    both = {"containers": ("main", "proxy")}
    fleet = [
        Machine(f"node-{n}", entry(need, **both), pool=pool) for n, (need, pool) in enumerate([(400, "a"), (100, "b")])
    ]
    serve(fake, fleet, [recorded(1, fleet, [daemon_set(**both)])], [daemon_set(**both)])
    report = document(fake, "--group-by", POOL, *flags)
    groups = [(name, group["recommended"]["net"]["memoryBytes"] / MI) for name, group in report["groups"].items()]
    assert groups == [("b", 800), ("a", 200)]
    assert report["daemonSets"][0]["containers"]["proxy"]["recommended"]["memoryBytes"] == 250 * MI
    assert "container proxy 500Mi" in text(fake, *flags)
    rows = csv.DictReader(io.StringIO(fake.run("report", "-o", "csv", "--group-by", POOL, *flags)[1]))
    assert [row["group"] for row in rows] == ["a", "b", ""]
    code, out, err = fake.run("report", "--group-by", "kubernetes.io/os", *flags)
    assert (code, "--history-labels" in err, "linux" in out) == ((2, True, False) if flags else (0, False, True))


def mebibytes(figures, *names):
    return [figures[name]["memoryBytes"] / MI for name in names]


@pytest.mark.parametrize("flags", [(), ("--since=7d",)])
def test_need_and_reserve_are_apart_in_every_format(fake, flags):
    fleet = [Machine("a", keeping(200, 100)), Machine("b", keeping(100, 300), kind="m7i.16xlarge")]
    serve(fake, fleet, [recorded(1, fleet)])
    report = document(fake, *flags, *PRICES)
    [part] = report["daemonSets"]
    for figures in part["total"], part["containers"]["main"], *part["days"]:
        assert mebibytes(figures, "need", "recommended") == [200, 350]
    assert mebibytes(part["total"], "reserve", "wouldFree", "reserveWouldFree") == [150, 300, 300]
    assert report["reserveWouldFreePerMonth"] == round(300 * MEBIBYTE_MONTH, 2)
    rows = list(csv.DictReader(io.StringIO(fake.run("report", "-o", "csv", *flags)[1])))[:2]
    names = "need", "reserve", "reserve_would_free"
    assert [[int(row[f"{name}_memory_bytes"]) / MI for name in names] for row in rows] == [
        [300, 100, 100],
        [100, 200, 200],
    ]
    assert "Memory 2 500Mi 180Mi 200Mi 150Mi 500Mi" in text(fake, *flags)
    for output in text(fake, *flags), text(fake, "-o", "html", *flags):
        assert output.count("(reservePercent: 0) would save 300Mi of memory more") == 2
    assert max(map(len, fake.run("report", *flags)[1].splitlines())) <= 100


def test_a_long_name_gets_its_own_line_and_the_table_stays_narrow(fake):
    both = {"containers": ("opentelemetry-collector", "proxy")}
    serve(fake, [Machine(f"node-{n}", keeping(200, 100, **both)) for n in range(30)], [], [daemon_set(**both)])
    lines = fake.run("report")[1].splitlines()
    assert max(map(len, lines)) <= 100
    assert lines[lines.index("    container opentelemetry-collector") + 1].split()[:4] == [
        "500Mi",
        "90Mi",
        "100Mi",
        "200Mi",
    ]


def test_a_day_from_before_the_reserve_has_none_and_its_suggestion_gets_one(fake):
    before, after = machines([100]), [Machine("node-0", keeping(200, 100))]
    old, new = recorded(2, before), recorded(1, after)
    assert [each.peaks for each in old.series] == [each.peaks for each in new.series]
    for days, reserve in ([old], 0), ([old, new], 100), ([new], 200):
        serve(fake, after, days)
        [part] = document(fake, "--since=7d")["daemonSets"]
        assert mebibytes(part["total"], "need", "reserve", "reserveWouldFree") == [100, reserve, reserve]
        assert part["suggestedTemplate"]["main"]["requests"]["memory"] == "320Mi"


CRITICAL = {"priorityClassName": "system-node-critical"}
GUARANTEED = {"template": {"main": size(500) | {"limits": size(500)["requests"]}}}


@pytest.mark.parametrize("flags", [(), ("--since=7d",)])
@pytest.mark.parametrize(
    ("pod_spec", "fields", "settings", "freed"),
    [
        (CRITICAL, {}, {}, 0),
        ({"priorityClassName": "high"}, {}, {}, 0),
        (CRITICAL, {}, {"minAllowed": {"memory": "250Mi"}}, 50),
        ({}, GUARANTEED, {}, 0),
        ({}, GUARANTEED, {"allowLimitsBelowTemplate": True}, 200),
        ({}, {"limits": (500, 500)}, {}, 200),
        ({}, {}, {"controlledResources": ["cpu"]}, 0),
        ({"initContainers": [{"name": "setup", "resources": size(220)}]}, {}, {}, 80),
    ],
)
def test_a_reserve_that_a_floor_holds_anyway_would_not_be_freed(fake, pod_spec, fields, settings, freed, flags):
    own = keeping(200, 100) | fields if fields is GUARANTEED else keeping(200, 100, **fields)
    fleet, sets = [Machine("node", own)], [daemon_set(**pod_spec)]
    serve(fake, fleet, [recorded(1, fleet, sets)], sets, sizing(**settings))
    report = document(fake, *flags)
    [part] = report["daemonSets"]
    assert mebibytes(part["total"], "reserve") == [200]
    for figures in report, part["total"], part["instanceTypes"]["small"]:
        assert mebibytes(figures, "reserveWouldFree") == [freed]


@pytest.mark.parametrize("millicores", [0, 0.3, 1, 3])
def test_an_axis_of_small_cpu_values_has_whole_millicores(millicores):
    labels = [label for _, label in Axis(CPU, millicores, 100).ticks]
    assert labels[:2] == ["0", "1m"]


def test_a_fleet_that_is_mostly_warming_up_is_too_early_to_judge(fake):
    fleet = machines([100] * 4)
    serve(fake, fleet)
    assert "Too early" not in fake.run("report")[1]
    for each in fake.answers[REPORTS][1:]:
        each["spec"]["daemons"][0].update(reason="WarmingUp", used={}, need={}, recommended={})
    assert "Too early 3 of 4 pods are still warming up" in " ".join(fake.run("report")[1].split())
