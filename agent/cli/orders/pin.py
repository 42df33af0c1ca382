"""`daemonfit pin`: hold a DaemonSet, or its pod on one node, at a stated size for a stated time."""

import asyncio
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from agent.cli.flags import WithoutVariable
from agent.cli.listing import Lister
from agent.cli.orders.flags import add_order_arguments, add_reason_argument, add_time_argument
from agent.cli.orders.session import Session, describe_amendment, look_up, open_session, show, warn
from agent.cli.targets import node_name
from agent.fleet.state import find
from agent.insight.orders import pod_of
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.nodes import parse_node, parse_report
from agent.kube.decoders.policies import parse_limit_range
from agent.model.control import Pin
from agent.model.errors import UserError
from agent.model.namespace import LimitRule, rules_in
from agent.model.node import Node
from agent.model.pod import Pod, QoS, Workload
from agent.model.quantity import CPU, MEMORY, RESOURCES, Resource, describe_quantity, format_quantity, parse_quantity
from agent.model.report import DaemonReport
from agent.model.size import Size, Sizes
from agent.model.wording import NAMES_SHOWN, count, some
from agent.sizing.decide.orders import stated_for
from agent.sizing.startable import why_unstartable

T = TypeVar("T")


def add_arguments(parser: ArgumentParser) -> None:
    add_order_arguments(parser, timeout="2m", fleet=False)
    add = parser.add_argument
    add("--node", type=node_name, metavar="NAME", help="default: every node")
    add("-c", "--container", metavar="NAME", help="default: the only one")
    for resource in RESOURCES:
        amount = partial(_quantity, resource)
        # DAEMONFIT_CPU and DAEMONFIT_MEMORY give `overhead` the size of a whole node.
        request = "the request; a lower limit is raised to it; this flag has no variable"
        add(f"--{resource}", action=WithoutVariable, type=amount, metavar="QUANTITY", help=request)
        add(f"--{resource}-limit", type=amount, metavar="QUANTITY", help="the limit, which then stays as stated")
    add("--force", action="store_true", help="accept a memory limit that is below what the pods use")
    add_time_argument(parser, required=True)
    add_reason_argument(parser)


def _quantity(resource: Resource, text: str) -> int:
    if resource == CPU and text.strip().endswith(("i", *"kMGTPE")):
        raise ArgumentTypeError(f"{text!r} is an amount of memory; write CPU as in 500m or 2")
    try:
        return parse_quantity(resource, text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def run(args: Namespace) -> int:
    requests = {CPU: args.cpu, MEMORY: args.memory}
    limits = {CPU: args.cpu_limit, MEMORY: args.memory_limit}
    size = Size(*({r: amount for r, amount in each.items() if amount is not None} for each in (requests, limits)))
    if size == Size():
        raise UserError("state a size with --cpu, --memory, --cpu-limit or --memory-limit")
    if fault := why_unstartable(size):
        raise UserError(fault)
    return asyncio.run(_pin(args, size))


async def _pin(args: Namespace, size: Size) -> int:
    async with open_session(args, "pin") as session:
        sizes = await _checked(session, args, size)
        pin = session.signed(Pin(node=args.node or "", reason=args.reason, sizes=sizes), args.seconds)
        change = await session.give(pin)
        progress = await session.follow(change, args.timeout, f"{pin.subject} is pinned")
    left = progress.fallen_short
    summary = f"{args.target}: {progress.reached} of {count(len(progress.pods), 'pod')} at the pinned size."
    lines = [
        summary if progress.pods else f"{args.target}: no agent reports such a pod; each that starts gets the size."
    ]
    lines += [f"Not reached on {each.node} ({each.pod}): {each.message}" for each in left[:NAMES_SHOWN]]
    lines += [f"And {len(left) - NAMES_SHOWN} more; -o json has all."] if left[NAMES_SHOWN:] else []
    lines += [*describe_amendment(change), *session.silence(progress)]
    return show(change, progress, lines, {"pods": progress.pods}, args.output)


async def _checked(session: Session, args: Namespace, size: Size) -> Sizes:
    """Returns the size by its container's name. Refuses what no node could follow, or what would kill a pod."""
    (nodes, saw_every_node), (reports, saw_every_report), rules = await asyncio.gather(
        _list_briefly(session.client, paths.NODES, parse_node, args.node),
        _list_briefly(session.client, paths.REPORTS, parse_report, args.node),
        _limit_rules(session.client, args.target.namespace),
    )
    if args.node and saw_every_node and not nodes:
        raise UserError(f"there is no node {args.node}; see `kubectl get nodes`")
    entries = [entry for report in reports for entry in report.spec.daemons if entry.workload == args.target]
    pod = await _as_admitted(session, args.target, entries)
    names = list(pod.spec_sizes)
    if not args.container and len(names) > 1:
        raise UserError(f"{args.target} has the containers {some(names)}; choose one with --container")
    if (name := args.container or names[0]) not in names:
        raise UserError(f"{args.target} has no container {name} that can be sized; it has {some(names)}")
    for resource, limit in size.limits.items():
        if not pod.spec_sizes[name].limits.get(resource):
            raise UserError(
                f"{name} has no {resource} limit, and a resize cannot add one; leave out --{resource}-limit"
            )
        if pod.qos() == QoS.GUARANTEED and size.requests.get(resource, limit) != limit:
            raise UserError(f"{args.target} is Guaranteed, so its requests equal its limits; state only --{resource}")
    stated = stated_for({name: size}, pod)[name]
    if fault := why_unstartable(stated):
        raise UserError(f"{args.target} is Guaranteed, and {fault}")
    covered = {report.name for report in reports if find(report.spec.daemons, args.target)}
    its_nodes = [node for node in nodes if node.name in covered] if saw_every_node and saw_every_report else []
    _check_against_nodes(stated, pod.spec_sizes[name], its_nodes or nodes)
    _check_against_rules(stated, rules, args.target.namespace)
    if MEMORY in stated.limits and not args.force:
        _check_against_use(stated.limits[MEMORY], name, entries)
        if not saw_every_report:
            raise UserError(
                "the NodeReports could not be read in time, so the memory limit may be below what a pod uses; "
                "pass --force if you know that it is not"
            )
    if not (nodes or saw_every_node):
        warn("the nodes could not be read in time, so the size is not checked against them.")
    return {name: size}


async def _list_briefly(
    client: Client, path: str, parse: Callable[[bytes], T], node: str | None
) -> tuple[list[T], bool]:
    """Returns the items that arrive within a look-up's time, and whether those are all."""
    items: list[T] = []

    def keep(raw: bytes) -> None:
        with suppress(ValueError):  # The lists after the write name what cannot be read.
            items.append(parse(raw))

    named = {"fieldSelector": f"metadata.name={node}"} if node else {}
    return items, await look_up(client.scan(path, keep, named)) is not None


async def _as_admitted(session: Session, workload: Workload, entries: list[DaemonReport]) -> Pod:
    """Returns a pod of the DaemonSet. The agents know the sidecars and the limits that admission adds to a template."""
    if newest := max((each for each in entries if each.template), key=lambda each: each.created_at, default=None):
        return pod_of(newest)
    if isinstance(found := await session.find_target(workload), str):
        raise UserError(f"{found}; a pin needs its containers")
    return found.pod


def _check_against_nodes(size: Size, template: Size, nodes: list[Node]) -> None:
    """Refuses more than any node has, since a missing unit would take all the room that is free."""
    raised = [(resource, limit) for resource, limit in size.limits.items() if limit > template.limits.get(resource, 0)]
    for resource, amount in (*size.requests.items(), *raised):
        if 0 < (most := max((node.allocatable.get(resource, 0) for node in nodes), default=0)) < amount:
            asked, has = (describe_quantity(resource, each) for each in (amount, most))
            where = nodes[0].name if len(nodes) == 1 else "its largest node"
            raise UserError(f"{resource} {asked} is more than {where} has, which is {has}; check the unit")


async def _limit_rules(client: Client, namespace: str) -> tuple[LimitRule, ...]:
    """A caller who may not see them loses only this check, since every resize and birth keeps to them."""
    listing = Lister(client, optional=True).list(paths.limit_ranges(namespace), parse_limit_range)
    return rules_in(namespace, await look_up(listing) or ())


def _check_against_rules(size: Size, rules: tuple[LimitRule, ...], namespace: str) -> None:
    """Refuses values that a LimitRange forbids, whatever the pod's other values are."""
    for rule in rules:
        for resource, amount in (*size.requests.items(), *size.limits.items()):
            request, limit = size.requests.get(resource), size.limits.get(resource)
            if amount > (most := rule.max.get(resource, amount)):
                bound = f"at most {format_quantity(resource, most)} of {resource}"
            elif rule.per_pod:
                continue
            elif amount < (least := rule.min.get(resource, 0)):
                bound = f"no less than {format_quantity(resource, least)} of {resource}"
            elif request and limit and (ratio := rule.max_ratio.get(resource)) and limit > request * ratio:
                bound = f"a {resource} limit of at most {ratio:g} times the request"
            else:
                continue
            raise UserError(f"a LimitRange in {namespace} allows {bound}")


def _check_against_use(limit: int, container: str, entries: list[DaemonReport]) -> None:
    """Refuses a limit below a pod's use. That pod is not cut so far, but its successor is, and is not rescued."""
    used = {each.pod: each.used.get(container, {}).get(MEMORY, 0) for each in entries}
    if used and used[pod := max(used, key=used.__getitem__)] >= limit:
        raise UserError(
            f"{pod} has used {describe_quantity(MEMORY, used[pod])}, so a memory limit of "
            f"{describe_quantity(MEMORY, limit)} would have it OOM-killed; state more, or pass --force"
        )
    if (start := max((each.start.get(container, {}).get(MEMORY, 0) for each in entries), default=0)) > limit:
        raise UserError(
            f"{container} needs a memory limit of {describe_quantity(MEMORY, start)} to start; "
            "state that much, or pass --force"
        )
