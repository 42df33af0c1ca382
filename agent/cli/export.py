"""`daemonfit export`: the suggested templates in a form for Git, or whether the cluster has them. It writes nothing."""

import asyncio
import json
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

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
from agent.cli.listing import home_of
from agent.cli.savings.reader import add_history, add_since_argument, read_fleet
from agent.cli.snapshot import read_cluster, read_more
from agent.fleet.history.day import KEPT_DAYS, PodTraits
from agent.insight.savings.summary import as_manifest
from agent.insight.savings.tally import COVERED_SHARE, DaemonSetTally
from agent.insight.savings.template import Commit, Suggestion, rounded, suggest, to_commit
from agent.insight.snapshot import Part, Scope, Snapshot
from agent.model.daemon_set import DaemonSet
from agent.model.errors import UserError
from agent.model.namespace import rules_in
from agent.model.pod import AUTHORED_ANNOTATION, WHOLE_POD, QoS, Role
from agent.model.policy import governing
from agent.model.quantity import DAY, RESOURCES, format_quantity
from agent.model.size import Size
from agent.model.wire import to_wire
from agent.model.wording import count, some
from agent.sizing.fit import Slot

DRIFTED, INCOMPLETE = 1, 2
DAYS_NAMED = (28, 14, 6, 1)

_BOUNDS = Part.LIMIT_RANGES | Part.POLICIES
_DATADOG_IMAGE = re.compile(rb'"image":\s*"[^"]*datadog[^"]*/agent[:@"]')


class HelmChart(NamedTuple):
    name: str
    paths: dict[str, str]
    """These are the paths of the resources, by container."""
    annotations: dict[str, str]
    """These are the paths of each DaemonSet's pod annotations, by its main container."""


DATADOG = HelmChart(
    "datadog",
    {
        container: f"agents.containers.{key}.resources"
        for container, key in {
            "agent": "agent",
            "trace-agent": "traceAgent",
            "process-agent": "processAgent",
            "system-probe": "systemProbe",
            "security-agent": "securityAgent",
            "otel-agent": "otelAgent",
            "agent-data-plane": "agentDataPlane",
        }.items()
    },
    {"agent": "agents.podAnnotations"},
)
FLUENT_BIT = HelmChart(
    "fluent-bit", {"fluent-bit": "resources", "reloader": "hotReload.resources"}, {"fluent-bit": "podAnnotations"}
)
NODE_EXPORTER = HelmChart(
    "prometheus-node-exporter",
    {"node-exporter": "resources", "kube-rbac-proxy": "kubeRBACProxy.resources"},
    {"node-exporter": "podAnnotations"},
)
PROMETHEUS_STACK = HelmChart(
    "kube-prometheus-stack",
    {name: f"{NODE_EXPORTER.name}.{path}" for name, path in NODE_EXPORTER.paths.items()},
    {"node-exporter": f"{NODE_EXPORTER.name}.podAnnotations"},
)
CILIUM = HelmChart(
    "cilium",
    {
        "cilium-agent": "resources",
        "cilium-monitor": "monitor.resources",
        "cilium-envoy": "envoy.resources",
        "node-init": "nodeinit.resources",
    },
    {"cilium-agent": "podAnnotations", "cilium-envoy": "envoy.podAnnotations", "node-init": "nodeinit.podAnnotations"},
)
OPENTELEMETRY = HelmChart(
    "opentelemetry-collector", {"opentelemetry-collector": "resources"}, {"opentelemetry-collector": "podAnnotations"}
)
BY_CONTAINER = {
    "fluent-bit": FLUENT_BIT,
    "node-exporter": NODE_EXPORTER,
    "cilium-agent": CILIUM,
    "cilium-envoy": CILIUM,
    "opentelemetry-collector": OPENTELEMETRY,
}


class AdvisedTemplate(Struct, frozen=True):
    daemon_set: DaemonSet
    commit: Commit
    evidence: list[str]
    """These sentences are coarse and without dates, so that they seldom make a diff."""


class Export(Struct, frozen=True):
    templates: list[AdvisedTemplate]
    notes: list[str]


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", metavar="DAEMONSET", help="default: all, in every namespace unless -n")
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
    text = _patches(advice.templates) if args.form == "patch" else _helm_values(advice.templates, args.values_path)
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


async def _read_advice(args: Namespace) -> Export:
    namespace = None if args.all_namespaces else args.namespace
    async with connect(args) as client:
        snapshot = await read_cluster(client, Part.DAEMON_SETS, Scope(namespace=namespace), required=Part.DAEMON_SETS)
        listed = snapshot.daemons
        if missing := set(args.names) - {each.workload.name for each in listed}:
            raise UserError(f"there is no DaemonSet named {some(missing)}; check the name and --namespace")
        if namespace and not listed:
            raise UserError(f"there is no DaemonSet in namespace {namespace}; check --namespace")
        await read_more(client, _BOUNDS, snapshot, required=_BOUNDS)
        fleet = await read_fleet(client, namespace)
        # The caller may be allowed to list only this namespace's DaemonSets.
        fleet.traits = {each.workload: PodTraits.of_daemon_set(each, snapshot.limit_ranges) for each in listed}
        # The notes so far are about figures that only a report shows.
        fleet.notes.clear()
        await add_history(fleet, client, await home_of(client, args), args.since)
    advice = Export([], fleet.notes)
    for daemon_set in listed:
        if daemon_set.workload.name in args.names or not (args.names or daemon_set.is_agent):
            _advise(advice, daemon_set, fleet.tallies.get(daemon_set.workload), snapshot)
    return advice


def _advise(advice: Export, daemon_set: DaemonSet, tally: DaemonSetTally | None, snapshot: Snapshot) -> None:
    """Adds the DaemonSet's template to the advice, or a note that says why it has none."""
    workload, ranges = daemon_set.workload, snapshot.limit_ranges
    traits, (policy, _) = PodTraits.of_daemon_set(daemon_set, ranges), governing(workload, snapshot.policies, ())
    if tally:
        # Until a rollout has begun, even the newest pod has an earlier template.
        tally.traits, tally.template = traits, traits.template
    if not tally or not (suggestion := suggest(tally, policy)):
        advice.notes.append(f"{workload} has no advice yet: too few of its pods have been measured")
        return
    try:
        commit = to_commit(traits, suggestion, policy, rules_in(workload.namespace, ranges))
    except ValueError as error:
        advice.notes.append(f"{workload} is left out: {error}")
        return
    if traits.pod.qos() == QoS.GUARANTEED != traits.pod_with(traits.template | commit.sizes).qos():
        advice.notes.append(f"{workload}: these values make its pods Burstable")
    if daemon_set.managed_by:
        advice.notes.append(
            f"{workload} is made by {daemon_set.managed_by}, which may undo a patch; set the values there"
        )
    evidence = [*_evidence(tally, commit), *_headroom_given_up(suggestion, commit)]
    advice.templates.append(AdvisedTemplate(daemon_set, commit, evidence))


def _evidence(tally: DaemonSetTally, commit: Commit) -> Iterator[str]:
    basis, past = tally.basis.coverage, tally.past
    nodes = _rounded_down(basis.nodes)
    days = next((days for days in DAYS_NAMED if (basis.seconds or 0) >= days * DAY), 0)
    watched = f"more than {count(days, 'day')}" if days else "less than a day"
    which = "departed nodes included, on the busiest day" if past else "of those that are alive"
    yield f"Advice that covers {COVERED_SHARE:.0%} of nodes, {which}."
    yield f"It rests on {count(nodes, 'node')} or more, over {watched}."
    yield "A weekly cycle has been seen." if basis.weekly_cycle_seen else "No weekly cycle has been seen yet."
    for name in commit.sizes:
        medians = {r: max(day.request(Slot(name, r), 0.5) for day in past.needs) for r in RESOURCES} if past else {}
        if halves := [f"{format_quantity(r, rounded(r, amount, 1))} of {r}" for r, amount in medians.items() if amount]:
            yield f"On half of the nodes, {name} needs at most {' and '.join(halves)}."
    counts = tally.basis.total.counts
    if seen := [words for name, words in (("kills", "OOM kills"), ("rescues", "rescues")) if counts[name] > 0]:
        yield f"There have been {' and '.join(seen)}."


def _headroom_given_up(suggestion: Suggestion, commit: Commit) -> Iterator[str]:
    """Compares with the original requests, so that it reads the same once the values are committed."""
    for slot, need in sorted(suggestion.needs.items()):
        name, resource = slot
        original = commit.authored.get(name, {}).get(resource, 0)
        if name in commit.sizes and (cut := original - commit.sizes[name].requests.get(resource, 0)) > 0:
            share = round(cut / max(original - need, cut), 1)
            amounts = f"{format_quantity(resource, cut)} of its original {format_quantity(resource, original)}"
            yield f"{name} gives up {amounts} of {resource}, about {max(share, 0.1):.0%} of its headroom for bursts."


def _rounded_down(nodes: int) -> int:
    """Rounds down to 1, 2 or 5 times a power of ten."""
    power: int = 10 ** (len(str(nodes)) - 1)
    return next(digit * power for digit in (5, 2, 1, 0) if digit * power <= nodes)


def _patches(templates: Iterable[AdvisedTemplate]) -> str:
    """Writes the templates as strategic-merge patches."""
    return "---\n".join(_comments(each) + dump(_patch(each), "yaml") for each in templates)


def _comments(template: AdvisedTemplate) -> str:
    lines = [f"{template.daemon_set.workload}, from `daemonfit export`.", *template.evidence]
    return "".join(f"# {one_line(line)}\n" for line in lines)


def _resources(size: Size) -> dict[str, dict[str, str]]:
    return {kind: quantities for kind, quantities in asdict(as_manifest(size)).items() if quantities}


def _annotations(commit: Commit) -> dict[str, str]:
    authored = json.dumps(to_wire(commit.authored), sort_keys=True, separators=(",", ":"))
    return {AUTHORED_ANNOTATION: authored} if commit.authored else {}


def _patch(template: AdvisedTemplate) -> dict[str, Any]:
    daemon_set, sizes = template.daemon_set, template.commit.sizes
    spec: dict[str, Any] = {"resources": _resources(sizes[WHOLE_POD])} if WHOLE_POD in sizes else {}
    for key, are_apps in ("initContainers", False), ("containers", True):
        names = [each.name for each in daemon_set.pod.containers if (each.role == Role.APP) == are_apps]
        # kustomize moves those that a patch names to the front, which would change the order in which they start.
        if not sizes.keys().isdisjoint(names):
            spec[key] = [{"name": n} | ({"resources": _resources(sizes[n])} if n in sizes else {}) for n in names]
    metadata = {"metadata": {"annotations": annotations}} if (annotations := _annotations(template.commit)) else {}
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


def _chart_of(daemon_set: DaemonSet) -> HelmChart | None:
    """Recognises a chart by what it puts in the pod: Cilium's, for one, has no label that names it."""
    labels, names = daemon_set.labels, [container.name for container in daemon_set.pod.containers]
    if "agent" in names and _DATADOG_IMAGE.search(daemon_set.raw_template):
        # Its operator makes the same pods from another kind of settings.
        return None if labels.get("app.kubernetes.io/managed-by") == "datadog-operator" else DATADOG
    if "node-init" in names and labels.get("app") == "cilium-node-init":
        return CILIUM
    chart = next((BY_CONTAINER[name] for name in names if name in BY_CONTAINER), None)
    return PROMETHEUS_STACK if chart == NODE_EXPORTER and labels.get("jobLabel") == "node-exporter" else chart


def _helm_values(templates: Sequence[AdvisedTemplate], given: Sequence[tuple[str, str]]) -> str:
    """Writes the values of one release, which may have several DaemonSets."""
    charts = [_chart_of(each.daemon_set) for each in templates]
    releases = {
        (each.daemon_set.workload.namespace, chart and chart.name)
        for each, chart in zip(templates, charts, strict=True)
    }
    if len(releases) > 1:
        found = some(str(each.daemon_set.workload) for each in templates)
        raise UserError(f"values are for one release, so name only its DaemonSets of {found}")
    if unknown := {name for name, _ in given} - {"", *(name for each in templates for name in each.commit.sizes)}:
        raise UserError(f"--values-path names {some(unknown)}, but there is no advice for such a container")
    chart = charts[0]
    owners: dict[str, str] = {}
    values: dict[str, Any] = {}
    comments = [f"# Values for the chart {chart.name}.\n"] if chart and not given else []

    def put(path: str, entries: dict[str, Any]) -> None:
        place = values
        for key in path.split("."):
            place = place.setdefault(key, {})
        place |= entries

    for template in templates:
        paths = _paths(template, chart, dict(given))
        for name, path in paths.items():
            owner = f"{name} of {template.daemon_set.workload}"
            for taken, other in owners.items():
                if f"{path}.".startswith(f"{taken}.") or taken.startswith(f"{path}."):
                    raise UserError(f"{other} and {owner} would both be at {taken}; name one, or give --values-path")
            owners[path] = owner
            put(path, _resources(template.commit.sizes[name]))
        comments.append(_comments(template))
        for key, value in _annotations(template.commit).items():
            if known := chart and _annotations_path(chart, paths):
                put(known, {key: value})
            else:
                comments.append("# Add this to the chart's pod annotations, or these requests will shrink again:\n")
                comments.append(f"#   {key}: '{value}'\n")
    return "".join(comments) + dump(values, "yaml")


def _annotations_path(chart: HelmChart, paths: dict[str, str]) -> str | None:
    """Returns None if the main container's resources are elsewhere than usual, as in a subchart."""
    return next((path for name, path in chart.annotations.items() if paths.get(name) == chart.paths[name]), None)


def _paths(template: AdvisedTemplate, chart: HelmChart | None, given: dict[str, str]) -> dict[str, str]:
    """Finds each container's path. One without a path matters only if its values have to change."""
    names, workload = list(template.commit.sizes), template.daemon_set.workload
    if "" in given and len(unnamed := [name for name in names if name not in given]) == 1:
        given = given | {unnamed[0]: given[""]}
    elif "" in given:
        raise UserError(f"{workload} has the containers {some(names)}; give --values-path CONTAINER=PATH for each")
    paths = (chart.paths if chart else {}) | given
    drifted = {change.container for change in template.commit.drift}
    if lacking := (drifted if paths else set(names)) - paths.keys():
        raise UserError(
            f"it is not known where the chart of {workload} keeps the resources of {some(lacking)}; "
            f"give --values-path {min(lacking)}=PATH"
        )
    return {name: paths[name] for name in names if name in paths}
