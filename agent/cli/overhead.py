"""`daemonfit overhead`: what daemons take on a live node, on an instance type, or on a shape. It changes nothing."""

import asyncio
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from agent.cli.kubectl import (
    add_cluster_arguments,
    add_home_argument,
    add_output_argument,
    add_repeatable_argument,
    connect,
    console,
    print_document,
)
from agent.cli.render import plain_table
from agent.cli.snapshot import read_cluster
from agent.insight.overhead import (
    DEFAULT_MAX_PODS,
    LIVE_NODE_INPUTS,
    NEW_NODE_INPUTS,
    Basis,
    DryRun,
    NewNode,
    Overhead,
    Subject,
    Totals,
    daemons_on,
    imagine,
    live_pods,
    overhead_of,
)
from agent.insight.snapshot import Part, Scope, Snapshot
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.daemon_sets import pod_manifest
from agent.kube.decoders.nodes import parse_tainted_node
from agent.kube.decoders.pods import parse_pod
from agent.kube.errors import ApiError
from agent.model.daemon_set import DaemonSet
from agent.model.errors import UserError
from agent.model.namespace import rules_in
from agent.model.node import Taint
from agent.model.pod import with_defaults
from agent.model.quantity import CPU, MEMORY, RESOURCES, Amounts, Resource, excess, parse_quantity
from agent.model.wire import to_wire
from agent.model.wording import cpu_and_memory

DRY_RUNS_AT_ONCE = 8

_WORDS = {
    Basis.DRY_RUN: "dry run",
    Basis.DRY_RUN_AND_RULE: "dry run + rule",
    Basis.TEMPLATE: "template",
    Basis.TEMPLATE_AND_RULE: "template + rule",
    Basis.LIVE: "live",
    Basis.PEERS: "peers",
    Basis.RULE: "rule",
    Basis.BIRTH: "as born",
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("node", nargs="?", metavar="NODE", help="a live node")
    add("--instance-type", metavar="TYPE", help="a new node like those of this type; the flags below amend it")
    add("--cpu", type=_amount_of(CPU), metavar="CPU", help="allocatable, such as 15800m")
    add("--memory", type=_amount_of(MEMORY), metavar="MEMORY", help="allocatable, such as 60Gi")
    add("--max-pods", type=_count, metavar="N", help=f"default: {DEFAULT_MAX_PODS}")
    add("--pods", type=_count, metavar="N", help="pods that it runs once settled (default: as full as the others)")
    repeatable = partial(add_repeatable_argument, parser)
    repeatable("--label", parse=_label, metavar="KEY=VALUE", help="repeatable; default: linux on amd64")
    repeatable("--taint", parse=_taint, metavar="KEY[=VALUE]:EFFECT", help="repeatable")
    add_cluster_arguments(parser, namespaced=False)
    add_home_argument(parser)
    add_output_argument(parser)


def run(args: Namespace) -> int:
    new = NewNode(*(vars(args)[flag] for flag in NewNode._fields))
    if args.node and any(new):
        raise UserError("a live node has its own shape; give either NODE or the flags that describe one")
    if not (args.node or new.instance_type or (new.cpu and new.memory)):
        raise UserError("name a node, or give --instance-type, or both --cpu and --memory")
    if args.node and not args.node.removeprefix("node/").strip("."):
        raise UserError(f"{args.node!r} is not the name of a node")
    overhead = asyncio.run(_survey(args, new))
    if args.output:
        print_document(to_wire(overhead), args.output)
    else:
        _print_overhead(console(), overhead)
    return 0


async def _survey(args: Namespace, new: NewNode) -> Overhead:
    async with connect(args) as client:
        if args.node:
            site = parse_tainted_node(await client.get(paths.node(args.node.removeprefix("node/"))))
            subject = Subject(title=f"node {site.node.name}", site=site, live=True)
            wanted, scope = LIVE_NODE_INPUTS, Scope(node=site.node.name)
        else:
            subject = imagine(await client.list(paths.NODES, parse_tainted_node) if new.instance_type else [], new)
            wanted, scope = NEW_NODE_INPUTS, Scope(home=args.home)
        snapshot = await read_cluster(client, wanted, scope, required=Part.DAEMON_SETS)
        return overhead_of(subject, snapshot, await _dry_runs(client, subject, snapshot))


async def _dry_runs(client: Client, subject: Subject, snapshot: Snapshot) -> list[DryRun]:
    gate, live = asyncio.Semaphore(DRY_RUNS_AT_ONCE), live_pods(snapshot)

    async def dry_run(daemon: DaemonSet) -> DryRun:
        workload, namespace = daemon.workload, daemon.workload.namespace
        revision = live[workload].revision if workload in live and workload.is_daemon_set else ""
        try:
            async with gate:
                manifest = pod_manifest(daemon, subject.site.node.name, revision)
                created = await client.post(paths.pods(namespace), manifest, dryRun="All")
            return DryRun(daemon, replace(parse_pod(created), namespace=namespace, workload=workload))
        except (ApiError, ValueError) as error:
            return DryRun(daemon, with_defaults(daemon.pod, rules_in(namespace, snapshot.limit_ranges)), str(error))

    return await asyncio.gather(*map(dry_run, daemons_on(subject, snapshot)))


def _print_overhead(out: Console, overhead: Overhead) -> None:
    allocatable, stages = overhead.allocatable, _stages(overhead.total)
    out.print(Text(f"Requests of daemons on {overhead.subject}, as CPU / memory", "bold"))
    out.print(f"Allocatable {cpu_and_memory(allocatable)}, {overhead.max_pods} pods\n")
    table = plain_table("DAEMON", "TEMPLATE", "BIRTH", "SETTLED", "FROM")
    for column in table.columns[1:4]:
        column.no_wrap = True
    for row in overhead.daemons:
        basis = f"{_WORDS[row.birth_basis]}; {_WORDS[row.settled_basis]}"
        table.add_row(f"{row.namespace}/{row.name}", *map(cpu_and_memory, _stages(row)), basis)
    table.add_row("Total", *map(cpu_and_memory, stages), style="bold")
    table.add_row("Share of the node", *(_shares(stage, allocatable) for stage in stages))
    table.add_row("Left for other pods", *(cpu_and_memory(excess(allocatable, stage)) for stage in stages))
    out.print(table)
    if overhead.absent:
        out.print(Text("\nNot on this node", "bold"))
        absent = plain_table("", "")
        for each in overhead.absent:
            absent.add_row(f"{each.namespace}/{each.name}", each.why)
        out.print(absent)
    if overhead.notes:
        out.print("", *(f"{note}." for note in overhead.notes), sep="\n")


def _stages(totals: Totals) -> tuple[Amounts, ...]:
    return totals.template, totals.birth, totals.settled


def _shares(amounts: Amounts, allocatable: Amounts) -> str:
    return " / ".join(f"{amounts[r] / allocatable[r]:.1%}" if allocatable.get(r) else "-" for r in RESOURCES)


def _amount_of(resource: Resource) -> Callable[[str], int]:
    def amount(text: str) -> int:
        try:
            parsed = parse_quantity(resource, text)
        except ValueError as error:
            raise ArgumentTypeError(str(error)) from None
        if parsed < (2**20 if resource == MEMORY else 1):
            raise ArgumentTypeError(f"{text!r} is too little for a node; is the unit missing?")
        return parsed

    return amount


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,5}", text):
        raise ArgumentTypeError(f"{text!r} is not a number of pods")
    return int(text)


def _label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value


def _taint(text: str) -> Taint:
    if not (match := re.fullmatch(r"([^=:]+)(?:=([^:]*))?:(NoSchedule|NoExecute|PreferNoSchedule)", text)):
        raise ArgumentTypeError(f"{text!r} is not a taint such as gpu=true:NoSchedule")
    return Taint(match[1], match[2] or "", match[3])
