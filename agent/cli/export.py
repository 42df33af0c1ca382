"""`daemonfit export`: the suggested templates in a form for Git, or whether the cluster has them. It writes nothing."""

import asyncio
import json
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from agent.cli.failures import one_line
from agent.cli.kubectl import (
    Answers,
    add_cluster_arguments,
    add_context_arguments,
    add_home_argument,
    add_repeatable_argument,
    ask_each,
    connect,
    console,
    dump,
    failure_lines,
    has_contexts,
)
from agent.cli.listing import Lister, home_of
from agent.cli.savings.helm import RELEASE_LABEL, Values, chart_name, release_values
from agent.cli.savings.reader import add_since_argument, no_history, read_days, read_reports, without_collector
from agent.cli.snapshot import read_cluster, read_more
from agent.cli.targets import add_targets_argument, namespace_to_read
from agent.fleet.history.day import KEPT_DAYS
from agent.insight.savings.advice import HASTY, TemplateAdvice, advise, describe_drift, subject
from agent.insight.savings.summary import FleetTally, as_manifest
from agent.insight.savings.sums import COVERED_SHARE
from agent.insight.savings.tally import DaemonSetTally
from agent.insight.savings.template import Commit, rounded
from agent.insight.snapshot import Part, Scope
from agent.kube.client import Client
from agent.kube.decoding import RawObject, decode
from agent.kube.paths import collection
from agent.model.daemon_set import ADD_ON_MANAGER, DaemonSet
from agent.model.errors import UserError
from agent.model.namespace import rules_in
from agent.model.pod import AUTHORED_ANNOTATION, WHOLE_POD, QoS, Role, Workload
from agent.model.policy import governing
from agent.model.quantity import DAY, RESOURCES, format_quantity
from agent.model.size import Size
from agent.model.target import refuse_unknown
from agent.model.wire import to_wire
from agent.model.wording import count
from agent.sizing.fit import Slot

DRIFTED, INCOMPLETE = 1, 2
DAYS_NAMED = (28, 14, 6, 1)

_BOUNDS = Part.LIMIT_RANGES | Part.POLICIES


class AdvisedTemplate(Struct, frozen=True):
    daemon_set: DaemonSet
    commit: Commit
    evidence: list[str]
    """These sentences are coarse and without dates, so that they seldom make a diff."""


class Export(Struct):
    templates: list[AdvisedTemplate] = []
    notes: list[str] = []
    unchecked: int = 0
    """So many DaemonSets should have advice, and have none."""
    charts: dict[Workload, set[str]] = {}
    """The workloads of each DaemonSet's Helm release come from these charts."""


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_targets_argument(parser)
    add("--as", dest="form", choices=("patch", "helm-values"), default="patch", help="default: %(default)s")
    add_repeatable_argument(
        parser,
        "--values-path",
        parse=_values_path,
        metavar="[CONTAINER=]PATH",
        help="where the chart keeps a container's resources, such as agent.resources; repeatable",
    )
    add("--check", action="store_true", help="print only what has drifted from the advice, and exit with 1 if any has")
    add_since_argument(parser, default=f"{KEPT_DAYS}d")
    add_cluster_arguments(parser, default="every namespace")
    add_context_arguments(parser)
    add_home_argument(parser)


@without_collector()
def run(args: Namespace) -> int:
    if args.values_path and args.form != "helm-values":
        raise UserError("--values-path goes with --as helm-values")
    if has_contexts(args):
        if not args.check:
            raise UserError("a patch is for one cluster; use --context, or add --check")
        return _check(ask_each(args, _read_advice))
    advice = asyncio.run(_read_advice(args))
    if args.check:
        return _check(Answers({"": advice}, {}))
    if not advice.templates:
        raise UserError("; ".join(["there is nothing to export", *advice.notes]))
    text = _patches(advice.templates) if args.form == "patch" else _helm_values(advice, dict(args.values_path))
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
                out.print(one_line(f"{lead}{each.daemon_set.workload}: {describe_drift(drift)}"), soft_wrap=True)
    where = "" if "" in answers.found else f" in {count(len(answers.found), 'cluster')}"
    unchecked = sum(advice.unchecked for advice in answers.found.values())
    summary = f"{drifted} of {count(checked, 'template')}{where} drifted from the advice."
    out.print(summary + (f" {unchecked:,} could not be checked." if unchecked else ""), soft_wrap=True)
    _print_aside([f"not checked: {line}" for line in failure_lines(answers.failed)])
    if drifted and not answers.failed:
        return DRIFTED
    return INCOMPLETE if answers.failed or unchecked or not checked else 0


def _print_aside(lines: list[str]) -> None:
    for line in lines:
        console(stderr=True).print(one_line(f"daemonfit: {line}"), soft_wrap=True)


async def _read_advice(args: Namespace) -> Export:
    namespace = namespace_to_read(args)
    async with connect(args) as client:
        snapshot = await read_cluster(client, Part.DAEMON_SETS, Scope(namespace=namespace), required=Part.DAEMON_SETS)
        fleet = FleetTally(snapshot.now, namespace, targets=args.targets)
        fleet.daemon_sets = {each.workload: each for each in snapshot.daemons}
        refuse_unknown(args.targets, fleet.daemon_sets)
        if namespace and not fleet.daemon_sets:
            raise UserError(f"there is no DaemonSet in namespace {namespace}; check --namespace")
        await read_more(client, _BOUNDS, snapshot, required=_BOUNDS)
        fleet.policies, fleet.limit_ranges = list(snapshot.policies), list(snapshot.limit_ranges)
        export, home = Export(notes=fleet.notes), await home_of(client, args)
        wanted = [d for d in snapshot.daemons if fleet.counts(d.workload) and (args.targets or not d.is_agent)]
        for daemon_set in wanted:
            tally = fleet.tally_of(daemon_set.workload)
            tally.lasting, tally.unsummed = None, {*tally.traits.template, *tally.traits.init_sizes}
        await read_days(fleet, client, home, args.since)
        await read_reports(fleet, client)
        if not fleet.days:
            export.notes.append(no_history(home))
        for daemon_set in wanted:
            _advise(export, daemon_set, fleet, args)
        for each in export.templates if args.form == "helm-values" else ():
            export.charts[each.daemon_set.workload] = await _release_charts(client, each.daemon_set)
    return export


async def _release_charts(client: Client, daemon_set: DaemonSet) -> set[str]:
    """Finds the charts of the release's other workloads, as far as the caller may list those."""
    if not (release := daemon_set.own_labels.get(RELEASE_LABEL)):
        return set()

    def chart_of(raw: bytes) -> str:
        labels = decode(raw, RawObject).metadata.labels or {}
        return chart_name(labels) if labels.get(RELEASE_LABEL) == release else ""

    lister, charts = Lister(client, optional=True), set()
    for plural in "deployments", "statefulsets", "daemonsets":
        path = collection("/apis/apps/v1", daemon_set.workload.namespace, plural)
        charts.update(await lister.list(path, chart_of, labelSelector=f"{RELEASE_LABEL}={release}"))
    return charts - {""}


def _advise(export: Export, daemon_set: DaemonSet, fleet: FleetTally, args: Namespace) -> None:
    """Adds the DaemonSet's template to the export, or a note that says why it has none."""
    workload, reconciler, tally = daemon_set.workload, daemon_set.reconciled_by, fleet.tallies[daemon_set.workload]
    policy, _ = governing(workload, fleet.policies, ())
    by_policy = f"SizingPolicy {policy.name} is the way to size it" if policy else ""
    by_policy = by_policy or f"give it a policy with `daemonfit doctor --policies {workload}`"
    if reconciler == ADD_ON_MANAGER:
        export.notes.append(f"{workload} is left out, as {reconciler} would undo any edit: {by_policy}")
        return
    try:
        advice = advise(tally, policy, rules_in(workload.namespace, fleet.limit_ranges))
    except ValueError as error:
        export.notes.append(f"{workload} is left out: {error}")
        export.unchecked += 1
        return
    if not advice:
        export.notes.append(f"{workload} has no advice yet: too few of its pods have been measured")
        # One that no agent will ever measure must not fail the check for good.
        is_measurable = daemon_set.desired > 0 and not daemon_set.placement.is_for_windows
        export.unchecked += bool(args.targets) or is_measurable
        return
    if reconciler and args.form == "patch" and not args.check:
        export.notes.append(
            f"{workload} is left out, as {reconciler} would undo a patch: "
            f"use --as helm-values with the --values-path of its settings, or {by_policy}"
        )
        return
    traits, commit = tally.stated, advice.commit
    if traits.pod.qos() == QoS.GUARANTEED != traits.pod_with(traits.template | commit.sizes).qos():
        export.notes.append(f"{workload}: these values make its pods Burstable")
    warnings = [f"WARNING: {HASTY}"] if advice.is_hasty else []
    evidence = [*warnings, *_evidence(tally, commit), *advice.caveats, *_headroom_given_up(advice)]
    export.templates.append(AdvisedTemplate(daemon_set, commit, evidence))


def _evidence(tally: DaemonSetTally, commit: Commit) -> Iterator[str]:
    basis, past = tally.evidence, tally.past
    nodes = _rounded_down(basis.nodes)
    days = next((days for days in DAYS_NAMED if (basis.seconds or 0) >= days * DAY), 0)
    watched = f"more than {count(days, 'day')}" if days else "less than a day"
    which = "departed nodes included, on the busiest day" if past else "of those that are alive"
    yield f"Advice that covers {COVERED_SHARE:.0%} of nodes, {which}."
    yield f"It rests on {count(nodes, 'node')} or more, over {watched}."
    yield "A weekly cycle has been seen." if basis.weekly_cycle_seen else "No weekly cycle has been seen yet."
    for name, size in commit.sizes.items() if past else ():
        halves = []
        for resource in RESOURCES:
            median = max(day.request(Slot(name, resource), 0.5) for day in past.needs) if past else 0
            # Coarse rounding must not take it above the request, which covers more nodes.
            if 0 < median <= (request := size.requests.get(resource, 0)):
                halves.append(f"{format_quantity(resource, min(rounded(resource, median, 1), request))} of {resource}")
        if halves:
            yield f"On half of the nodes, {subject(name)} needs at most {' and '.join(halves)}."
    counts = tally.present.total.counts + tally.past_events
    if seen := [words for name, words in (("kills", "OOM kills"), ("rescues", "rescues")) if counts[name] > 0]:
        yield f"There have been {' and '.join(seen)}."


def _headroom_given_up(advice: TemplateAdvice) -> Iterator[str]:
    """Compares with the original requests, so that it reads the same once the values are committed."""
    commit = advice.commit
    for slot, need in sorted(advice.suggestion.needs.items()):
        name, resource = slot
        original = commit.authored.get(name, {}).get(resource, 0)
        if name in commit.sizes and (cut := original - commit.sizes[name].requests.get(resource, 0)) > 0:
            share = round(cut / max(original - need, cut), 1)
            amounts = f"{format_quantity(resource, cut)} of its original {format_quantity(resource, original)}"
            headroom = f"about {max(share, 0.1):.0%} of its headroom for bursts"
            yield f"{subject(name)} gives up {amounts} of {resource}, {headroom}."


def _rounded_down(nodes: int) -> int:
    """Rounds down to 1, 2 or 5 times a power of ten."""
    power: int = 10 ** (len(str(nodes)) - 1)
    return next(digit * power for digit in (5, 2, 1, 0) if digit * power <= nodes)


def _patches(templates: Iterable[AdvisedTemplate]) -> str:
    """Writes the templates as strategic-merge patches."""
    return "---\n".join(
        _comments(each) + dump(template_patch(each.daemon_set, each.commit), "yaml") for each in templates
    )


def _comments(template: AdvisedTemplate) -> str:
    lines = [f"{template.daemon_set.workload}, from `daemonfit export`.", *template.evidence]
    return "".join(f"# {one_line(line)}\n" for line in lines)


def _resources(size: Size) -> dict[str, dict[str, str]]:
    return {kind: quantities for kind, quantities in asdict(as_manifest(size)).items() if quantities}


def _annotations(commit: Commit) -> dict[str, str]:
    authored = json.dumps(to_wire(commit.authored), sort_keys=True, separators=(",", ":"))
    return {AUTHORED_ANNOTATION: authored} if commit.authored else {}


def template_patch(daemon_set: DaemonSet, commit: Commit) -> dict[str, Any]:
    sizes = commit.sizes
    spec: dict[str, Any] = {"resources": _resources(sizes[WHOLE_POD])} if WHOLE_POD in sizes else {}
    for key, are_apps in ("initContainers", False), ("containers", True):
        names = [each.name for each in daemon_set.pod.containers if (each.role == Role.APP) == are_apps]
        # kustomize moves those that a patch names to the front, which would change the order in which they start.
        if not sizes.keys().isdisjoint(names):
            spec[key] = [{"name": n} | ({"resources": _resources(sizes[n])} if n in sizes else {}) for n in names]
    metadata = {"metadata": {"annotations": annotations}} if (annotations := _annotations(commit)) else {}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": daemon_set.workload.name, "namespace": daemon_set.workload.namespace},
        "spec": {"template": metadata | {"spec": spec}},
    }


def _values_path(text: str) -> tuple[str, str]:
    """Parses a container's name, which may be empty, and a path."""
    container, _, path = text.rpartition("=")
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", path := path.strip().removeprefix(".Values").removeprefix(".")):
        raise ArgumentTypeError(f"{text!r} is not a path such as agent.resources, or main=agent.resources")
    return container.strip(), path


def _helm_values(export: Export, given: dict[str, str]) -> str:
    every = [
        Values(
            daemon_set=each.daemon_set,
            resources={name: _resources(size) for name, size in each.commit.sizes.items()},
            drifted={change.container for change in each.commit.drift},
            annotations=_annotations(each.commit),
            comments=_comments(each),
            release_charts=export.charts[each.daemon_set.workload],
        )
        for each in export.templates
    ]
    return release_values(every, given)
