"""Reads the history that the coordinator keeps."""

import time
from argparse import ArgumentParser, ArgumentTypeError

from agent.cli.failures import describe_failure
from agent.cli.flags import duration
from agent.fleet.history.day import KEPT_DAYS, Day
from agent.fleet.history.recall import add_trends, recall, within
from agent.fleet.savings.summary import FleetTally
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.history import HISTORY_SELECTOR, parse_day
from agent.kube.errors import ApiError
from agent.model.errors import UserError
from agent.model.quantity import DAY
from agent.model.wording import count, some


def add_since_argument(parser: ArgumentParser, default: str | None) -> None:
    help = f"use this much history, with the nodes that have gone (default: {default or 'only the nodes alive now'})"
    parser.add_argument("--since", type=_kept, default=default, metavar="DURATION", help=help)


async def add_history(fleet: FleetTally, client: Client, home: str, since: float | None) -> None:
    """Without `since` it adds only the trends, which a report can do without."""
    now = time.time()
    try:
        days = within(await _read_days(fleet, client, home), now, since or KEPT_DAYS * DAY)
    except ApiError as error:
        if since:
            raise
        fleet.notes.append(f"There are no plots over time: {describe_failure(error)}.")
        return
    if since and not days:
        fleet.notes.append(
            f"Namespace {home} has no history of that time, so only the nodes that are alive count. "
            "The coordinator keeps it; see also --daemonfit-namespace."
        )
    elif since:
        if fleet.group_by and not any(fleet.group_by in day.labels for day in days):
            raise UserError(
                f"the history is not kept by {fleet.group_by}, but by {some(days[-1].labels)}; "
                "leave out --since, or give that label to the coordinator's --history-labels"
            )
        recall(fleet, days, now)
    add_trends(fleet, days)


async def _read_days(fleet: FleetTally, client: Client, home: str) -> list[Day]:
    days: list[Day] = []
    unreadable: list[str] = []

    def visit(raw: bytes) -> None:
        try:
            days.extend(filter(None, [parse_day(raw)]))
        except ValueError as error:
            unreadable.append(str(error))

    await client.scan(paths.config_maps(home), visit, {"labelSelector": HISTORY_SELECTOR})
    if unreadable:
        fleet.notes.append(f"Left out: {count(len(unreadable), 'unreadable day')}, first {unreadable[0]}.")
    return days


def _kept(text: str) -> float:
    if not 0 < (seconds := duration(text)) <= KEPT_DAYS * DAY:
        raise ArgumentTypeError(f"{text!r} is not within the {KEPT_DAYS}d that are kept")
    return seconds
