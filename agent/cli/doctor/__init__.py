"""`daemonfit doctor`: whether the cluster and its DaemonSets can be resized in place. It changes nothing."""

import asyncio
import sys
from argparse import ArgumentParser, Namespace
from itertools import starmap

from msgspec.structs import replace

from agent.cli.doctor.cluster import check_cluster
from agent.cli.doctor.starter import starter_policy, starter_yaml
from agent.cli.doctor.stranded import find_stranded
from agent.cli.doctor.surroundings import read_surroundings, with_reported_containers
from agent.cli.doctor.text import cluster_flags, every_finding, print_clusters, print_findings
from agent.cli.failures import one_line
from agent.cli.home import home_of
from agent.cli.kubectl import (
    add_cluster_arguments,
    add_context_arguments,
    add_home_argument,
    add_output_argument,
    ask_each,
    connect,
    console,
    has_contexts,
    print_document,
)
from agent.cli.listing import Lister, list_daemon_sets, resource_of
from agent.fleet.diagnosis.container_names import check_cluster_policies
from agent.fleet.diagnosis.findings import Finding, Level, Verdict
from agent.fleet.diagnosis.starter import with_names
from agent.fleet.diagnosis.surroundings import Surroundings, can_use_policy
from agent.fleet.diagnosis.workloads import examine
from agent.kube import paths
from agent.model.errors import UserError
from agent.model.wording import some


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="DAEMONSET", help="default: all, in every namespace unless -n")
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
        _print_policies(asyncio.run(_find_starters(args)), args.output)
        return 0
    cluster, verdicts = asyncio.run(_check(args))
    if args.output:
        print_document(_document(cluster, verdicts), args.output)
    else:
        print_findings(console(), cluster, verdicts)
    return 1 if _has_problem(cluster, verdicts) else 0


def _run_on_each(args: Namespace) -> int:
    if args.policies:
        raise UserError("--policies prints one cluster's policies; use --context")
    answers = ask_each(args, _check)
    if args.output:
        found = [{"context": context, "error": None} | _document(*each) for context, each in answers.found.items()]
        failed = [{"context": context, "error": error} for context, error in answers.failed.items()]
        print_document({"clusters": [*found, *failed]}, args.output)
    else:
        print_clusters(console(), answers)
    return 1 if answers.failed or any(starmap(_has_problem, answers.found.values())) else 0


def _document(cluster: list[Finding], verdicts: list[Verdict]) -> dict[str, object]:
    return {"cluster": cluster, "daemonSets": [verdict.summary() for verdict in verdicts]}


def _has_problem(cluster: list[Finding], verdicts: list[Verdict]) -> bool:
    return any(finding.level == Level.PROBLEM for finding in every_finding(cluster, verdicts))


async def _check(args: Namespace) -> tuple[list[Finding], list[Verdict]]:
    async with connect(args) as client:
        lister = Lister(client)
        surroundings, verdicts = await _examine(lister, args)
        namespace = None if args.all_namespaces else args.namespace
        stranded = await find_stranded(lister, surroundings, [verdict.daemon for verdict in verdicts], namespace)
        findings = [*stranded, *await check_cluster(lister, surroundings, await home_of(client, args))]
        return findings + ([] if namespace else list(check_cluster_policies(surroundings))), verdicts


async def _find_starters(args: Namespace) -> list[tuple[Verdict, str]]:
    async with connect(args) as client:
        lister = Lister(client)
        surroundings, verdicts = await _examine(lister, args)
    if (policies := resource_of(paths.POLICIES)) in lister.forbidden:
        raise UserError(f"you may not list {policies}, so a starter could replace one; try -n, or ask for that")
    for gap in lister.gaps:
        console(stderr=True).print(f"Unchecked: {one_line(gap)}.", soft_wrap=True)
    wanted = filter(_lacks_own_policy if args.names else lambda verdict: verdict.needs_policy, verdicts)
    return list(with_names(wanted, surroundings.policies))


def _lacks_own_policy(verdict: Verdict) -> bool:
    return bool(verdict.generated_spec) or (verdict.policy is None and can_use_policy(verdict.daemon))


async def _examine(lister: Lister, args: Namespace) -> tuple[Surroundings, list[Verdict]]:
    namespace = None if args.all_namespaces else args.namespace
    daemons = [daemon for daemon in await list_daemon_sets(lister, namespace) if not daemon.is_agent]
    if missing := set(args.names) - {daemon.owner.name for daemon in daemons}:
        raise UserError(f"there is no DaemonSet named {some(missing)}; check the name and --namespace")
    kubectl = ("kubectl", *cluster_flags(args))
    surroundings = replace(await read_surroundings(lister, namespace), daemons=daemons, kubectl=kubectl)
    surroundings = await with_reported_containers(lister, surroundings)
    chosen = (daemon for daemon in daemons if not args.names or daemon.owner.name in args.names)
    return surroundings, [examine(daemon, surroundings) for daemon in chosen]


def _print_policies(starters: list[tuple[Verdict, str]], output: str | None) -> None:
    if not starters:
        console(stderr=True).print("No DaemonSet here lacks a policy and could use one.")
    if output == "json":
        print_document({"apiVersion": "v1", "kind": "List", "items": list(starmap(starter_policy, starters))}, output)
    else:
        sys.stdout.write("---\n".join(starmap(starter_yaml, starters)))
