"""Templates as the values of the chart that made them."""

import re
from argparse import ArgumentTypeError
from collections.abc import Sequence
from typing import Any, NamedTuple

from agent.cli.export.advice import AdvisedTemplate
from agent.cli.export.patches import comments, resources
from agent.cli.kubectl import dump
from agent.model.daemon_set import DaemonSet
from agent.model.errors import UserError
from agent.model.wording import some

_DATADOG_IMAGE = re.compile(rb'"image":\s*"[^"]*datadog[^"]*/agent[:@"]')


class HelmChart(NamedTuple):
    name: str
    paths: dict[str, str]
    """By container."""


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
)
FLUENT_BIT = HelmChart("fluent-bit", {"fluent-bit": "resources", "reloader": "hotReload.resources"})
NODE_EXPORTER = HelmChart(
    "prometheus-node-exporter", {"node-exporter": "resources", "kube-rbac-proxy": "kubeRBACProxy.resources"}
)
PROMETHEUS_STACK = HelmChart(
    "kube-prometheus-stack", {name: f"{NODE_EXPORTER.name}.{path}" for name, path in NODE_EXPORTER.paths.items()}
)
CILIUM = HelmChart(
    "cilium",
    {
        "cilium-agent": "resources",
        "cilium-monitor": "monitor.resources",
        "cilium-envoy": "envoy.resources",
        "node-init": "nodeinit.resources",
    },
)
OPENTELEMETRY = HelmChart("opentelemetry-collector", {"opentelemetry-collector": "resources"})
BY_CONTAINER = {
    "fluent-bit": FLUENT_BIT,
    "node-exporter": NODE_EXPORTER,
    "cilium-agent": CILIUM,
    "cilium-envoy": CILIUM,
    "opentelemetry-collector": OPENTELEMETRY,
}


def values_path(text: str) -> tuple[str, str]:
    """A container's name, which may be empty, and a path."""
    container, _, path = text.rpartition("=")
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", path := path.strip().removeprefix(".Values").removeprefix(".")):
        raise ArgumentTypeError(f"{text!r} is not a path such as agent.resources, or main=agent.resources")
    return container.strip(), path


def chart_of(daemon_set: DaemonSet) -> HelmChart | None:
    """By what the chart puts in the pod: Cilium's, for one, has no label that names it."""
    labels, names = daemon_set.labels, [container.name for container in daemon_set.pod.containers]
    if "agent" in names and _DATADOG_IMAGE.search(daemon_set.raw_template):
        # Its operator makes the same pods from another kind of settings.
        return None if labels.get("app.kubernetes.io/managed-by") == "datadog-operator" else DATADOG
    if "node-init" in names and labels.get("app") == "cilium-node-init":
        return CILIUM
    chart = next((BY_CONTAINER[name] for name in names if name in BY_CONTAINER), None)
    return PROMETHEUS_STACK if chart == NODE_EXPORTER and labels.get("jobLabel") == "node-exporter" else chart


def helm_values(templates: Sequence[AdvisedTemplate], given: Sequence[tuple[str, str]]) -> str:
    """Of one release, which may have several DaemonSets."""
    charts = [chart_of(each.daemon_set) for each in templates]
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
    for template in templates:
        for name, path in _paths(template, chart, dict(given)).items():
            owner = f"{name} of {template.daemon_set.workload}"
            for taken, other in owners.items():
                if f"{path}.".startswith(f"{taken}.") or taken.startswith(f"{path}."):
                    raise UserError(f"{other} and {owner} would both be at {taken}; name one, or give --values-path")
            owners[path] = owner
            place = values
            for key in path.split("."):
                place = place.setdefault(key, {})
            place |= resources(template.commit.sizes[name])
    heading = f"# Values for the chart {chart.name}.\n" if chart and not given else ""
    return heading + "".join(map(comments, templates)) + dump(values, "yaml")


def _paths(template: AdvisedTemplate, chart: HelmChart | None, given: dict[str, str]) -> dict[str, str]:
    """A container without a path matters only if its values have to change."""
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
