"""`daemonfit explain`: why a pod has its size and what happens next, or how a DaemonSet's sizes are spread."""

import asyncio
import re
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from agent.cli.failures import one_line
from agent.cli.kubectl import (
    add_cluster_arguments,
    add_home_argument,
    add_output_argument,
    connect,
    console,
    namespace_of,
    print_document,
)
from agent.cli.listing import workload_name
from agent.cli.render import ago, order_line, plain_table
from agent.cli.snapshot import read_cluster, read_more
from agent.cli.targets import is_kind
from agent.daemon.web.status import STATUS_FORMAT
from agent.insight.account import (
    LIMIT_RULES,
    REQUEST_RULES,
    Account,
    AgentStatus,
    ContainerAccount,
    Evidence,
    Next,
    NextPod,
    WireSize,
    account_from_agent,
    account_from_report,
    account_inputs,
    complete_account,
    needs_node_pods,
)
from agent.insight.snapshot import DAEMONS, Lack, Part, Scope, Snapshot
from agent.insight.spread import (
    KILLED,
    LACKS_RESERVE,
    SPREAD_INPUTS,
    UNMET,
    DaemonSetAccount,
    NodeStanding,
    SizeSpread,
    daemon_set_account,
)
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.nodes import parse_report
from agent.kube.decoders.pods import parse_pod
from agent.kube.decoding import Shape, decode
from agent.kube.errors import ApiError
from agent.model.control import Control
from agent.model.errors import UserError
from agent.model.pod import Pod, QoS, Workload
from agent.model.quantity import CPU, MEMORY, RESOURCES, Amounts, Resource, describe_quantity, parse_quantity, total
from agent.model.reason import Reason, kind_of
from agent.model.report import NodeReport, NodeReserve
from agent.model.wire import from_wire, parse_time, to_wire
from agent.model.wording import count, cpu_and_memory, duration, memory_and_cpu, some
from agent.sizing.split import describe_freeable, describe_node_reserve

ROWS_SHOWN = 10


def print_account(out: Console, account: Account, now: float) -> None:
    for warning in account.warnings:
        out.print(Text(f"{warning}.", "yellow"), end="\n\n")
    out.print(_labelled(_pod_summary(account, now)))
    next_pod = account.next_pod or NextPod()
    for container in account.daemon.containers:
        _section(out, f"Container {container.name}", _sizes(container, next_pod))
        if rows := dict.fromkeys((*_reasoning(container), *_stages(container, next_pod))):
            out.print(Padding(_labelled(rows), (1, 0, 0, 2), expand=False))
    if account.recent:
        table = plain_table("", "", "")
        for line in account.recent:
            said = f"{_with_kind(str(line.get('reason', '')))}: {line.get('message', '')}"
            table.add_row(ago(line["time"], now), str(line.get("event", "")), said)
        _section(out, "Latest decisions", table)


def _pod_summary(account: Account, now: float) -> Iterator[tuple[str, str]]:
    daemon = account.daemon
    traits = [f"of {daemon.daemon_set}", daemon.qos_class, daemon.critical and "system-critical"]
    yield "Pod", f"{daemon.namespace}/{daemon.pod} on {account.node} ({', '.join(each for each in traits if each)})"
    if daemon.policy:
        yield "Policy", f"{daemon.policy.name}, updateMode {daemon.policy.update_mode}"
    elif account.source == "Agent":
        yield "Policy", "none"
    if account.cluster_policy:
        yield "Note", _generated_note(account.cluster_policy, Workload(daemon.namespace, daemon.daemon_set))
    yield from (("Order", order_line(order, now)) for order in account.orders)
    if account.control != Control.RUNNING and all(order.daemon_set for order in account.orders):
        yield "Fleet", account.control
    if account.dry_run:
        yield "Agent", "runs with --dry-run, and changes nothing"
    if daemon.decision:
        yield "Now", f"{_with_kind(daemon.decision.reason)}: {daemon.decision.message}"
    if daemon.next:
        yield "Next", _when(daemon.next, now)
    if freeable := [each.freeable for each in daemon.containers if each.reserve and each.freeable is not None]:
        yield "Reserve", describe_freeable(total(from_wire(freeable, list[Amounts])))
    if account.node_reserve:
        yield "Node reserve", describe_node_reserve(from_wire(account.node_reserve, NodeReserve))
    if daemon.qos_class == QoS.GUARANTEED and daemon.decision and daemon.decision.reason == Reason.WARMING_UP:
        yield "Note", "a Guaranteed pod shrinks only with allowLimitsBelowTemplate; `daemonfit doctor` has the lines"
    next_pod = account.next_pod or NextPod()
    if hold := next_pod.left_alone:
        yield "Next pod", f"keeps the template's size. {_with_kind(hold.reason)}: {hold.message}"
    for note in (*daemon.notes, *next_pod.notes):
        yield "Note", note
    if daemon.template_fits is False:
        yield "Note", "the template's size no longer fits here, so a new pod needs the webhook in order to start"


def _when(upcoming: Next, now: float) -> str:
    if upcoming.at is None:
        return upcoming.what
    wait = parse_time(upcoming.at) - now
    return (
        f"in {duration(wait)}, at {upcoming.at[:19]}Z, {upcoming.what}" if wait >= 1 else f"about now, {upcoming.what}"
    )


def _sizes(container: ContainerAccount, next_pod: NextPod) -> Table:
    table = plain_table("", "CPU REQUEST", "CPU LIMIT", "MEMORY REQUEST", "MEMORY LIMIT")
    wished = container.birth or container.template
    parts = {"need": container.need, "reserve": container.reserve} if container.reserve else {}
    rows: list[tuple[str, WireSize]] = [
        ("template", container.template),
        *((label, {"requests": requests or {}}) for label, requests in parts.items()),
        ("recommended", container.recommended),
        ("requested", container.requested),
        ("applied", container.applied),
        ("next pod", next_pod.sizes.get(container.name, container.template) if next_pod.sizes else wished),
    ]
    for label, size in rows:
        cells = (_rounded(r, (size or {}).get(kind, {}).get(r)) for r in RESOURCES for kind in ("requests", "limits"))
        table.add_row(label, *cells)
    return table


def _reasoning(container: ContainerAccount) -> Iterator[tuple[str, str]]:
    usage = container.usage or {}
    current = {CPU: usage.get("cpuMillicores"), MEMORY: (usage.get("memoryBytes") or {}).get("need")}
    for resource, evidence in container.evidence.items():
        name = "CPU" if resource == CPU else "Memory"
        yield f"{name} evidence", _evidence(resource, evidence, current[resource])
        if evidence.rule and evidence.rule != "none":
            yield f"{name} rule", _glossed(evidence.rule, REQUEST_RULES)
        if evidence.limit_rule and evidence.limit_rule != "unchanged":
            yield f"{name} limit rule", _glossed(evidence.limit_rule, LIMIT_RULES)
        if evidence.withheld:
            yield f"{name} waits", _remedy(evidence.withheld)
        for cap in evidence.caps:
            held = f"{cap.on} {_rounded(resource, cap.wanted)} is held at {_rounded(resource, cap.allowed)}"
            yield f"{name} cap", f"{held} by {_remedy(cap.reason)}"
    if container.oom_kills:
        yield "Kills", count(container.oom_kills, "OOM kill")


def _stages(container: ContainerAccount, next_pod: NextPod) -> Iterator[tuple[str, str]]:
    for resource, name in ((CPU, "CPU"), (MEMORY, "Memory")):
        own = (each for each in next_pod.set_by if (each.container, each.resource) == (container.name, resource))
        if parts := [f"{each.kind} set by {each.stage}" + (f" ({each.reason})" if each.reason else "") for each in own]:
            yield f"{name} of next pod", ", ".join(parts)


def _evidence(resource: Resource, evidence: Evidence, current: float | None) -> str:
    parts = [
        evidence.seen and f"use to cover {_rounded(resource, evidence.seen)}",
        evidence.peak and f"peak {_rounded(resource, evidence.peak)}",
        current is not None and f"now {describe_quantity(resource, current)}",
        evidence.observed_seconds and f"watched for {duration(evidence.observed_seconds)}",
    ]
    return ", ".join(part for part in parts if part) or "none yet"


def _glossed(rule: str, glossary: dict[str, str]) -> str:
    return f"{rule}: {glossary[rule]}" if rule in glossary else rule


def _remedy(reason: str) -> str:
    remedy = f"{_with_kind(reason)}: {Reason(reason).explanation}" if kind_of(reason) else reason
    lets_limits_fall = reason in (Reason.TEMPLATE_LIMIT, Reason.QOS_CLASS)
    return remedy + ", with minAllowed.cpu so that the CPU limit has a floor" * lets_limits_fall


def print_daemon_set(out: Console, account: DaemonSetAccount, now: float, *, wide: bool) -> None:
    out.print(_labelled(_daemon_set_summary(account, now, wide=wide)))
    if not account.nodes:
        return
    outliers = [each for each in account.nodes if each.outlier]
    shown = account.nodes if wide else outliers[:ROWS_SHOWN]
    if shown:
        _section(out, "Nodes, outliers first" if wide else "Outliers", _nodes(shown))
    else:
        out.print("\nNo node stands out.")
    if not wide and len(shown) < len(account.nodes):
        more = f"and {len(outliers) - len(shown):,} more; " if len(outliers) > len(shown) else ""
        out.print(Text(f"  {more}-o wide lists every node", "dim"))
    for container in dict.fromkeys(each.container for each in account.spread):
        _section(out, f"Container {container}", _spread([x for x in account.spread if x.container == container]))
    reasons = plain_table("REASON", "NODES", "FOR EXAMPLE")
    for each in account.reasons:
        reasons.add_row(_with_kind(each.reason), f"{each.nodes:,}", one_line(f"{each.node}: {each.message}"))
    _section(out, "Reasons", reasons)


def _section(out: Console, title: str, table: Table) -> None:
    out.print(Text(f"\n{title}", "bold"))
    out.print(Padding.indent(table, 2))


def _daemon_set_summary(account: DaemonSetAccount, now: float, *, wide: bool) -> Iterator[tuple[str, str]]:
    workload, pods = Workload(account.namespace, account.name), ""
    if account.desired_pods is not None:
        pods = f"{account.ready_pods:,} of {count(account.desired_pods, 'pod')} Ready, "
    yield "DaemonSet", f"{workload}: {pods}reported by {count(len(account.nodes), 'node')}"
    if governance := account.governance:
        yield "Policy", f"{governance.policy}, updateMode {governance.update_mode}" if governance.policy else "none"
        if governance.cluster_policy:
            yield "Note", _generated_note(governance.cluster_policy, workload)
        if governance.message:
            yield "Not sized", f"{_with_kind(governance.state)}: {governance.message}"
        if governance.shrink_stop:
            yield "Note", f"shrinking has stopped: {governance.shrink_stop}"
    if account.freeable is not None and any(each.of == "reserve" for each in account.spread):
        yield "Reserve", f"{describe_freeable(account.freeable)} on these nodes"
    orders = account.orders or []
    yield from (("Order", order_line(each, now)) for each in (orders if wide else orders[:ROWS_SHOWN]))
    if not wide and len(orders) > ROWS_SHOWN:
        yield "Order", f"and {len(orders) - ROWS_SHOWN:,} more, which -o wide lists"
    if silent := account.nodes_without_report:
        yield "No report", f"from {some(silent, len(silent) if wide else ROWS_SHOWN)}"
    yield from (("Unchecked", gap) for gap in account.unchecked)


def _nodes(standings: list[NodeStanding]) -> Table:
    table = plain_table("NODE", "POD", "CPU / MEMORY", "REASON", "STANDS OUT FOR")
    for each in standings:
        details = {
            UNMET: f"{memory_and_cpu(each.short)} short",
            LACKS_RESERVE: f"lacks {memory_and_cpu(each.lacking_reserve)} of reserve",
            KILLED: f"{count(each.kills, 'OOM kill')} ever",
        }
        requests = cpu_and_memory(total(size.requests for size in each.applied.values()))
        table.add_row(
            each.node, each.pod, requests, _with_kind(each.reason), ", ".join(details.get(x, x) for x in each.why)
        )
    return table


def _spread(spreads: list[SizeSpread]) -> Table:
    table = plain_table("", "TEMPLATE", "MIN", "MEDIAN", "P95", "MAX")
    for each in spreads:
        amounts = (each.template, each.min, each.median, each.p95, each.max)
        table.add_row(f"{each.resource} {each.of}", *(_rounded(each.resource, amount) for amount in amounts))
    return table


def _with_kind(reason: str) -> str:
    """Puts the reason's kind after it, unless only another version knows the reason."""
    return f"{reason} ({kind})" if (kind := kind_of(reason)) else reason


def _generated_note(source: str, workload: Workload) -> str:
    own = f"daemonfit doctor --policies {workload}"
    return f"that policy comes from ClusterSizingPolicy {source}, and an edit is undone; `{own}` prints one to edit"


def _labelled(rows: Iterable[tuple[str, str]]) -> Table:
    table = plain_table("", "")
    table.columns[0].style, table.columns[0].no_wrap = "bold", True
    for row in rows:
        table.add_row(*row)
    return table


def _rounded(resource: Resource, quantity: str | None) -> str:
    return "-" if quantity is None else describe_quantity(resource, parse_quantity(resource, quantity))


AGENT_PORT = 9642
AGENT_SECONDS = 10
"""A firewall between the API server and the nodes drops packets, so the proxy would hang."""

_POD = re.compile(r"(po|pods?)(\.v1\.?)?", re.IGNORECASE)


class _Format(Shape, frozen=True):
    format: int = STATUS_FORMAT


class _NoAnswerError(Exception):
    """Says why the agent's own account cannot be had."""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("pod", metavar="WHAT", help="a daemon's POD, or a DaemonSet as ds/NAME or NAMESPACE/NAME")
    parser.add_argument("name", nargs="?", metavar="NAME", help="if WHAT is only a kind, as in `ds NAME`")
    add_cluster_arguments(parser)
    add_home_argument(parser)
    add_output_argument(parser, "wide")


def run(args: Namespace) -> int:
    account = asyncio.run(_explain(args))
    if args.output in ("json", "yaml"):
        print_document(msgspec.to_builtins(account) if isinstance(account, Account) else to_wire(account), args.output)
    elif isinstance(account, Account):
        print_account(console(), account, time.time())
    else:
        print_daemon_set(console(), account, time.time(), wide=args.output == "wide")
    return 0


async def _explain(args: Namespace) -> Account | DaemonSetAccount:
    given = "/".join(filter(None, [args.pod, args.name]))
    if (named := _namespace_in(given)) and args.namespace not in (None, named):
        raise UserError(f"{given!r} is not a pod or a DaemonSet of namespace {args.namespace}; give ds/NAME with -n")
    scope = Scope(namespace=named or namespace_of(args), home=args.home)
    async with connect(args) as client:
        target = await _find_target(client, given, scope)
        if isinstance(target, Pod):
            return await _explain_pod(client, target, args.home)
        workload, snapshot = target
        await read_more(client, SPREAD_INPUTS, snapshot)
        if any(entry.reserve for entry in snapshot.entries.values()):
            await read_more(client, Part.LIMIT_RANGES, snapshot, optional=Part.LIMIT_RANGES)
    if not (snapshot.daemon or snapshot.entries or snapshot.is_forbidden(Part.DAEMON_SETS)):
        raise _unknown_target(given, scope.namespace)
    return daemon_set_account(workload, snapshot)


class _Controller(NamedTuple):
    """A daemon's controller, and a snapshot about it. If that has no `daemon`, only the reports can tell of it."""

    workload: Workload
    snapshot: Snapshot


def _namespace_in(given: str) -> str | None:
    """As in kubectl, a word that names a kind is a kind, even if a namespace has that name too."""
    first, slash, _ = given.partition("/")
    return first if slash and first and not (_POD.fullmatch(first) or is_kind(first)) else None


async def _find_target(client: Client, given: str, scope: Scope) -> Pod | _Controller:
    namespace, named = scope.namespace, _namespace_in(given)
    kind, _, name = given.removeprefix(f"{named}/" if named else "").rpartition("/")
    if not name.strip("."):
        raise UserError(f"{given!r} is not the name of a pod")
    if _POD.fullmatch(kind):
        return await _find_pod(client, namespace, name)
    if kind:
        if found := await _find_controller(client, scope, workload_name(kind, name)):
            return found
        raise _unknown_target(given, namespace)
    # NAMESPACE/NAME is first taken for a DaemonSet, and NAME alone for a pod.
    found = await _find_controller(client, scope, name) if named else None
    if found and found.snapshot.daemon:
        return found
    try:
        return await _find_pod(client, namespace, name)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        found = found if named else await _find_controller(client, scope, name)
        if found and (named or found.snapshot.daemon):
            return found
        if named and error.status == 404:
            raise _unknown_target(given, namespace) from None
        raise


def _unknown_target(given: str, namespace: str | None) -> UserError:
    place = f"namespace {namespace}" if namespace else "any namespace"
    forms = "give POD, ds/NAME or NAMESPACE/NAME, and check -n and --context"
    return UserError(f"{given!r} is not a pod or a DaemonSet in {place}; {forms}")


async def _find_controller(client: Client, scope: Scope, name: str) -> _Controller | None:
    snapshot = await read_cluster(client, DAEMONS, scope)
    found = [each.workload for each in snapshot.daemons if each.workload.name == name]
    is_blind = bool(snapshot.gaps_in(Part.DAEMON_SETS))
    if len(found) > 1:
        places = some(each.namespace for each in found)
        raise UserError(f"there is a DaemonSet {name} in each of {places}; choose with -n")
    if is_blind and scope.namespace is None:
        raise UserError("you may not list DaemonSets in every namespace; choose one with -n")
    if found:
        workload = found[0]
    elif scope.namespace and (is_blind or "/" in name):
        workload = Workload(scope.namespace, name)
    else:
        return None
    snapshot.scope = replace(scope, namespace=workload.namespace, workload=workload)
    return _Controller(workload, snapshot)


async def _find_pod(client: Client, namespace: str | None, name: str) -> Pod:
    if namespace is not None:
        return parse_pod(await client.get(paths.pod(namespace, name)))
    found = await client.list(paths.pods(), parse_pod, fieldSelector=f"metadata.name={name}")
    if len(found) > 1:
        raise UserError(f"there is a pod {name} in each of {some(pod.namespace for pod in found)}; choose with -n")
    if not found:
        raise UserError(f"no namespace has a pod named {name}; check the name and --context")
    return found[0]


async def _explain_pod(client: Client, pod: Pod, home: str | None) -> Account:
    """Asks the node's agent about a pod, or else reads the node's report."""
    if pod.workload is None or pod.node is None:
        raise UserError(f"{pod.namespace}/{pod.name} is not a daemon on a node; name a pod of a DaemonSet")
    wanted = account_inputs(pod.workload)
    scope = Scope(namespace=pod.namespace, workload=pod.workload, node=pod.node, home=home)
    snapshot = await read_cluster(client, wanted, scope, optional=wanted)
    try:
        status = await _ask_agent(client, snapshot)
        if (account := account_from_agent(pod, pod.node, status)) is None:
            raise _NoAnswerError(status.problem or "the agent has not seen this pod")
    except _NoAnswerError as why:
        account = account_from_report(pod, await _get_report(client, pod.node, str(why)), snapshot, str(why))
    if needs_node_pods(account, pod, snapshot):
        await read_more(client, Part.NODE_PODS, snapshot, optional=Part.NODE_PODS)
    return complete_account(account, pod, pod.workload, snapshot)


async def _ask_agent(client: Client, snapshot: Snapshot) -> AgentStatus:
    home = snapshot.home
    forbidden = f"you may not list pods or get pods/proxy in namespace {home}"
    for gap in snapshot.gaps_in(Part.AGENT_PODS):
        raise _NoAnswerError(forbidden if gap.lack == Lack.FORBIDDEN else f"the agent cannot be reached: {gap.error}")
    if not snapshot.agent_pods:
        raise _NoAnswerError(f"namespace {home} has no agent on {snapshot.scope.node} (see --daemonfit-namespace)")
    # In a surge rollout, the older agent is the one that acts.
    agent = min(snapshot.agent_pods, key=lambda each: (each.terminating, not each.ready, each.created_at))
    try:
        async with asyncio.timeout(AGENT_SECONDS):
            raw = await client.get(f"{paths.pod(home, agent.name)}:{AGENT_PORT}/proxy/status")
        if decode(raw, _Format).format > STATUS_FORMAT:
            raise _NoAnswerError("the agent is newer than this daemonfit, which needs an upgrade")
        return decode(raw, AgentStatus)
    except ApiError as error:
        raise _NoAnswerError(forbidden if error.status == 403 else f"the agent cannot be reached: {error}") from None
    except (TimeoutError, ValueError) as error:
        raise _NoAnswerError(f"the agent gave no usable answer: {str(error) or 'timed out'}") from None


async def _get_report(client: Client, node: str, why: str) -> NodeReport:
    """Gets it by name, which a caller who may not list the reports may still do."""
    try:
        return parse_report(await client.get(paths.report(node)))
    except ApiError as error:
        if error.status != 404:
            raise
        raise UserError(f"{why}, and there is no NodeReport for {node}; run `daemonfit doctor`") from None
    except ValueError as error:
        raise UserError(f"{why}, and the NodeReport {node} cannot be read: {error}") from None
