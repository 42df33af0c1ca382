"""The tables, styles and phrases that several commands print."""

from argparse import Namespace

from rich.table import Table

from agent.cli.failures import one_line
from agent.insight.changes import DaemonSetChanges
from agent.insight.findings import Level
from agent.insight.harm import DaemonSetHarm
from agent.insight.overview import ShownOrder, StrandedPod
from agent.insight.stranded import describe_absence
from agent.model.wire import parse_time
from agent.model.wording import duration

LEVEL_STYLES = {Level.OK: "green", Level.NOTE: "cyan", Level.WARNING: "yellow", Level.PROBLEM: "bold red"}


def plain_table(*headings: str) -> Table:
    """Returns a table as kubectl draws one. A long cell wraps rather than loses its end."""
    table = Table(box=None, pad_edge=False, show_header=any(headings))
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table


def kubectl_flags(args: Namespace) -> tuple[str, ...]:
    """Returns the flags for a printed command. Without them, pasting it could reach another cluster or identity."""
    values = {"kubeconfig": args.kubeconfig, "context": args.context, "as": args.as_user, "as-uid": args.as_uid}
    flags = [f"--{flag}={value}" for flag, value in values.items() if value]
    return (*flags, *(f"--as-group={group}" for group in args.as_group))


def order_line(order: ShownOrder, now: float) -> str:
    end = f"it ends in {duration(max(parse_time(order.until) - now, 0))}" if order.until else "it has no end"
    return one_line(f"{order.summary}; {end}")


def stranded_line(pod: StrandedPod, now: float) -> str:
    if pod.since:
        waited = duration(max(now - parse_time(pod.since), 0))
        what = f"{pod.namespace}/{pod.pod} has had no room for {waited} on {pod.node}"
    else:
        what = describe_absence(pod.daemon_set, pod.node_count, pod.nodes)
    return f"{what}: {pod.message}; {pod.remedy}"


def harm_style(harm: DaemonSetHarm) -> str:
    return LEVEL_STYLES[Level.PROBLEM if harm.ongoing else Level.WARNING]


def changes_line(changed: DaemonSetChanges, now: float, since: float) -> str:
    is_merged = changed.first_at < since
    line = changed.describe() + (f", with some merged from {duration(now - changed.first_at)} ago" if is_merged else "")
    where = f" on {changed.node}" if changed.node_count > 1 else ""
    return f"{line}; last {duration(max(now - changed.last_at, 0))} ago{where}: {changed.latest or 'back and forth'}"


def ago(time: str, now: float) -> str:
    return f"{duration(max(now - parse_time(time), 0))} ago"
