"""`daemonfit estimate`: replays the history in Prometheus, and prints the report that daemonfit would give."""

import asyncio
import math
import re
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from agent.cli.failures import one_line
from agent.cli.flags import add_jobs_argument, duration, namespace_name, positive
from agent.cli.kubectl import add_output_argument, console
from agent.cli.savings.output import EXTRA_FORMATS, add_price_arguments, print_report, read_prices
from agent.cli.targets import add_targets_argument, namespace_to_read
from agent.insight.savings.summary import FleetTally
from agent.model.errors import UserError
from agent.model.quantity import HOUR
from agent.replay.estimate import replay_fleet
from agent.replay.input.prometheus.client import TOKEN_VARIABLE, connect, read_token
from agent.replay.input.prometheus.history import Span
from agent.replay.input.prometheus.metrics import CADVISOR, KUBE_STATE, NAME, RENAMEABLE, Rename
from agent.replay.input.prometheus.survey import survey
from agent.replay.input.rows import parse_time
from agent.replay.output import LOG_SECONDS
from agent.replay.processes import default_jobs

_HEADER = re.compile(r"\s*([-!#$%&'*+.^_`|~0-9A-Za-z]+)\s*:\s*([ -~]*[!-~])\s*")
_RENAME = re.compile(rf"\s*(?:({KUBE_STATE}|{CADVISOR}):)?({NAME})\s*=\s*({NAME})\s*")

SHORTEST_STEP = 30


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_targets_argument(parser)
    add("--prometheus", metavar="URL", required=True, help="the address of its API, without /api/v1")
    add("--token-file", metavar="FILE", help=f"holds a bearer token (default: the value of ${TOKEN_VARIABLE})")
    add("--ca-file", metavar="FILE", help="certificates to trust instead of the system's, as PEM")
    add(
        "--header",
        type=_headers,
        action="extend",
        metavar="'NAME: VALUE'",
        help="for every request; @FILE has one a line",
    )
    add(
        "--rename-label",
        type=_renames,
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
    namespace, token, renames = namespace_to_read(args), read_token(args.token_file), args.rename_label or ()
    async with connect(args.prometheus, token, args.ca_file, args.selector, args.header or ()) as source:
        with _showing_progress(quiet=args.quiet) as progress:
            progress("Looking for DaemonSets", 0)
            found = await survey(
                source, span, namespace, args.targets, args.max_nodes, renames, lambda doing: progress(doing, 0)
            )
            return await replay_fleet(source, span, found, progress, args.jobs or default_jobs())


@contextmanager
def _showing_progress(*, quiet: bool) -> Iterator[Callable[[str, float], None]]:
    """Shows a bar on standard error or, where that is no terminal, a line now and then.

    It yields a function that takes what is being done, and the share of the whole that is done.
    """
    out, logged_at, started = console(stderr=True), -math.inf, time.monotonic()

    def log(doing: str, share: float) -> None:
        nonlocal logged_at
        # Not at the start, so that an early failure is the only line.
        under_way = share or time.monotonic() - started >= LOG_SECONDS
        if not quiet and under_way and (share == 1 or time.monotonic() - logged_at >= LOG_SECONDS):
            logged_at = time.monotonic()
            out.print(f"{share:4.0%} {one_line(doing)}", soft_wrap=True)

    if quiet or not out.is_terminal:
        yield log
        return
    columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=out, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=1)
        yield lambda doing, share: bar.update(task, description=one_line(doing), completed=share)


def _headers(text: str) -> list[tuple[str, str]]:
    """Parses one or more headers. No message quotes one, since it may be a secret."""
    if text.startswith("@"):
        try:
            text = Path(text[1:]).read_text(encoding="utf-8-sig", errors="replace")
        except OSError as error:
            raise ArgumentTypeError(f"cannot read {text[1:]}: {error.strerror}") from None
    matches = [_HEADER.fullmatch(line) for line in text.splitlines() if line.strip()]
    if not matches or not all(matches):
        raise ArgumentTypeError("each header must be one line of ASCII such as 'X-Scope-OrgID: prod'")
    return [(match[1], match[2]) for match in matches if match]


def _renames(text: str) -> list[Rename]:
    """Parses a list, so that one environment variable can hold several."""
    found = []
    for part in text.split(","):
        if not (match := _RENAME.fullmatch(part)):
            raise ArgumentTypeError(f"{part!r} is not a rename such as pod=pod_name or {CADVISOR}:pod=pod_name")
        if match[2] not in RENAMEABLE:
            raise ArgumentTypeError(f"the usual name comes first, and {match[2]} is none of {', '.join(RENAMEABLE)}")
        found.append(Rename(match[2], match[3], match[1]))
    return found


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
