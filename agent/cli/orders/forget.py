"""`daemonfit forget`: drop a stretch of one DaemonSet's history, from the agents and from the fleet."""

import asyncio
import sys
from argparse import ArgumentParser, Namespace

from msgspec.structs import replace

from agent.cli.flags import WithoutVariable
from agent.cli.kubectl import console
from agent.cli.orders.flags import add_order_arguments, add_reason_argument, lifetime
from agent.cli.orders.session import Session, agrees, describe_amendment, open_session, show, warn
from agent.cli.targets import node_name
from agent.fleet.history.day import KEPT_DAYS, KIND_LABELS
from agent.insight.orders import Outcome
from agent.kube import paths
from agent.kube.decoders.nodes import parse_node
from agent.model.control import Forget
from agent.model.errors import UserError
from agent.model.quantity import DAY
from agent.model.wording import NAMES_SHOWN, count, duration

STORED_SECONDS = (KEPT_DAYS + 1) * DAY
"""The order outlasts every stored day that it is about, and waits so long for an agent that is away."""


def add_arguments(parser: ArgumentParser) -> None:
    add_order_arguments(parser, timeout="2m", fleet=False)
    add = parser.add_argument
    # What is dropped cannot be had back, so no variable that was set for another command has a say.
    alone = "; this flag has no variable"
    add("--node", action=WithoutVariable, type=node_name, metavar="NAME", help=f"default: every node{alone}")
    since = f"how far back to forget, such as 30m or 2h (default: everything){alone}"
    add("--since", action=WithoutVariable, type=lifetime, metavar="DURATION", help=since)
    add_reason_argument(parser)
    add("-y", "--yes", action="store_true", help="do not ask first")


def run(args: Namespace) -> int:
    if not args.yes and not sys.stdin.isatty():
        raise UserError("forget asks first, and there is no terminal; pass --yes")
    order = asyncio.run(_prepare(args))
    if not args.yes and not _confirmed(order):
        console(stderr=True).print("Nothing was changed.")
        return 1
    return asyncio.run(_forget(args, order))


async def _prepare(args: Namespace) -> Forget:
    """Fixes the start before the question is asked, so that the time taken to answer does not move it."""
    async with open_session(args, "forget") as session:
        order = session.signed(Forget(node=args.node or "", reason=args.reason), STORED_SECONDS)
        if isinstance(missing := await session.find_target(args.target), str):
            warn(f"{missing}. What is stored under that name is forgotten all the same.")
        labels = await _kind_of(session, args.node) if args.node else {}
    return replace(order, start=order.since - args.since if args.since else 0, labels=labels)


async def _kind_of(session: Session, name: str) -> dict[str, str]:
    """Refuses an unknown node: without its kind, the stored days of every kind would go for a slip of the hand."""
    nodes = await session.client.list(paths.NODES, parse_node, fieldSelector=f"metadata.name={name}")
    if not (node := next((each for each in nodes if each.name == name), None)):
        raise UserError(f"there is no node {name}; see `kubectl get nodes`, or leave out --node")
    return {label: node.labels[label] for label in KIND_LABELS if label in node.labels}


def _confirmed(order: Forget) -> bool:
    stretch = f"the last {duration(order.since - order.start)}" if order.start else "all"
    rounding = " Agents drop every hour that this touches, and the fleet's history every day." if order.start else ""
    others = " The fleet's history does not tell nodes of one kind apart, so it loses theirs too." if order.node else ""
    console(stderr=True).print(
        f"This drops {stretch} of the history of {order.subject}, for good.{rounding}{others} "
        "Pods are then resized in place, to what the rest calls for or else to their template."
    )
    return agrees("Forget?")


async def _forget(args: Namespace, order: Forget) -> int:
    async with open_session(args, "forget") as session:
        change = await session.give(session.signed(order, STORED_SECONDS))
        progress = await session.follow(change, args.timeout, "the order to forget is stored")
    pods = sorted(progress.pods, key=lambda each: each.outcome == Outcome.FORGOTTEN)
    done = sum(each.outcome != Outcome.NOT_FORGOTTEN for each in pods)
    summary = f"forgotten for {done} of {count(len(pods), 'pod')}." if pods else "no agent reports such a pod."
    lines = [f"{order.subject}: {summary}"]
    lines += [f"On {each.node} ({each.pod}): {each.message}" for each in pods[:NAMES_SHOWN]]
    lines += [f"And {len(pods) - NAMES_SHOWN} more; -o json has all."] if pods[NAMES_SHOWN:] else []
    lines += [*describe_amendment(replace(change, ended=[])), *session.silence(progress)]
    if progress.silent or progress.not_ready:
        lines.append(f"An agent that returns or is upgraded within {duration(STORED_SECONDS)} forgets it then.")
    return show(change, progress, lines, {"pods": progress.pods}, args.output)
