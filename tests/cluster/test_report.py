"""`daemonfit report` on real agents' NodeReports."""

import json
import re
import sys

import pytest
import yaml

from agent.cli.main import main
from tests.cluster.kit import MI, container, daemon_set, hold, mebibytes, memory, policy
from tests.testbed import wait_for

pytestmark = pytest.mark.cluster


def test_room_counts_as_freed_only_once_a_policy_has_applied_it(cluster, daemonfit, space, capsys):
    usage = {"small": 40, "large": 120}
    space.apply(daemon_set(usage, container(hold(usage), {"cpu": "100m", "memory": "500Mi"})))

    def report_where(condition):
        assert main(["report", "--kubeconfig", str(cluster.kubeconfig), "-n", space.name, "-o", "json"]) == 0
        report = json.loads(capsys.readouterr().out)
        return report if report["daemonSets"] and condition(report["daemonSets"][0]["total"]) else None

    def measured():
        report = report_where(lambda total: total["measuredPods"] == 2)
        rooms = (report["recommended"]["freed"], report["reserveWouldFree"]) if report else ()
        freed = [room["memoryBytes"] / MI for room in rooms]
        return 700 < sum(freed) < 1000 - sum(usage.values()) and min(freed) > 300 and report

    observed = wait_for(measured, 60, "the report to recommend what the pods use", 0.5)
    assert observed["daemonSets"][0]["total"]["holds"] == {"NoPolicy": 2}
    assert observed["applied"]["freed"]["memoryBytes"] == 0

    space.apply(policy())

    def matches_the_pods(total):
        applied = [memory(pod) for pod in space.pods()]
        return max(applied) < 500 and total["freed"]["memoryBytes"] / MI == 1000 - sum(applied)

    report = wait_for(lambda: report_where(matches_the_pods), 60, "the report to show the applied sizes", 0.5)
    own_pods = daemonfit.pods("agent") + daemonfit.pods("coordinator")
    own = sum(mebibytes(each["resources"]["requests"]) for pod in own_pods for each in pod["spec"]["containers"])
    assert report["applied"]["net"]["memoryBytes"] == report["applied"]["freed"]["memoryBytes"] - own * MI
    assert report["daemonSets"][0]["policy"] == "daemon"


def test_a_figure_is_the_same_in_every_command_and_page_and_in_kubectl(cluster, daemonfit, space, capsys):
    usage, name = {"small": 40, "large": 120}, f"{space.name}/daemon"
    space.apply(daemon_set(usage, container(hold(usage), {"cpu": "100m", "memory": "500Mi"}, {"memory": "600Mi"})))
    for node, mebibytes_used in usage.items():
        daemonfit.await_usage(node, space, mebibytes_used)
    space.apply(policy())
    for node in usage:
        space.pod(node, where=lambda pod: memory(pod) < 500)

    def said(*argv):
        main([*argv, "--kubeconfig", str(cluster.kubeconfig)])
        return capsys.readouterr().out

    def figures():
        """Each list has one figure, from every place that shows it."""
        status, report, explained, node = (
            json.loads(said(*argv, "-o", "json"))
            for argv in (("status", "--since=1h"), ("report", name), ("explain", name), ("explain", "node/small"))
        )
        page = re.search(r"Memory: (\w+) requested", daemonfit.get("small", "/"))[1]
        described = re.search(r"\n  memory +(\w+) \(", cluster.kubectl("describe", "node", "small").stdout)[1]
        patch = yaml.safe_load(said("export", name)) or {"spec": {"template": {"spec": {"containers": [{}]}}}}
        exported = patch["spec"]["template"]["spec"]["containers"][0].get("resources", {}).get("requests", {})
        [row] = report["daemonSets"]
        return {
            "the node's requests": [
                mebibytes({"memory": each}) for each in (described, page, node["requested"]["memory"])
            ],
            "the pod's request": [
                memory(space.pod("small")),
                *(
                    mebibytes(each["applied"]["main"]["requests"])
                    for each in explained["nodes"]
                    if each["node"] == "small"
                ),
                *(mebibytes(each["requests"]) for each in node["daemons"] if each["daemonSet"] == name),
            ],
            "the saving": [
                1000 - sum(map(memory, space.pods())),
                row["total"]["freed"]["memoryBytes"] / MI,
                sum(mebibytes(each["saved"]) for each in status["changes"] if each["daemonSet"] == name),
            ],
            "the advice": [
                mebibytes({"memory": "0"} | each)
                for each in (exported, (row["suggestedTemplate"] or {}).get("main", {}).get("requests", {}))
            ],
        }

    def agree():
        found = figures()
        print(found, file=sys.stderr)
        return all(len(set(each)) == 1 and each[0] > 0 for each in found.values()) and found

    assert [len(each) for each in wait_for(agree, 90, "every figure to agree", 2).values()] == [3, 3, 3, 2]


def test_a_crash_leads_the_report_and_the_nodes_page(daemonfit, space, command):
    space.apply(daemon_set(["small"], container("sleep 3; exit 134"), name="failing"))
    crashed = f"<b>{space.name}/failing</b>: \\d+ crash"
    wait_for(lambda: re.search(crashed, daemonfit.get("small", "/")), 60, "the node's page to name the crash", 1)

    def harms():
        return json.loads(command("report", "-n", space.name, "-o", "json").stdout)["harm"]["daemonSets"]

    [hurt] = wait_for(harms, 60, "the report to name it", 1)
    assert (hurt["daemonSet"], list(hurt["counts"])) == (f"{space.name}/failing", ["Crash"])
