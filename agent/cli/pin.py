"""`daemonfit pin`: hold a DaemonSet, or its pod on one node, at a stated size for a stated time."""

import asyncio
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from functools import partial

from msgspec.structs import replace

from agent.cli.kubectl import connect, console, print_document
from agent.cli.switch import orders_document, told
from agent.cli.switch.book import Amendment, Order, amend
from agent.cli.switch.flags import add_reason_argument, add_switch_arguments, add_time_argument, node_name
from agent.cli.switch.issuer import checked_home, find_target, terms_of
from agent.cli.switch.waiting import confirm, silence, silent_nodes, unanswered
from agent.fleet.status.roll_call import Outcome, PodResult, Roll, pin_results
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.nodes import parse_node, parse_report
from agent.model.control import Pin
from agent.model.errors import UserError
from agent.model.node import Node
from agent.model.pod import Container, Pod, QoS
from agent.model.quantity import CPU, MEMORY, RESOURCES, Resource, describe_quantity, format_quantity, parse_quantity
from agent.model.report import DaemonReport
from agent.model.size import Size, Sizes
from agent.model.wording import NAMES_SHOWN, count, some
from agent.sizing.advice.recommend import LOWEST_CPU_LIMIT, MIN_REQUEST
from agent.sizing.pin import stated_for


def add_arguments(parser: ArgumentParser) -> None:
    add_switch_arguments(parser, timeout="2m", fleet=False)
    add = parser.add_argument
    add("--node", type=node_name, metavar="NAME", help="default: every node")
    add("-c", "--container", metavar="NAME", help="default: the only one")
    for resource in RESOURCES:
        amount = partial(_quantity, resource)
        add(f"--{resource}", type=amount, metavar="QUANTITY", help="the request; a lower limit is raised to it")
        add(f"--{resource}-limit", type=amount, metavar="QUANTITY", help="the limit, which then stays as stated")
    add("--force", action="store_true", help="accept a memory limit that is below what the pods use")
    add_time_argument(parser, required=True)
    add_reason_argument(parser)


def _quantity(resource: Resource, text: str) -> int:
    try:
        amount = parse_quantity(resource, text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
    if amount < MIN_REQUEST[resource]:
        unit = "; write mebibytes as in 512Mi" if resource == MEMORY else ""
        raise ArgumentTypeError(f"{text!r} is less than {format_quantity(resource, MIN_REQUEST[resource])}{unit}")
    return amount


def run(args: Namespace) -> int:
    requests = {CPU: args.cpu, MEMORY: args.memory}
    limits = {CPU: args.cpu_limit, MEMORY: args.memory_limit}
    size = Size(*({resource: amount for resource, amount in each.items() if amount} for each in (requests, limits)))
    if size == Size():
        raise UserError("state a size with --cpu, --memory, --cpu-limit or --memory-limit")
    for resource, limit in size.limits.items():
        if size.requests.get(resource, 0) > limit:
            raise UserError(f"--{resource} is above --{resource}-limit")
    if size.limits.get(CPU, LOWEST_CPU_LIMIT) < LOWEST_CPU_LIMIT:
        raise UserError(f"--cpu-limit is less than {LOWEST_CPU_LIMIT}m, and the kernel enforces no less")
    return asyncio.run(_pin(args, size))


async def _pin(args: Namespace, size: Size) -> int:
    async with connect(args) as client:
        args.home = await checked_home(client, args, "pin")
        sizes = await _checked(client, args, size)
        pin = Pin(**await terms_of(client, args), sizes=sizes)

        def is_replaced(order: Order) -> bool:
            return isinstance(order, Pin) and (order.workload, order.node) == (pin.workload, pin.node)

        def with_other_containers(replaced: list[Order]) -> Pin:
            earlier = next((each.sizes for each in replaced if isinstance(each, Pin)), {})
            return replace(pin, sizes=earlier | sizes)

        change = await amend(client, args.home, args.target, is_replaced, with_other_containers, pin.since)
        results = partial(pin_results, awaited=change.awaited, others=change.others)

        def outstanding(roll: Roll) -> str | None:
            unfinished = sum(result.outcome == Outcome.UNFINISHED for result in results(roll))
            return unanswered(roll, change.awaited) or (f"{count(unfinished, 'pod')} under way" if unfinished else None)

        roll = await confirm(client, min(args.timeout, args.seconds), f"{pin.subject} is pinned", outstanding)
    return 0 if _show(roll, results(roll), change, args) else 1


async def _checked(client: Client, args: Namespace, size: Size) -> Sizes:
    """Raises for what no node could follow."""
    named = {"fieldSelector": f"metadata.name={args.node}"} if args.node else {}
    nodes = await client.list(paths.NODES, parse_node, **named)
    if args.node and not nodes:
        raise UserError(f"there is no node {args.node}; see `kubectl get nodes`")
    reports = await client.list(paths.REPORTS, parse_report, **named)
    entries = [entry for report in reports for entry in report.spec.daemons if entry.workload == args.target]
    pod = await _as_admitted(client, args, entries)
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
    stated = stated_for(Pin(sizes={name: size}), pod)[name]
    _check_against_nodes(stated, nodes)
    if MEMORY in stated.limits and not args.force:
        _check_against_use(stated.limits[MEMORY], name, entries)
    return {name: size}


async def _as_admitted(client: Client, args: Namespace, entries: list[DaemonReport]) -> Pod:
    """The agents know the sidecars and the limits that admission adds to a template."""
    if newest := max((each for each in entries if each.template), key=lambda each: each.created_at, default=None):
        containers = tuple(Container(name, size) for name, size in newest.template.items())
        return Pod(namespace=newest.namespace, name=newest.pod, uid=newest.pod_uid, containers=containers)
    if isinstance(found := await find_target(client, args.target), str):
        raise UserError(f"{found}; a pin needs its containers")
    return found.pod


def _check_against_nodes(size: Size, nodes: list[Node]) -> None:
    """A missing unit would otherwise take all the room that is free."""
    for resource, amount in size.requests.items():
        if 0 < (most := max((node.allocatable.get(resource, 0) for node in nodes), default=0)) < amount:
            asked, has = (describe_quantity(resource, each) for each in (amount, most))
            where = nodes[0].name if len(nodes) == 1 else "the largest node"
            raise UserError(f"{resource} {asked} is more than {where} has, which is {has}; check the unit")


def _check_against_use(limit: int, container: str, entries: list[DaemonReport]) -> None:
    """A running pod is not cut that far, but its successor would be born so, and is not rescued."""
    used = {each.pod: each.used.get(container, {}).get(MEMORY, 0) for each in entries}
    if used and used[pod := max(used, key=used.__getitem__)] >= limit:
        raise UserError(
            f"{pod} has used {describe_quantity(MEMORY, used[pod])}, so a memory limit of "
            f"{describe_quantity(MEMORY, limit)} would have it OOM-killed; state more, or pass --force"
        )


def _show(roll: Roll, results: list[PodResult], change: Amendment, args: Namespace) -> bool:
    """Whether every pod has the size."""
    awaited = change.awaited
    left = [result for result in results if result.outcome != Outcome.PINNED]
    if args.output:
        print_document({"pods": results} | silent_nodes(roll, awaited) | orders_document(change), args.output)
        return not left and not roll.silent(awaited)
    summary = f"{args.target}: {len(results) - len(left)} of {count(len(results), 'pod')} at the pinned size."
    lines = [summary if results else f"{args.target}: no agent reports such a pod; each that starts gets the size."]
    lines += [f"Not reached on {each.node} ({each.pod}): {each.message}" for each in left[:NAMES_SHOWN]]
    lines += [f"And {len(left) - NAMES_SHOWN} more; -o json has all."] if left[NAMES_SHOWN:] else []
    console().print(*lines, *told(change), *silence(roll, awaited, args.home), sep="\n", soft_wrap=True)
    return not left and not roll.silent(awaited)
