"""`daemonfit report`: what was hurt, what is at risk and what can be saved, then the fleet's sizes by DaemonSet."""

import asyncio
import time
from argparse import ArgumentParser, Namespace

from msgspec.structs import replace

from agent.cli.flags import label_key
from agent.cli.kubectl import (
    add_cluster_arguments,
    add_context_arguments,
    add_home_argument,
    add_output_argument,
    ask_each,
    connect,
    has_contexts,
)
from agent.cli.render import kubectl_flags
from agent.cli.savings.output import EXTRA_FORMATS, add_price_arguments, print_clusters, print_report, read_prices
from agent.cli.savings.reader import add_since_argument, read_fleet, without_collector
from agent.cli.targets import add_targets_argument, namespace_to_read
from agent.insight.savings.summary import FleetTally


def add_arguments(parser: ArgumentParser) -> None:
    add_targets_argument(parser)
    add_since_argument(parser, default=None)
    parser.add_argument("--group-by", type=label_key, metavar="LABEL", help="a node label, such as the node pool's")
    add_price_arguments(parser)
    add_cluster_arguments(parser, default="every namespace")
    add_context_arguments(parser)
    add_home_argument(parser)
    add_output_argument(parser, *EXTRA_FORMATS)


@without_collector()
def run(args: Namespace) -> int:
    if not has_contexts(args):
        print_report(asyncio.run(_read(args)), args.output, prices=read_prices(args))
        return 0
    answers = ask_each(args, _read)
    print_clusters(answers, args.output, read_prices(args))
    return 1 if answers.failed else 0


async def _read(args: Namespace) -> FleetTally:
    async with connect(args) as client:
        fleet = FleetTally(time.time(), namespace_to_read(args), args.group_by, args.targets, args.since)
        fleet.snapshot.scope = replace(fleet.snapshot.scope, home=args.home, flags=kubectl_flags(args))
        await read_fleet(client, fleet, args.home, for_plots=args.output == "html")
        return fleet
