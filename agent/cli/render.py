"""The tables, styles and phrases that several commands print."""

from argparse import Namespace

from rich.table import Table

from agent.cli.failures import one_line
from agent.insight.findings import Level
from agent.insight.overview import ShownOrder
from agent.model.wire import parse_time
from agent.model.wording import duration

LEVEL_STYLES = {Level.OK: "green", Level.NOTE: "cyan", Level.WARNING: "yellow", Level.PROBLEM: "bold red"}


def plain_table(*headings: str) -> Table:
    """Returns a table as kubectl draws one. A long cell wraps rather than loses its end."""
    table = Table(box=None, pad_edge=False, show_header=any(headings))
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table


def kubectl_flags(args: Namespace) -> list[str]:
    """Returns the flags for a printed command. Without them, pasting it could reach another cluster or identity."""
    values = {"kubeconfig": args.kubeconfig, "context": args.context, "as": args.as_user, "as-uid": args.as_uid}
    flags = [f"--{flag}={value}" for flag, value in values.items() if value]
    return flags + [f"--as-group={group}" for group in args.as_group]


def order_line(order: ShownOrder, now: float) -> str:
    end = f"it ends in {duration(max(parse_time(order.until) - now, 0))}" if order.until else "it has no end"
    return one_line(f"{order.summary}; {end}")


def ago(time: str, now: float) -> str:
    return f"{duration(max(now - parse_time(time), 0))} ago"
