"""The findings, for people."""

from argparse import Namespace
from collections.abc import Sequence

from rich.console import Console, RenderableType
from rich.text import Text

from agent.cli.failures import one_line
from agent.cli.kubectl import Answers, failure_lines
from agent.cli.wording import plain_table
from agent.fleet.diagnosis.findings import Finding, InPlace, Level, Verdict
from agent.model.wording import count

STYLES = {
    Level.OK: "green",
    Level.NOTE: "cyan",
    Level.WARNING: "yellow",
    Level.PROBLEM: "bold red",
    InPlace.YES: "green",
    InPlace.PARTLY: "yellow",
    InPlace.NO: "red",
}


def cluster_flags(args: Namespace) -> list[str]:
    """For a command that is printed. Without them, pasting it could reach another cluster, or as another user."""
    names = {"kubeconfig": "kubeconfig", "context": "context", "as": "as_user", "as-uid": "as_uid"}
    flags = [f"--{flag}={value}" for flag, name in names.items() if (value := getattr(args, name, None))]
    return flags + [f"--as-group={group}" for group in getattr(args, "as_group", ())]


def print_findings(out: Console, cluster: list[Finding], verdicts: list[Verdict]) -> None:
    out.print(Text("Cluster", "bold"))
    _print_each(out, cluster)
    out.print()
    out.print(_overview(verdicts) if verdicts else "No DaemonSets found.")
    for verdict in verdicts:
        if verdict.findings:
            out.print(Text(f"\n{verdict.daemon.workload}", "bold"))
            _print_each(out, verdict.findings)
    levels = [finding.level for finding in every_finding(cluster, verdicts)]
    summary = f"\n{count(levels.count(Level.PROBLEM), 'problem')}, {count(levels.count(Level.WARNING), 'warning')}."
    if lacking := sum(verdict.needs_policy for verdict in verdicts):
        summary += f" `daemonfit doctor --policies` prints a starter policy for {count(lacking, 'DaemonSet')}."
    out.print(summary)


def every_finding(cluster: list[Finding], verdicts: list[Verdict]) -> list[Finding]:
    return [*cluster, *(finding for verdict in verdicts for finding in verdict.findings)]


def print_clusters(out: Console, answers: Answers[tuple[list[Finding], list[Verdict]]]) -> None:
    """Only problems and warnings, and then a line for each cluster."""
    table = plain_table("CONTEXT", "DAEMONSETS", "IN PLACE", "WITHOUT POLICY", "PROBLEMS", "WARNINGS")
    for context, (cluster, verdicts) in answers.found.items():
        subjects = {context: cluster} | {f"{context}: {each.daemon.workload}": each.findings for each in verdicts}
        for subject, findings in subjects.items():
            if serious := [finding for finding in findings if finding.level in (Level.PROBLEM, Level.WARNING)]:
                out.print(Text(subject, "bold"))
                _print_each(out, serious)
                out.print()
        levels = [finding.level for finding in every_finding(cluster, verdicts)]
        in_place, lacking = sum(v.in_place == InPlace.YES for v in verdicts), sum(v.needs_policy for v in verdicts)
        counts = len(verdicts), in_place, lacking, levels.count(Level.PROBLEM), levels.count(Level.WARNING)
        table.add_row(context, *map(str, counts))
    out.print(table)
    for line in failure_lines(answers.failed):
        out.print(Text(f"Not checked: {line}", STYLES[Level.PROBLEM]), soft_wrap=True)


def _overview(verdicts: list[Verdict]) -> RenderableType:
    table = plain_table("DAEMONSET", "PODS", "QOS", "POLICY", "IN PLACE")
    for verdict in verdicts:
        daemon, policy = verdict.daemon, verdict.policy
        table.add_row(
            str(daemon.workload),
            str(daemon.desired) if daemon.has_status else "-",
            verdict.pod.qos(),
            f"{'cluster: ' + policy.generated_by if policy.generated_by else policy.name} ({policy.mode})"
            if policy
            else "none",
            Text(verdict.in_place, STYLES[verdict.in_place]),
        )
    return table


def _print_each(out: Console, findings: Sequence[Finding]) -> None:
    """Not as a table, which would break the lines that are to be pasted."""
    levels, checks = max(map(len, Level)), max((len(finding.check) for finding in findings), default=0)
    margin = " " * (levels + checks + 6)

    def say(lead: Text, words: str) -> None:
        for number, line in enumerate(Text(one_line(words)).wrap(out, max(out.width - len(margin), 20))):
            out.print(Text.assemble(margin if number else lead, line.plain.rstrip()), soft_wrap=True)

    for finding in findings:
        level = (finding.level.ljust(levels), STYLES[finding.level])
        say(Text.assemble("  ", level, f"  {finding.check:{checks}}  "), finding.message)
        for index, fix in enumerate(finding.fixes):
            say(Text(margin), f"{'Or' if index else 'Set'}, {fix.where}:")
            for line in fix.lines:
                out.print(Text(f"{margin}  {line}", "bold"), soft_wrap=True)
            if fix.command:
                out.print(f"{margin}This does it:", Text(f"{margin}  {fix.command}", "cyan"), sep="\n", soft_wrap=True)
