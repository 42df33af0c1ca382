"""The agent's memory, CPU and API traffic, in its own pod on a real node. README.md explains each scenario."""

import argparse
import os
import sys
import time
from collections import Counter

from agent.kube import paths
from benchmarks.agent_cost_node import NODE, OWN_PODS, MeasuredNode, cpu_seconds, resident_mebibytes
from benchmarks.commands import judged
from tests.cluster.kit import REPORTS, policy
from tests.testbed import Cluster, NodeSpec, daemonfit_image, wait_for

HOUR, DAY = 3600, 86400
SMALL, LARGE = (110, 20), (250, 50)
SCRAPE_SECONDS = 30
SETTLE_SECONDS = 30
MONTH_STEP = HOUR
CHURN_PER_SECOND = 4
MANY_POLICIES = 900
MOST_CPU, MOST_EMULATED_CPU, MOST_MEMORY = 0.15, 0.2, 1.19
"""On a quiet node, as multiples of the kubelet's CPU and of the baseline's memory."""


def quiet(node, seconds):
    """Memory and CPU with default settings, on a node that has 20 daemon containers and no applications."""
    node.populate(SMALL[1] - 1 + OWN_PODS, SMALL[1])
    cpu, memory = at_rest(node, seconds)
    if not node.emulated:
        memory = max(memory, among_many_policies(node))
    most = MOST_EMULATED_CPU if node.emulated else MOST_CPU
    return {
        f"At most {most} of the kubelet's CPU": cpu <= most,
        f"At most {MOST_MEMORY} times the baseline's memory": memory <= MOST_MEMORY,
    }


def among_many_policies(node):
    """The running agent hears of them from its watch, and its successor from a list."""
    for number in range(len(node.daemons), MANY_POLICIES):
        bounds = {"minAllowed": {"memory": f"{number}Mi"}, "maxAllowed": {"cpu": f"{number}m"}}
        node.cluster.api("POST", paths.policies_in(node.space.name), policy(f"elsewhere-{number}", **bounds))
    time.sleep(SETTLE_SECONDS)
    watched = memory_row(node, f"Peak, with {MANY_POLICIES} policies", peak=True)
    node.daemonfit.restart_agent(NODE)
    time.sleep(SETTLE_SECONDS)
    node.daemonfit.get(NODE, "/metrics")
    return max(watched, memory_row(node, "Peak of a new agent among them", peak=True))


def rest(node, seconds):
    """Memory and CPU with default settings, after the warm-up, among 110 pods."""
    node.populate(*SMALL)
    at_rest(node, seconds)


def at_rest(node, seconds):
    if node.emulated:
        row("Emulated", "cgroup v2 under QEMU, before the warm-up; only the ratios mean anything")
    else:
        node.hurry_agent("--sample-interval=120s")
        pass_time(node, 2 * HOUR)
        node.restore_agent()
    time.sleep(SETTLE_SECONDS)
    agent, kubelet = node.agent_process(), node.kubelet_process()
    asked, began, before = len(node.agent_requests()), time.monotonic(), (cpu_seconds(agent), cpu_seconds(kubelet))
    for _ in range(max(seconds // SCRAPE_SECONDS, 1)):
        node.daemonfit.get(NODE, "/metrics")
        time.sleep(SCRAPE_SECONDS)
    elapsed = time.monotonic() - began
    own, theirs = (
        1000 * (cpu_seconds(each) - old) / elapsed for each, old in zip((agent, kubelet), before, strict=True)
    )
    row(f"CPU over {elapsed:.0f} s", f"{own:.1f}m; the kubelet {theirs:.1f}m; ratio {own / theirs:.3f}")
    row("Requests meanwhile", tally(node.agent_requests()[asked:]))
    row("Decisions", dict(Counter(d["reason"] for d in report_entries(node))))
    memory_row(node, "Memory")
    return own / theirs, memory_row(node, "Memory, peak", peak=True)


def churn(node, seconds):
    """Memory among 250 pods: at first, while pods come and go, and through a relist."""
    node.populate(*LARGE)
    node.daemonfit.get(NODE, "/metrics")
    memory_row(node, "Memory")
    replaced = 0
    for _ in range(4):
        for _ in range(seconds // 4):
            began = time.monotonic()
            for _ in range(CHURN_PER_SECOND):
                gone = f"{node.space.path}/pods/{node.applications.pop(0)}"
                node.cluster.api("DELETE", f"{gone}?gracePeriodSeconds=0")
                node.applications.append(node.add_application())
                replaced += 1
            time.sleep(max(began + 1 - time.monotonic(), 0))
        node.cluster.api("DELETE", f"{node.space.path}/pods?labelSelector=app={node.daemons[replaced % 10]}")
        node.daemonfit.get(NODE, "/metrics")
        memory_row(node, f"After {replaced} pods were replaced")

    def pod_lists():
        return sum((e["verb"], e["objectRef"]["resource"]) == ("list", "pods") for e in node.agent_requests())

    agent, listed = node.agent_process(), pod_lists()
    node.cluster.stop_apiserver()
    node.cluster.start_apiserver()
    wait_for(lambda: pod_lists() > listed, 120, "the agent to list the pods again", 2)
    wait_for(lambda: node.daemonfit.get(NODE, "/status")["problem"] is None, 120, "the agent to catch up", 2)
    if node.agent_process() != agent:
        sys.exit("the agent was restarted")
    memory_row(node, "After a relist")
    memory_row(node, "Peak, the relist included", peak=True)


def month(node, seconds):
    """Memory among 250 pods over 30 simulated days, as a dry run on generated usage."""
    node.populate(*LARGE)
    node.hurry_agent(f"--sample-interval={MONTH_STEP}s", "--dry-run", swing=0.5)
    began = node.agent_time()
    for day in (2, 8, 15, 22, 30):
        pass_time(node, began + day * DAY - node.agent_time())
        memory_row(node, f"Simulated day {day}")
    memory_row(node, "Peak", peak=True)


def traffic(node, seconds):
    """Requests in simulated hours of steady, noisy usage, with default settings."""
    node.populate(*SMALL)
    node.hurry_agent(swing=0)
    for name in ("Warm-up and settling", "At rest"):
        asked = len(node.agent_requests())
        hours = pass_time(node, 2 * HOUR) / HOUR
        row(f"{name}, {hours:.1f} simulated hours", tally(node.agent_requests()[asked:]))


def pass_time(node, seconds):
    """By the agent's clock. Returns how much really passed on it."""
    began = node.agent_time()
    wait_for(lambda: node.agent_time() - began >= seconds, 900, "the agent's clock to advance", 2)
    return node.agent_time() - began


def report_entries(node):
    return node.cluster.api("GET", f"{REPORTS}/{NODE}")["spec"]["daemons"]


def tally(requests):
    def kind(event):
        target = event["objectRef"]
        return f"{event['verb']} {'/'.join(filter(None, (target['resource'], target.get('subresource'))))}"

    return ", ".join(f"{count} {name}" for name, count in sorted(Counter(map(kind, requests)).items())) or "none"


def memory_row(node, name, peak=False):
    own, baseline = resident_mebibytes(node.agent_process(), peak), resident_mebibytes(node.baseline_process())
    row(name, f"{own:.1f} MiB; the baseline {baseline:.1f} MiB; ratio {own / baseline:.3f}")
    return own / baseline


def row(name, value):
    print(f"{name:<42} {value}", flush=True)


def main():
    scenarios = {each.__name__: each for each in (quiet, rest, churn, month, traffic)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", choices=scenarios)
    parser.add_argument("--seconds", type=int, default=60, help="of `quiet`, `rest` and `churn` (%(default)s)")
    parser.add_argument(
        "--run-applications", action="store_true", help="run the pods that otherwise only fill the node"
    )
    parser.add_argument("--cgroup-v2", action="store_true", help="`quiet` on a virtual node, which is emulated")
    args = parser.parse_args()
    if args.cgroup_v2 and args.scenario != "quiet":
        parser.error("--cgroup-v2 is too slow for any scenario but `quiet`")
    print(scenarios[args.scenario].__doc__)
    with Cluster([]) as cluster:
        cluster.load_image(daemonfit_image())
        cluster.add_node(NodeSpec(NODE, 3 if args.cgroup_v2 else 16, max_pods=LARGE[0] + 10, vm=args.cgroup_v2))
        node = MeasuredNode(cluster, args.run_applications, args.cgroup_v2)
        targets = scenarios[args.scenario](node, args.seconds)
        row("On the node", f"{len(node.pods())} pods, {len(report_entries(node))} daemons")
        row("Load average", f"{os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")
        if "Traceback" in (log := node.daemonfit.log(NODE)):
            sys.exit(f"the agent logged a failure:\n{log[log.index('Traceback') :][:4000]}")
    return int(not judged(targets or {}))


if __name__ == "__main__":
    sys.exit(main())
