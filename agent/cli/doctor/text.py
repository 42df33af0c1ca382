"""The findings, for people."""

from collections.abc import Iterable

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from agent.cli.wording import plain_table
from agent.fleet.diagnosis.findings import Finding, InPlace, Level, Verdict
from agent.fleet.wording import count

_STYLES = {
    Level.OK: "green",
    Level.NOTE: "cyan",
    Level.WARNING: "yellow",
    Level.PROBLEM: "bold red",
    InPlace.YES: "green",
    InPlace.PARTLY: "yellow",
    InPlace.NO: "red",
}


def print_findings(out: Console, cluster: list[Finding], verdicts: list[Verdict]) -> None:
    out.print(Text("Cluster", "bold"))
    out.print(_table(cluster))
    out.print()
    out.print(_overview(verdicts) if verdicts else "No DaemonSets found.")
    for verdict in verdicts:
        if verdict.findings:
            out.print(Text(f"\n{verdict.daemon.workload}", "bold"))
            out.print(_table(verdict.findings))
    levels = [finding.level for finding in (*cluster, *(each for verdict in verdicts for each in verdict.findings))]
    summary = f"\n{count(levels.count(Level.PROBLEM), 'problem')}, {count(levels.count(Level.WARNING), 'warning')}."
    if lacking := sum(verdict.needs_policy for verdict in verdicts):
        summary += f" `daemonfit doctor --policies` prints a starter policy for {count(lacking, 'DaemonSet')}."
    out.print(summary)


def _overview(verdicts: list[Verdict]) -> RenderableType:
    table = plain_table("DAEMONSET", "PODS", "QOS", "POLICY", "IN PLACE")
    for verdict in verdicts:
        daemon, policy = verdict.daemon, verdict.policy
        table.add_row(
            str(daemon.workload),
            str(daemon.desired) if daemon.has_status else "-",
            verdict.pod.qos(),
            f"{policy.name} ({policy.mode})" if policy else "none",
            Text(verdict.in_place, _STYLES[verdict.in_place]),
        )
    return table


def _table(findings: Iterable[Finding]) -> RenderableType:
    table = plain_table("", "", "")
    table.columns[0].min_width = max(map(len, Level))
    table.columns[0].no_wrap = table.columns[1].no_wrap = True
    for finding in findings:
        parts: list[RenderableType] = [finding.message]
        for index, fix in enumerate(finding.fixes):
            parts += [
                f"{'Or' if index else 'Set'}, {fix.where}:",
                Padding.indent(Text("\n".join(fix.lines), "bold"), 2),
            ]
        table.add_row(Text(finding.level, _STYLES[finding.level]), str(finding.check), Group(*parts))
    return Padding.indent(table, 2)
