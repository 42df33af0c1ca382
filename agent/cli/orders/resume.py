"""`daemonfit resume`: end the fleet's pause, or a DaemonSet's pause and pins."""

import asyncio
from argparse import ArgumentParser, Namespace

from agent.cli.orders.flags import add_order_arguments, refuse_a_kind
from agent.cli.orders.session import open_session, warn
from agent.cli.orders.store import end_orders
from agent.cli.targets import node_name
from agent.model.errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    add_order_arguments(parser, timeout="30s")
    parser.add_argument("--node", type=node_name, metavar="NAME", help="end only the DaemonSet's pin on this node")
    parser.add_argument("--all", action="store_true", help="end the pauses and pins of single DaemonSets too")


def run(args: Namespace) -> int:
    if args.node and not args.target:
        raise UserError(
            f"--node ends one pin; name its DaemonSet: `daemonfit resume NAMESPACE/NAME --node {args.node}`"
        )
    if args.all and args.target:
        raise UserError(f"--all ends every pause and pin; leave it out to end only those of {args.target}")
    return asyncio.run(_resume(args))


async def _resume(args: Namespace) -> int:
    async with open_session(args, "resume") as session:
        change = await end_orders(
            session.client, session.home, args.target, args.node, session.now(), everything=args.all
        )
        if args.target and not change.ended:
            refuse_a_kind(args.target)
            warn(f"{args.target}{f' on {args.node}' if args.node else ''} has no pause or pin of its own.")
        state = change.others.directive(args.target, args.node or "").control
        return await session.confirm_state(change, state, args)
