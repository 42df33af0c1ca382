"""`daemonfit export`: the suggested templates in a form for Git, or whether the cluster has them. It writes nothing."""

import asyncio
import sys
from argparse import ArgumentParser, Namespace

from agent.cli.export.advice import Export, read_advice
from agent.cli.export.helm import helm_values, values_path
from agent.cli.export.patches import patches
from agent.cli.failures import one_line
from agent.cli.kubectl import (
    Answers,
    add_cluster_arguments,
    add_context_arguments,
    add_home_argument,
    add_repeatable_argument,
    ask_each,
    console,
    failure_lines,
    has_contexts,
)
from agent.cli.report.history import add_since_argument
from agent.fleet.history.day import KEPT_DAYS
from agent.model.errors import UserError
from agent.model.wording import count

DRIFTED, INCOMPLETE = 1, 2


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", metavar="DAEMONSET", help="default: all, in every namespace unless -n")
    add("--as", dest="form", choices=("patch", "helm-values"), default="patch", help="default: %(default)s")
    add_repeatable_argument(
        parser,
        "--values-path",
        parse=values_path,
        metavar="[CONTAINER=]PATH",
        help="where the chart keeps a container's resources, such as agent.resources; repeatable",
    )
    add("--check", action="store_true", help="print only what has drifted from the advice, and exit with 1 if any has")
    add_since_argument(parser, default=f"{KEPT_DAYS}d")
    add_cluster_arguments(parser, default="every namespace")
    add_context_arguments(parser)
    add_home_argument(parser)


def run(args: Namespace) -> int:
    if args.values_path and args.form != "helm-values":
        raise UserError("--values-path goes with --as helm-values")
    if has_contexts(args):
        if not args.check:
            raise UserError("a patch is for one cluster; use --context, or add --check")
        return _check(ask_each(args, read_advice))
    advice = asyncio.run(read_advice(args))
    if args.check:
        return _check(Answers({"": advice}, {}))
    if not advice.templates:
        raise UserError("; ".join(["there is nothing to export", *advice.notes]))
    text = patches(advice.templates) if args.form == "patch" else helm_values(advice.templates, args.values_path)
    _print_aside(advice.notes)
    sys.stdout.write(text)
    return 0


def _check(answers: Answers[Export]) -> int:
    out, checked, drifted = console(), 0, 0
    for context, advice in answers.found.items():
        lead = f"{context}: " if context else ""
        _print_aside([lead + note for note in advice.notes])
        checked += len(advice.templates)
        for each in advice.templates:
            if drift := each.commit.drift:
                drifted += 1
                out.print(one_line(f"{lead}{each.daemon_set.workload}: {', '.join(map(str, drift))}"), soft_wrap=True)
    where = "" if "" in answers.found else f" in {count(len(answers.found), 'cluster')}"
    out.print(f"{drifted} of {count(checked, 'template')}{where} drifted from the advice.", soft_wrap=True)
    _print_aside([f"not checked: {line}" for line in failure_lines(answers.failed)])
    return INCOMPLETE if answers.failed else DRIFTED if drifted else 0


def _print_aside(lines: list[str]) -> None:
    for line in lines:
        console(stderr=True).print(one_line(f"daemonfit: {line}"), soft_wrap=True)
