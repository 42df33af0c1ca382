"""Asks the node's agent about a pod, or else reads the node's report."""

import asyncio
import time
from typing import Any

from msgspec.structs import replace

from agent.cli.explain.account import Account, DaemonAccount, from_entry
from agent.cli.explain.next_pod import next_pod
from agent.cli.home import read_orders
from agent.cli.listing import Lister, policies_in
from agent.daemon.web.status import STATUS_FORMAT
from agent.fleet.birth.pipeline import standing_back
from agent.fleet.diagnosis.orders import shown_orders
from agent.fleet.state import find
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.nodes import parse_report
from agent.kube.decoders.pods import parse_pod
from agent.kube.decoders.policies import parse_policy
from agent.kube.decoding import Shape, decode
from agent.kube.errors import ApiError
from agent.model.control import Control
from agent.model.daemon_set import AGENT_SELECTOR
from agent.model.errors import UserError
from agent.model.pod import Pod, Workload
from agent.model.policy import governing
from agent.model.wording import some

AGENT_PORT = 9642
AGENT_SECONDS = 10
"""A firewall between the API server and the nodes drops packets, so the proxy would hang."""
RECENT_LINES = 5


class _Format(Shape, frozen=True):
    format: int = STATUS_FORMAT


class _Status(Shape, frozen=True):
    daemons: tuple[DaemonAccount, ...]
    dry_run: bool = False
    control: str = "Running"
    problem: str | None = None
    recent: tuple[dict[str, Any], ...] = ()


class _NoAnswerError(Exception):
    """Says why the agent's own account cannot be had."""


async def find_pod(client: Client, namespace: str | None, given: str) -> Pod:
    kind, slash, name = given.rpartition("/")
    if slash and kind not in ("pod", "pods", "po"):
        raise UserError(f"{given!r} is not a pod; give NAME or pod/NAME, and its namespace with -n")
    if not name.strip("."):
        raise UserError(f"{given!r} is not the name of a pod")
    if namespace is not None:
        return parse_pod(await client.get(paths.pod(namespace, name)))
    found = await client.list(paths.pods(), parse_pod, fieldSelector=f"metadata.name={name}")
    if len(found) > 1:
        raise UserError(f"there is a pod {name} in each of {some(pod.namespace for pod in found)}; choose with -n")
    if not found:
        raise UserError(f"no namespace has a pod named {name}; check the name and --context")
    return found[0]


async def account_for(client: Client, pod: Pod, home: str) -> Account:
    if pod.workload is None or pod.node is None:
        raise UserError(f"{pod.namespace}/{pod.name} is not a daemon on a node; name a pod of a DaemonSet")
    try:
        account = await _from_agent(client, pod, pod.node, home)
    except _NoAnswerError as why:
        account = await _from_report(client, pod, pod.node, str(why))
    account = await _with_orders(Lister(client), account, pod.workload, home)
    paused, daemon = account.control != Control.RUNNING, account.daemon
    if not pod.workload.is_daemon_set or standing_back(account.dry_run, paused, daemon.template_fits is not False):
        # The agent has a size in mind, but the webhook leaves the next pod as it is.
        daemon = replace(daemon, containers=tuple(replace(each, birth=None) for each in daemon.containers))
    if not pod.workload.is_daemon_set:
        return replace(account, daemon=daemon)
    return replace(account, daemon=daemon, next_pod=await next_pod(client, pod, pod.workload, pod.node, home, paused))


async def _with_orders(lister: Lister, account: Account, workload: Workload, home: str) -> Account:
    try:
        orders = await read_orders(lister, home)
        policy, _ = governing(workload, await lister.list(policies_in(workload.namespace), parse_policy), ())
    except ApiError as error:
        return replace(account, warnings=(*account.warnings, f"Pauses and pins were not read: {error}"))
    shown = tuple(shown_orders(orders, time.time(), workload, account.node))
    return replace(account, orders=shown, cluster_policy=(policy and policy.generated_by) or None)


async def _from_agent(client: Client, pod: Pod, node: str, home: str) -> Account:
    try:
        agents = await client.list(
            paths.pods(home), parse_pod, labelSelector=AGENT_SELECTOR, fieldSelector=f"spec.nodeName={node}"
        )
        if not agents:
            raise _NoAnswerError(f"namespace {home} has no agent on {node} (see --daemonfit-namespace)")
        # In a surge rollout, the older agent is the one that acts.
        agent = min(agents, key=lambda each: (each.terminating, not each.ready, each.created_at))
        async with asyncio.timeout(AGENT_SECONDS):
            raw = await client.get(f"{paths.pod(home, agent.name)}:{AGENT_PORT}/proxy/status")
        if decode(raw, _Format).format > STATUS_FORMAT:
            raise _NoAnswerError("the agent is newer than this daemonfit, which needs an upgrade")
        status = decode(raw, _Status)
    except ApiError as error:
        if error.status == 403:
            raise _NoAnswerError(f"you may not list pods or get pods/proxy in namespace {home}") from None
        raise _NoAnswerError(f"the agent cannot be reached: {error}") from None
    except (TimeoutError, ValueError) as error:
        raise _NoAnswerError(f"the agent gave no usable answer: {str(error) or 'timed out'}") from None
    this_pod = (pod.namespace, pod.name)
    daemon = next((each for each in status.daemons if (each.namespace, each.pod) == this_pod), None)
    if daemon is None:
        raise _NoAnswerError(status.problem or "the agent has not seen this pod")
    recent = [line for line in status.recent if (line.get("namespace"), line.get("pod")) == this_pod]
    return Account(
        source="Agent",
        node=node,
        control=status.control,
        dry_run=status.dry_run,
        warnings=(status.problem,) if status.problem else (),
        daemon=daemon,
        recent=tuple(sorted(recent, key=lambda line: str(line.get("time")))[-RECENT_LINES:]),
    )


async def _from_report(client: Client, pod: Pod, node: str, why: str) -> Account:
    try:
        report = parse_report(await client.get(paths.report(node)))
    except ApiError as error:
        if error.status != 404:
            raise
        raise UserError(f"{why}, and there is no NodeReport for {node}; run `daemonfit doctor`") from None
    except ValueError as error:
        raise UserError(f"{why}, and the NodeReport {node} cannot be read: {error}") from None
    entry = find(sorted(report.spec.daemons, key=lambda each: each.pod_uid != pod.uid), pod.workload)
    if entry is None:
        raise UserError(f"{why}, and the NodeReport {node} does not list {pod.workload}; try again once the pod runs")
    warnings = [f"This is from the NodeReport, which is briefer and may be minutes old: {why}"]
    if entry.pod_uid != pod.uid:
        waiting = "cannot be scheduled" if pod.unschedulable_since else "is not in it yet"
        warnings.append(f"{pod.name} {waiting}, so this is about the node's last pod of that daemon")
    return Account(
        source="NodeReport",
        node=node,
        control=report.spec.control,
        dry_run=report.spec.dry_run,
        warnings=tuple(warnings),
        daemon=from_entry(entry),
    )
