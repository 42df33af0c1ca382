"""`daemonfit doctor`: whether the cluster and its DaemonSets can be resized in place. It changes nothing."""

import asyncio
import sys
import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import NamedTuple

from rich.console import Console, RenderableType
from rich.text import Text

from agent.cli.failures import one_line
from agent.cli.kubectl import (
    Answers,
    add_cluster_arguments,
    add_context_arguments,
    add_home_argument,
    add_output_argument,
    ask_each,
    connect,
    console,
    dump,
    failure_lines,
    has_contexts,
    print_document,
)
from agent.cli.render import LEVEL_STYLES, kubectl_flags, plain_table
from agent.cli.snapshot import read_cluster, read_more
from agent.cli.targets import add_targets_argument, namespace_to_read
from agent.insight.checks import HARM, Command, inputs_of, run_checks
from agent.insight.findings import Finding, Level
from agent.insight.snapshot import Part, Scope, Snapshot
from agent.insight.workloads import (
    VERDICT_INPUTS,
    InPlace,
    Starter,
    Verdict,
    examine_all,
    needs_container_names,
    starters,
)
from agent.model.errors import UserError
from agent.model.wording import count

COMMENT_WIDTH = 100
_IN_PLACE_STYLES = {InPlace.YES: "green", InPlace.PARTLY: "yellow", InPlace.NO: "red"}


class _Diagnosis(NamedTuple):
    cluster: list[Finding]
    verdicts: list[Verdict]

    def number_of(self, level: Level) -> int:
        findings = (*self.cluster, *(finding for verdict in self.verdicts for finding in verdict.findings))
        return sum(finding.level == level for finding in findings)

    def document(self) -> dict[str, object]:
        return {"cluster": self.cluster, "daemonSets": [verdict.summary() for verdict in self.verdicts]}


def add_arguments(parser: ArgumentParser) -> None:
    add_targets_argument(parser)
    parser.add_argument(
        "--policies",
        action="store_true",
        help="print a starter policy for each that has none; if named, none of its own",
    )
    add_cluster_arguments(parser, default="every namespace")
    add_context_arguments(parser)
    add_home_argument(parser)
    add_output_argument(parser)


def run(args: Namespace) -> int:
    if has_contexts(args):
        return _run_on_each(args)
    if args.policies:
        _print_starters(asyncio.run(_read_for_starters(args)), args.output)
        return 0
    diagnosis = asyncio.run(_diagnose(args))
    if args.output:
        print_document(diagnosis.document(), args.output)
    else:
        _print_diagnosis(console(), diagnosis)
    return 1 if diagnosis.number_of(Level.PROBLEM) else 0


def _run_on_each(args: Namespace) -> int:
    if args.policies:
        raise UserError("--policies prints one cluster's policies; use --context")
    answers = ask_each(args, _diagnose)
    if args.output:
        found = [{"context": context, "error": None} | each.document() for context, each in answers.found.items()]
        failed = [{"context": context, "error": error} for context, error in answers.failed.items()]
        print_document({"clusters": [*found, *failed]}, args.output)
    else:
        _print_clusters(console(), answers)
    return 1 if answers.failed or any(each.number_of(Level.PROBLEM) for each in answers.found.values()) else 0


def _scope(args: Namespace) -> Scope:
    return Scope(namespace=namespace_to_read(args), targets=args.targets, home=args.home, flags=kubectl_flags(args))


async def _diagnose(args: Namespace) -> _Diagnosis:
    wanted = VERDICT_INPUTS | Part.CONTAINER_NAMES | inputs_of(Command.DOCTOR)
    async with connect(args) as client:
        snapshot = await read_cluster(client, wanted, _scope(args), required=Part.DAEMON_SETS, optional=Part.PAST_HARM)
    return _Diagnosis(run_checks(snapshot, Command.DOCTOR), examine_all(snapshot))


async def _read_for_starters(args: Namespace) -> Snapshot:
    async with connect(args) as client:
        snapshot = await read_cluster(client, VERDICT_INPUTS, _scope(args), required=Part.DAEMON_SETS)
        if needs_container_names(snapshot):
            await read_more(client, Part.CONTAINER_NAMES, snapshot)
    return snapshot


def _print_starters(snapshot: Snapshot, output: str | None) -> None:
    found = list(starters(snapshot))
    for gap in snapshot.unchecked:
        console(stderr=True).print(f"Unchecked: {one_line(gap)}.", soft_wrap=True)
    if not found:
        console(stderr=True).print("No DaemonSet here lacks a policy and could use one.")
    if output == "json":
        print_document({"apiVersion": "v1", "kind": "List", "items": [each.manifest for each in found]}, output)
    else:
        sys.stdout.write("---\n".join(map(_commented_yaml, found)))


def _commented_yaml(starter: Starter) -> str:
    lines = (line for warning in starter.warnings for line in textwrap.wrap(one_line(warning), COMMENT_WIDTH - 2))
    return "".join(f"# {line}\n" for line in lines) + dump(starter.manifest, "yaml")


def _print_diagnosis(out: Console, diagnosis: _Diagnosis) -> None:
    verdicts = diagnosis.verdicts
    out.print(Text("Cluster", "bold"))
    _print_each(out, diagnosis.cluster)
    out.print()
    out.print(_overview(verdicts) if verdicts else "No DaemonSets found.")
    for verdict in sorted(verdicts, key=lambda each: min(map(_rank, each.findings), default=0)):
        if verdict.findings:
            out.print(Text(f"\n{verdict.daemon.workload}", "bold"))
            _print_each(out, verdict.findings)
    problems, warnings = diagnosis.number_of(Level.PROBLEM), diagnosis.number_of(Level.WARNING)
    summary = f"\n{count(problems, 'problem')}, {count(warnings, 'warning')}."
    if any(each.check == HARM and each.level == Level.PROBLEM for each in diagnosis.cluster):
        summary += " daemonfit may be hurting daemons now; see Harm, at the top."
    elif lacking := sum(verdict.needs_policy for verdict in verdicts):
        summary += f" `daemonfit doctor --policies` prints a starter policy for {count(lacking, 'DaemonSet')}."
    out.print(summary)


def _print_clusters(out: Console, answers: Answers[_Diagnosis]) -> None:
    """Prints only problems and warnings, and then a line for each cluster."""
    table = plain_table("CONTEXT", "DAEMONSETS", "IN PLACE", "WITHOUT POLICY", "PROBLEMS", "WARNINGS")
    for context, diagnosis in answers.found.items():
        cluster, verdicts = diagnosis
        subjects = {context: cluster} | {f"{context}: {each.daemon.workload}": each.findings for each in verdicts}
        for subject, findings in subjects.items():
            if serious := [finding for finding in findings if finding.level in (Level.PROBLEM, Level.WARNING)]:
                out.print(Text(subject, "bold"))
                _print_each(out, serious)
                out.print()
        in_place, lacking = sum(v.in_place == InPlace.YES for v in verdicts), sum(v.needs_policy for v in verdicts)
        counts = (
            len(verdicts),
            in_place,
            lacking,
            diagnosis.number_of(Level.PROBLEM),
            diagnosis.number_of(Level.WARNING),
        )
        table.add_row(context, *map(str, counts))
    out.print(table)
    for line in failure_lines(answers.failed):
        out.print(Text(f"Not checked: {line}", LEVEL_STYLES[Level.PROBLEM]), soft_wrap=True)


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
            Text(verdict.in_place, _IN_PLACE_STYLES[verdict.in_place]),
        )
    return table


def _rank(finding: Finding) -> int:
    return finding.level.rank


def _print_each(out: Console, findings: Sequence[Finding]) -> None:
    """A table would break the lines that are to be pasted."""
    levels, checks = max(map(len, Level)), max((len(finding.check) for finding in findings), default=0)
    margin = " " * (levels + checks + 6)

    def say(lead: Text, words: str) -> None:
        for number, line in enumerate(Text(one_line(words)).wrap(out, max(out.width - len(margin), 20))):
            out.print(Text.assemble(margin if number else lead, line.plain.rstrip()), soft_wrap=True)

    for finding in sorted(findings, key=_rank):
        level = (finding.level.ljust(levels), LEVEL_STYLES[finding.level])
        say(Text.assemble("  ", level, f"  {finding.check:{checks}}  "), finding.message)
        for index, fix in enumerate(finding.fixes):
            if not fix.lines:
                say(Text(margin), f"{'Or this' if index else 'This'} {fix.where}:")
                out.print(Text(f"{margin}  {fix.command}", "cyan"), soft_wrap=True)
                continue
            say(Text(margin), f"{'Or' if index else 'Set'}, {fix.where}:")
            for line in fix.lines:
                out.print(Text(f"{margin}  {line}", "bold"), soft_wrap=True)
            if fix.command:
                out.print(f"{margin}This does it:", Text(f"{margin}  {fix.command}", "cyan"), sep="\n", soft_wrap=True)
