"""Asks the birth pipeline about a pod's replacement, with as much as the caller may list."""

import time
from contextlib import suppress

from msgspec.structs import replace

from agent.cli.birth_inputs import list_rules
from agent.cli.explain.account import DecisionAccount, NextPod, SetBy
from agent.cli.home import read_orders
from agent.cli.listing import UNFINISHED, Lister, policies_in, resource_of
from agent.fleet.birth.pipeline import birth_of, needs_site
from agent.fleet.birth.site import Site, attended_node
from agent.fleet.birth.stages import Birth, Origin, Stage
from agent.fleet.birth.succession import successor_of
from agent.fleet.state import Fleet
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.kube.decoders.nodes import parse_node, parse_report
from agent.kube.decoders.pods import parse_pod
from agent.kube.errors import ApiError
from agent.kube.webhooks import KINDS, parse_configuration, passed_over
from agent.model.control import CONTROL_NAME, Orders, Pause
from agent.model.daemon_set import AGENT_SELECTOR, DaemonSet
from agent.model.decision import Hold
from agent.model.pod import Pod, Workload
from agent.model.quantity import Resource
from agent.model.reason import Reason
from agent.model.size import Sizes, changes
from agent.model.wire import to_wire

_SURGE_NOTE = "a maxSurge rollout is under way, and a pod that starts beside this one may get less than the next pod"


async def next_pod(client: Client, pod: Pod, workload: Workload, node: str, home: str, paused: bool) -> NextPod:
    """`paused` is the agent's word, for a caller who may not read the fleet's switch."""
    lister, now = Lister(client), time.time()
    try:
        fleet = await _read_fleet(lister, workload, node, home, paused)
        daemon_set = fleet.daemon_set(workload)
        blind = resource_of(policies_in(None)) in lister.forbidden | lister.unserved
        if blind or daemon_set is None or node not in fleet.nodes or node not in fleet.reports:
            return _unchecked("; ".join(lister.gaps) or "its DaemonSet, node or NodeReport was not found")
        if missed := await _why_no_webhook(client, daemon_set):
            return _account_of(missed, daemon_set.pod.spec_sizes, ())
        successor, site = successor_of(pod, daemon_set, fleet.rules(pod.namespace)), None
        if needs_site(successor, fleet, now):
            pods = await lister.list(paths.pods(), parse_pod, fieldSelector=f"spec.nodeName={node},{UNFINISHED}")
            site = Site.listed(fleet.nodes[node], pods)
    except ApiError as error:
        return _unchecked(str(error))
    if "pods" in lister.forbidden:
        fleet = replace(fleet, attended=None)  # Nothing is known against the report's room.
    notes = [f"the next pod's size leaves something out: {gap}" for gap in lister.gaps]
    notes += [_SURGE_NOTE] if daemon_set.surges and daemon_set.rolling_out else []
    return _account_of(birth_of(successor, fleet, now, site), successor.spec_sizes, tuple(notes))


async def _why_no_webhook(client: Client, daemon_set: DaemonSet) -> Hold | None:
    """None also for a caller who may not look."""
    with suppress(ApiError):
        found = await client.list(KINDS[0], parse_configuration, fieldSelector="metadata.name=daemonfit")
        if not found or await passed_over(client, found[0].webhooks, [daemon_set]):
            why = "a selector keeps it from the webhook" if found else "there is no webhook"
            return Hold(Reason.COORDINATOR_UNAVAILABLE, f"{why}; see `daemonfit doctor`")
    return None


async def _read_fleet(lister: Lister, workload: Workload, node: str, home: str, paused: bool) -> Fleet:
    daemon_sets = paths.daemon_sets(workload.namespace)
    owners = await lister.list(daemon_sets, parse_daemon_set, fieldSelector=f"metadata.name={workload.name}")
    nodes = await lister.list(paths.NODES, parse_node, fieldSelector=f"metadata.name={node}")
    reports = await lister.list(paths.REPORTS, parse_report, fieldSelector=f"metadata.name={node}")
    on_node = f"spec.nodeName={node}"
    agents = await lister.list(paths.pods(home), parse_pod, labelSelector=AGENT_SELECTOR, fieldSelector=on_node)
    orders = (await read_orders(lister, home)).in_force(time.time())
    if paused and "configmaps" in lister.forbidden:
        orders = orders if orders.fleet_pause else Orders((Pause(), *orders.pauses), orders.pins)
    return replace(
        await list_rules(lister, workload.namespace),
        daemon_sets={str(each.workload): each for each in owners},
        nodes={each.name: each for each in nodes},
        reports={each.name: each for each in reports},
        control={CONTROL_NAME: orders},
        attended={attended_node(each) for each in agents},
    )


def _unchecked(why: str) -> NextPod:
    return NextPod(notes=(f"the next pod's size is the agent's wish, which the webhook may cut: {why}",))


def _account_of(birth: Birth | Hold, template: Sizes, notes: tuple[str, ...]) -> NextPod:
    if isinstance(birth, Hold):
        return NextPod(sizes=to_wire(template), left_alone=DecisionAccount(birth.reason, birth.message), notes=notes)
    values = (each[:3] for each in changes({}, birth.sizes))
    origins: dict[tuple[str, Resource, str], Origin] = dict.fromkeys(values, Origin(Stage.TEMPLATE)) | birth.origins
    set_by = tuple(SetBy(name, resource, kind, *origin) for (name, resource, kind), origin in origins.items())
    return NextPod(sizes=to_wire(birth.sizes), set_by=set_by, notes=notes)
