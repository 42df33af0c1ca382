"""A DaemonSet's account, for people."""

from collections.abc import Iterator

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from agent.cli.explain.daemon_set import DaemonSetAccount
from agent.cli.explain.text import generated_note, labelled, order_line, rounded, short_of
from agent.cli.failures import one_line
from agent.cli.wording import plain_table
from agent.fleet.overview.spread import KILLED, UNMET, NodeStanding, SizeSpread
from agent.model.pod import Workload
from agent.model.quantity import total
from agent.model.wording import count, cpu_and_memory, some

ROWS_SHOWN = 10


def print_daemon_set(out: Console, account: DaemonSetAccount, now: float, wide: bool) -> None:
    out.print(labelled(_summary(account, now, wide)))
    if not account.nodes:
        return
    outliers = [each for each in account.nodes if each.outlier]
    shown = account.nodes if wide else outliers[:ROWS_SHOWN]
    if shown:
        _section(out, "Nodes, outliers first" if wide else "Outliers", _nodes(shown))
    else:
        out.print("\nNo node stands out.")
    if not wide and len(shown) < len(account.nodes):
        more = f"and {len(outliers) - len(shown):,} more; " if len(outliers) > len(shown) else ""
        out.print(Text(f"  {more}-o wide lists every node", "dim"))
    for container in dict.fromkeys(each.container for each in account.spread):
        _section(out, f"Container {container}", _spread([x for x in account.spread if x.container == container]))
    reasons = plain_table("REASON", "NODES", "FOR EXAMPLE")
    for each in account.reasons:
        reasons.add_row(each.reason, f"{each.nodes:,}", one_line(f"{each.node}: {each.message}"))
    _section(out, "Reasons", reasons)


def _section(out: Console, title: str, table: Table) -> None:
    out.print(Text(f"\n{title}", "bold"))
    out.print(Padding.indent(table, 2))


def _summary(account: DaemonSetAccount, now: float, wide: bool) -> Iterator[tuple[str, str]]:
    workload, pods = Workload(account.namespace, account.name), ""
    if account.desired_pods is not None:
        pods = f"{account.ready_pods:,} of {count(account.desired_pods, 'pod')} Ready, "
    yield "DaemonSet", f"{workload}: {pods}reported by {count(len(account.nodes), 'node')}"
    if governance := account.governance:
        yield "Policy", f"{governance.policy}, updateMode {governance.update_mode}" if governance.policy else "none"
        if governance.cluster_policy:
            yield "Note", generated_note(governance.cluster_policy, workload)
        if governance.message:
            yield "Not sized", f"{governance.state}: {governance.message}"
        if governance.shrink_stop:
            yield "Note", f"shrinking has stopped: {governance.shrink_stop}"
    orders = account.orders or []
    yield from (("Order", order_line(each, now)) for each in (orders if wide else orders[:ROWS_SHOWN]))
    if not wide and len(orders) > ROWS_SHOWN:
        yield "Order", f"and {len(orders) - ROWS_SHOWN:,} more, which -o wide lists"
    if silent := account.nodes_without_report:
        yield "No report", f"from {some(silent, len(silent) if wide else ROWS_SHOWN)}"
    yield from (("Unchecked", gap) for gap in account.unchecked)


def _nodes(standings: list[NodeStanding]) -> Table:
    table = plain_table("NODE", "POD", "CPU / MEMORY", "REASON", "STANDS OUT FOR")
    for each in standings:
        details = {
            UNMET: f"{short_of(each.short)} short",
            KILLED: f"{count(each.kills, 'OOM kill')} ever",
        }
        requests = cpu_and_memory(total(size.requests for size in each.applied.values()))
        table.add_row(each.node, each.pod, requests, each.reason, ", ".join(details.get(x, x) for x in each.why))
    return table


def _spread(spreads: list[SizeSpread]) -> Table:
    table = plain_table("", "TEMPLATE", "MIN", "MEDIAN", "P95", "MAX")
    for each in spreads:
        amounts = (each.template, each.min, each.median, each.p95, each.max)
        table.add_row(f"{each.resource} {each.of}", *(rounded(each.resource, amount) for amount in amounts))
    return table
