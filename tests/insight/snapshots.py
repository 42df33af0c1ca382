"""Snapshots for tests that start from the coordinator's view of a cluster."""

from agent.insight.snapshot import Scope, Snapshot
from agent.model.node import TaintedNode
from tests.fleet.builders import NOW


def snapshot_of(fleet):
    return Snapshot(
        scope=Scope(),
        now=NOW,
        nodes=[TaintedNode(node) for node in fleet.nodes.values()],
        daemons=list(fleet.daemon_sets.values()),
        policies=list(fleet.policies.values()),
        reports=list(fleet.reports.values()),
        waiting_pods=list(fleet.unscheduled.values()),
    )
