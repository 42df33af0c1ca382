"""A month of history for the synthetic fleet."""

import time

from msgspec import json
from msgspec.structs import replace

from agent.fleet.history.day import KEPT_DAYS, Day, PodTraits, day_of
from agent.fleet.history.recorder import Recorder
from agent.kube import paths
from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.kube.decoders.fleet import history_name
from agent.kube.decoders.nodes import parse_node, parse_passing_report
from agent.model.quantity import DAY
from benchmarks.coordinator_fleet import DAEMONS, HOME, daemon_set, node, node_name, report
from tests.fleet.history.months import day_data
from tests.testbed import Cluster

REPLACED_SHARE = 0.4
"""Of the nodes, each day."""


def store_history(cluster: Cluster, nodes: int) -> int:
    """One day is recorded by the product's code, and stands for each day before today. Returns its bytes as JSON."""
    now, replaced = time.time(), round(REPLACED_SHARE * nodes)
    daemon_sets = (parse_daemon_set(json.encode(daemon_set(name))) for name in DAEMONS)
    traits = {each.workload: PodTraits.of_daemon_set(each, []) for each in daemon_sets}
    recorder = Recorder(Day(number=day_of(now) - 1), now - DAY)
    for index in range(nodes + replaced):
        visited = replace(parse_node(json.encode(node(index))), uid=node_name(index))
        spec = parse_passing_report(json.encode(report(index, visited.uid, now))).spec
        recorder.visit(visited, spec, traits, now if index >= 2 * replaced else now - DAY / 2, last=True)
    head, series = recorder.so_far(now)
    day = replace(head, series=tuple(series))
    for number in range(day_of(now) - KEPT_DAYS, day_of(now)):
        data = day_data(replace(day, number=number, through=(number + 1) * DAY))
        cluster.api("PATCH", f"{paths.config_maps(HOME)}/{history_name(number)}", {"binaryData": data})
    return len(json.encode(data))
