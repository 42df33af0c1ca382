"""`daemonfit report`: the fleet's sizes by DaemonSet and instance type, and the room that they free or take."""

import asyncio
from argparse import ArgumentParser, Namespace

from agent.cli.kubectl import add_cluster_arguments, add_output_argument, connect
from agent.cli.report.cluster import read_fleet
from agent.cli.report.output import EXTRA_FORMATS, print_report
from agent.fleet.savings.summary import FleetTally


def add_arguments(parser: ArgumentParser) -> None:
    add_cluster_arguments(parser, default="every namespace")
    add_output_argument(parser, *EXTRA_FORMATS)


def run(args: Namespace) -> int:
    print_report(asyncio.run(_read(args)), args.output)
    return 0


async def _read(args: Namespace) -> FleetTally:
    async with connect(args) as client:
        return await read_fleet(client, None if args.all_namespaces else args.namespace)
