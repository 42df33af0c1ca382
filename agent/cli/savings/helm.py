"""Where Helm charts keep their containers' resources, and the advice as a chart's values.

Helm ignores a value that no template reads, so a path that is not sure is asked for and never guessed.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from agent.cli.kubectl import dump
from agent.model.daemon_set import MANAGED_BY_LABEL, DaemonSet
from agent.model.errors import UserError
from agent.model.wording import some

RELEASE_LABEL = "app.kubernetes.io/instance"
_DATADOG_IMAGE = re.compile(rb'"image":\s*"[^"]*datadog[^"]*/agent[:@"]')
_VERSION = re.compile(r"-v?\d+\.\d+.*")


class Chart(NamedTuple):
    name: str
    paths: dict[str, str]
    """These are the paths of the resources, by container."""
    annotations: dict[str, str]
    """These are the paths of each DaemonSet's pod annotations, by its main container."""


def _plain(name: str, main: str, others: Mapping[str, str] = {}) -> Chart:
    return Chart(name, {main: "resources", **others}, {main: "podAnnotations"})


_DATADOG_KEYS = {
    "agent": "agent",
    "trace-agent": "traceAgent",
    "process-agent": "processAgent",
    "system-probe": "systemProbe",
    "security-agent": "securityAgent",
    "otel-agent": "otelAgent",
    "host-profiler": "hostProfiler",
    "agent-data-plane": "agentDataPlane",
    "private-action-runner": "privateActionRunner",
}
DATADOG = Chart(
    "datadog",
    {name: f"agents.containers.{key}.resources" for name, key in _DATADOG_KEYS.items()}
    | {"fips-proxy": "fips.resources"},
    {"agent": "agents.podAnnotations"},
)
CILIUM = Chart(
    "cilium",
    {
        "cilium-agent": "resources",
        "cilium-monitor": "monitor.resources",
        "cilium-envoy": "envoy.resources",
        "node-init": "nodeinit.resources",
    },
    {"cilium-agent": "podAnnotations", "cilium-envoy": "envoy.podAnnotations", "node-init": "nodeinit.podAnnotations"},
)
NODE_EXPORTER = _plain("prometheus-node-exporter", "node-exporter", {"kube-rbac-proxy": "kubeRBACProxy.resources"})
PROMETHEUS_STACK = Chart(
    "kube-prometheus-stack",
    {name: f"{NODE_EXPORTER.name}.{path}" for name, path in NODE_EXPORTER.paths.items()},
    {"node-exporter": f"{NODE_EXPORTER.name}.podAnnotations"},
)
_STACK_CHARTS = {PROMETHEUS_STACK.name, "grafana", "kube-state-metrics", "prometheus-windows-exporter"}
FLUENT_BIT = _plain("fluent-bit", "fluent-bit", {"reloader": "hotReload.resources"})
FLUENT_BIT_COLLECTOR = _plain("fluent-bit-collector", "collector", {"reloader": "hotReload.resources"})
FLUENTD = _plain("fluentd", "fluentd")
OPENTELEMETRY = _plain("opentelemetry-collector", "opentelemetry-collector")

BY_NAME = {
    chart.name: chart
    for chart in (DATADOG, CILIUM, NODE_EXPORTER, FLUENT_BIT, FLUENT_BIT_COLLECTOR, FLUENTD, OPENTELEMETRY)
}
BY_CONTAINER = {
    "fluent-bit": FLUENT_BIT,
    "node-exporter": NODE_EXPORTER,
    "cilium-agent": CILIUM,
    "cilium-envoy": CILIUM,
    "opentelemetry-collector": OPENTELEMETRY,
}
"""Without a label that names its chart, a DaemonSet is known by these containers. Cilium's have no such label."""


class Values(NamedTuple):
    """What one DaemonSet adds to its release's values."""

    daemon_set: DaemonSet
    resources: dict[str, dict[str, Any]]
    """These are by container."""
    drifted: set[str]
    annotations: dict[str, str]
    comments: str
    release_charts: Collection[str]
    """The other workloads of its release come from these charts."""


def chart_name(labels: Mapping[str, str]) -> str:
    """Returns the name of the chart that an object's labels give, or nothing."""
    return _VERSION.sub("", labels.get("helm.sh/chart") or labels.get("chart", ""))


def release_values(every: Sequence[Values], given: Mapping[str, str]) -> str:
    """Writes the values of one release, which may have several DaemonSets. `given` has paths by container."""
    charts = [_chart_of(each) for each in every]
    releases = {
        (each.daemon_set.workload.namespace, isinstance(chart, Chart) and chart.name, _release(each.daemon_set))
        for each, chart in zip(every, charts, strict=True)
    }
    if len(releases) > 1:
        found = some(str(each.daemon_set.workload) for each in every)
        raise UserError(f"values are for one release, so name only its DaemonSets of {found}")
    if unknown := given.keys() - {"", *(name for each in every for name in each.resources)}:
        raise UserError(f"--values-path names {some(unknown)}, but there is no advice for such a container")
    owners: dict[str, str] = {}
    values: dict[str, Any] = {}
    comments = []
    if isinstance(charts[0], Chart) and not given:
        comments.append(f"# Values for the chart {charts[0].name}. If yours only depends on it, give --values-path.\n")

    def put(path: str, entries: dict[str, Any]) -> None:
        place = values
        for key in path.split("."):
            place = place.setdefault(key, {})
        place |= entries

    for each, chart in zip(every, charts, strict=True):
        paths, annotations_path = _paths(each, chart, given)
        for name, path in paths.items():
            owner = f"{name} of {each.daemon_set.workload}"
            for taken, other in owners.items():
                if f"{path}.".startswith(f"{taken}.") or taken.startswith(f"{path}."):
                    raise UserError(f"{other} and {owner} would both be at {taken}; name one, or give --values-path")
            owners[path] = owner
            put(path, each.resources[name])
        comments.append(each.comments)
        for key, value in each.annotations.items():
            if annotations_path:
                put(annotations_path, {key: value})
            else:
                comments.append("# Add this to the chart's pod annotations, or these requests will shrink again:\n")
                comments.append(f"#   {key}: '{value}'\n")
    return "".join(comments) + dump(values, "yaml")


def _release(daemon_set: DaemonSet) -> str:
    return (daemon_set.labels | daemon_set.own_labels).get(RELEASE_LABEL, "")


def _chart_of(values: Values) -> Chart | str:
    """Returns the chart whose paths hold for the release, or else words for why none is known to."""
    daemon_set = values.daemon_set
    labels, names = daemon_set.labels | daemon_set.own_labels, [each.name for each in daemon_set.pod.containers]
    manager = labels.get(MANAGED_BY_LABEL, "")
    if maker := daemon_set.reconciled_by or (manager if manager.endswith("operator") else ""):
        return f"{maker} makes it"
    if named := chart_name(labels):
        chart = BY_NAME.get(named)
    elif "agent" in names and _DATADOG_IMAGE.search(daemon_set.raw_template):
        chart = DATADOG
    elif "node-init" in names and labels.get("app") == "cilium-node-init":
        chart = CILIUM
    else:
        chart = next((BY_CONTAINER[name] for name in names if name in BY_CONTAINER), None)
    if chart is None or chart.annotations.keys().isdisjoint(names):
        return f"its chart {named} is not a known one" if named else "its chart is not a known one"
    own = {chart.name}
    if chart == NODE_EXPORTER and labels.get("jobLabel") == "node-exporter":
        chart, own = PROMETHEUS_STACK, own | _STACK_CHARTS
    release, nested = _release(daemon_set), f"its values go under a key such as {chart.name}"
    if parents := set(values.release_charts) - own:
        return f"release {release} also has the chart {some(parents)}, and as a subchart {nested}"
    # Nothing on a subchart's objects names the parent, and this chart is more often a subchart than not.
    if chart == NODE_EXPORTER and release and "exporter" not in release:
        return f"its chart may be a subchart of release {release}, and then {nested}"
    return chart


def _paths(values: Values, chart: Chart | str, given: Mapping[str, str]) -> tuple[dict[str, str], str | None]:
    """Finds each container's path, and that of the pod annotations. A container needs one only if it has drifted."""
    names, workload = list(values.resources), values.daemon_set.workload
    paths = {name: given[name] for name in names if name in given}
    if "" in given and len(unnamed := [name for name in names if name not in given]) == 1:
        paths[unnamed[0]] = given[""]
    elif "" in given:
        raise UserError(f"{workload} has the containers {some(names)}; give --values-path CONTAINER=PATH for each")
    if isinstance(chart, Chart) and any(chart.paths.get(name, path) != path for name, path in paths.items()):
        chart = "another of its containers is not where its chart usually has it"
    annotations = None
    if isinstance(chart, Chart):
        paths = chart.paths | paths
        annotations = next((path for name, path in chart.annotations.items() if name in names), None)
    if lacking := (values.drifted if paths else set(names)) - paths.keys():
        why = f", as {chart}" if isinstance(chart, str) else ""
        raise UserError(
            f"it is not known where the values of {workload} keep the resources of {some(lacking)}{why}; "
            f"give --values-path {min(lacking)}=PATH"
        )
    return {name: paths[name] for name in names if name in paths}, annotations
