"""`daemonfit report` on real agents' NodeReports."""

import json
import re

import pytest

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

    def page_equals_kubectl():
        page = re.search(r"Memory: (\w+) requested", daemonfit.get("small", "/"))[1]
        described = re.search(r"\n  memory +(\w+) \(", cluster.kubectl("describe", "node", "small").stdout)[1]
        return mebibytes({"memory": page}) == mebibytes({"memory": described}) > 0

    wait_for(page_equals_kubectl, 30, "the node's page to show the requests that kubectl does", 1)

    space.apply(daemon_set(["small"], container("sleep 3; exit 134"), name="failing"))
    crashed = f"<b>{space.name}/failing</b>: \\d+ crash"
    wait_for(lambda: re.search(crashed, daemonfit.get("small", "/")), 60, "the node's page to name the crash", 1)
    [hurt] = wait_for(lambda: report_where(bool)["harm"]["daemonSets"], 60, "the report to name it", 1)
    assert (hurt["daemonSet"], list(hurt["counts"])) == (f"{space.name}/failing", ["Crash"])
