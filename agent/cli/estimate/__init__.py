"""`daemonfit estimate`: replays the history in Prometheus, and prints the report that daemonfit would give."""

import asyncio
import math
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from agent.cli.estimate.flags import headers, renames
from agent.cli.estimate.progress import showing_progress
from agent.cli.flags import duration, namespace_name
from agent.cli.kubectl import add_output_argument
from agent.cli.replay import add_jobs_argument, positive
from agent.cli.report.output import EXTRA_FORMATS, add_price_arguments, print_report, read_prices
from agent.fleet.savings.summary import FleetTally
from agent.model.errors import UserError
from agent.model.quantity import HOUR
from agent.replay.estimate import replay_fleet
from agent.replay.input.prometheus.client import TOKEN_VARIABLE, connect, read_token
from agent.replay.input.prometheus.history import Span
from agent.replay.input.prometheus.survey import survey as survey_fleet
from agent.replay.input.rows import parse_time
from agent.replay.processes import default_jobs

SHORTEST_STEP = 30


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--prometheus", metavar="URL", required=True, help="the address of its API, without /api/v1")
    add("--token-file", metavar="FILE", help=f"holds a bearer token (default: the value of ${TOKEN_VARIABLE})")
    add("--ca-file", metavar="FILE", help="certificates to trust instead of the system's, as PEM")
    add(
        "--header",
        type=headers,
        action="extend",
        metavar="'NAME: VALUE'",
        help="for every request; @FILE has one a line",
    )
    add(
        "--rename-label",
        type=renames,
        action="extend",
        metavar="USUAL=ACTUAL",
        help="what these series call a label, such as pod=pod_name",
    )
    add("--range", type=duration, default="7d", help="how much history to replay (default: %(default)s)")
    add("--end", type=_moment, metavar="TIME", help="where it ends, such as 2026-01-31T12:00:00Z (default: now)")
    add("--step", type=duration, default="5m", help="between samples; two scrapes or more (default: %(default)s)")
    add("--selector", metavar="MATCHERS", default="", help='added to every query, such as cluster="prod"')
    add("-n", "--namespace", type=namespace_name, metavar="NAME", help="default: every namespace")
    add("-A", "--all-namespaces", action="store_true", help="look in every namespace")
    add("--max-nodes", type=positive, metavar="N", help="replay only a random sample of this many nodes")
    add("--quiet", action="store_true", help="show no progress")
    add_jobs_argument(parser)
    add_price_arguments(parser)
    add_output_argument(parser, *EXTRA_FORMATS)


def run(args: Namespace) -> int:
    print_report(asyncio.run(_estimate(args, _span(args))), args.output, prices=read_prices(args))
    return 0


async def _estimate(args: Namespace, span: Span) -> FleetTally:
    namespace = None if args.all_namespaces else args.namespace
    # A program's own Namespace may lack these.
    sent, renamed, jobs = (getattr(args, flag, None) for flag in ("header", "rename_label", "jobs"))
    async with connect(args.prometheus, read_token(args.token_file), args.ca_file, args.selector, sent or ()) as source:
        with showing_progress(args.quiet) as progress:
            progress("Looking for DaemonSets", 0)
            found = await survey_fleet(
                source, span, namespace, args.max_nodes, renamed or (), lambda doing: progress(doing, 0)
            )
            return await replay_fleet(source, span, found, progress, jobs or default_jobs())


def _span(args: Namespace) -> Span:
    if not SHORTEST_STEP <= args.step <= HOUR:
        raise UserError(f"--step must be between {SHORTEST_STEP}s and 1h")
    step, end = round(args.step), math.floor(time.time() if args.end is None else args.end)
    if not step <= args.range <= end:
        raise UserError("--range must be at least one --step, and start after 1970")
    return Span(end - int(args.range // step) * step, end, step)


def _moment(text: str) -> float:
    try:
        return parse_time(text, None)
    except ValueError as error:
        raise ArgumentTypeError(f"{text!r} {error}") from None
