"""`daemonfit explain`: the harm to a pod, a DaemonSet or a node, and why each has its sizes."""

import asyncio
import re
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from agent.cli.accounts import print_account, print_daemon_set, print_node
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
from agent.cli.render import kubectl_flags
from agent.cli.snapshot import read_cluster, read_more
from agent.cli.targets import is_kind, node_name
from agent.daemon.web.status import STATUS_FORMAT
from agent.insight.account import (
    Account,
    AgentStatus,
    account_from_agent,
    account_from_report,
    account_inputs,
    complete_account,
    needs_node_pods,
)
from agent.insight.node import NODE_INPUTS, NodeAccount, node_account
from agent.insight.snapshot import DAEMONS, Lack, Part, Scope, Snapshot
from agent.insight.spread import (
    SPREAD_INPUTS,
    DaemonSetAccount,
    daemon_set_account,
)
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.nodes import parse_report
from agent.kube.decoders.pods import parse_pod
from agent.kube.decoding import Shape, decode
from agent.kube.errors import ApiError
from agent.model.errors import UserError
from agent.model.pod import Pod, Workload
from agent.model.report import NodeReport
from agent.model.wire import to_wire
from agent.model.wording import some

AGENT_PORT = 9642
AGENT_SECONDS = 10
"""A firewall between the API server and the nodes drops packets, so the proxy would hang."""

_POD = re.compile(r"(po|pods?)(\.v1\.?)?", re.IGNORECASE)
_NODE = re.compile(r"(no|nodes?)(\.v1\.?)?", re.IGNORECASE)


class _Format(Shape, frozen=True):
    format: int = STATUS_FORMAT


class _NoAnswerError(Exception):
    """Says why the agent's own account cannot be had."""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("pod", metavar="WHAT", help="a DaemonSet as NAMESPACE/NAME or ds/NAME, a POD, or node/NAME")
    parser.add_argument("name", nargs="?", metavar="NAME", help="if WHAT is only a kind, as in `ds NAME`")
    add_cluster_arguments(parser)
    add_home_argument(parser)
    add_output_argument(parser, "wide")


def run(args: Namespace) -> int:
    account = asyncio.run(_explain(args))
    if args.output in ("json", "yaml"):
        print_document(msgspec.to_builtins(account) if isinstance(account, Account) else to_wire(account), args.output)
    elif isinstance(account, NodeAccount):
        print_node(console(), account, time.time())
    elif isinstance(account, Account):
        print_account(console(), account, time.time())
    else:
        print_daemon_set(console(), account, time.time(), wide=args.output == "wide")
    return 0


async def _explain(args: Namespace) -> Account | DaemonSetAccount | NodeAccount:
    given = "/".join(filter(None, [args.pod, args.name]))
    kind, slash, name = given.partition("/")
    if slash and _NODE.fullmatch(kind):
        return await _explain_node(args, name)
    if (named := _namespace_in(given)) and args.namespace not in (None, named):
        raise UserError(f"{given!r} is not a pod or a DaemonSet of namespace {args.namespace}; give ds/NAME with -n")
    scope = Scope(namespace=named or namespace_of(args), home=args.home, flags=kubectl_flags(args))
    async with connect(args) as client:
        target = await _find_target(client, given, scope)
        if isinstance(target, Pod):
            return await _explain_pod(client, target, scope)
        workload, snapshot = target
        await read_more(client, SPREAD_INPUTS, snapshot, optional=Part.PAST_HARM)
        if any(entry.reserve for entry in snapshot.entries.values()):
            await read_more(client, Part.LIMIT_RANGES, snapshot, optional=Part.LIMIT_RANGES)
    if not (snapshot.daemon or snapshot.entries or snapshot.is_forbidden(Part.DAEMON_SETS)):
        raise _unknown_target(given, scope.namespace)
    return daemon_set_account(workload, snapshot)


async def _explain_node(args: Namespace, name: str) -> NodeAccount:
    try:
        scope = Scope(node=node_name(name), home=args.home, flags=kubectl_flags(args))
    except ArgumentTypeError as error:
        raise UserError(str(error)) from None
    async with connect(args) as client:
        return node_account(name, await read_cluster(client, NODE_INPUTS, scope))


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
    forms = "give POD, ds/NAME or NAMESPACE/NAME, or node/NAME, and check -n and --context"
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


async def _explain_pod(client: Client, pod: Pod, scope: Scope) -> Account:
    """Asks the node's agent about a pod, or else reads the node's report."""
    if pod.workload is None or pod.node is None:
        raise UserError(f"{pod.namespace}/{pod.name} is not a daemon on a node; name a pod of a DaemonSet")
    wanted = account_inputs(pod.workload)
    scope = replace(scope, namespace=pod.namespace, workload=pod.workload, node=pod.node)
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
