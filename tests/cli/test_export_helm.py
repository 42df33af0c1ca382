"""`daemonfit export --as helm-values`. The labels are those that the charts put on their DaemonSets."""

import pytest
import yaml

from agent.model.pod import AUTHORED_ANNOTATION
from tests.cli.test_export import exported, with_history
from tests.fleet.history.months import Machine, daemon_set, entry, machines, serve

OPERATOR = {"apiVersion": "fluentbit.fluent.io/v1alpha2", "kind": "FluentBit", "name": "logs", "controller": True}


def of_release(release, chart):
    return {"helm.sh/chart": f"{chart}-1.2.3", "app.kubernetes.io/instance": release}


def charted(fake, containers, image="any", labels=None, own=None, owner=None):
    whole = daemon_set(containers=containers)
    whole["spec"]["template"]["spec"]["containers"][0]["image"] = image
    whole["spec"]["template"]["metadata"]["labels"] |= labels or {}
    whole["metadata"] |= {"labels": own, "ownerReferences": owner and [owner]}
    with_history(fake, machines([64], containers=containers), whole)


def leaves(values, path=()):
    if "requests" in values or AUTHORED_ANNOTATION in values:
        return [".".join(path)]
    return [leaf for key, inner in values.items() for leaf in leaves(inner, (*path, key))]


@pytest.mark.parametrize(
    ("containers", "more", "flags", "expected"),
    [
        (
            ["agent", "trace-agent"],
            {"image": "gcr.io/datadoghq/agent:7"},
            [],
            ["agents.containers.agent.resources", "agents.containers.traceAgent.resources", "agents.podAnnotations"],
        ),
        (["fluent-bit", "reloader"], {}, [], ["resources", "hotReload.resources", "podAnnotations"]),
        (["node-exporter"], {}, [], ["resources", "podAnnotations"]),
        (
            ["node-exporter"],
            {"labels": {"jobLabel": "node-exporter"}},
            [],
            ["prometheus-node-exporter.resources", "prometheus-node-exporter.podAnnotations"],
        ),
        (
            ["agent", "host-profiler", "private-action-runner", "fips-proxy"],
            {"image": "mirror.example.com/agent:7", "own": of_release("dd", "datadog")},
            [],
            [
                *(f"agents.containers.{key}.resources" for key in ("agent", "hostProfiler", "privateActionRunner")),
                "agents.podAnnotations",
                "fips.resources",
            ],
        ),
        (
            ["collector", "reloader"],
            {"own": of_release("logs", "fluent-bit-collector")},
            [],
            ["resources", "hotReload.resources", "podAnnotations"],
        ),
        (["fluentd"], {"own": of_release("logs", "fluentd")}, [], ["resources", "podAnnotations"]),
        (
            ["node-exporter"],
            {"own": of_release("node-exporter", "prometheus-node-exporter")},
            [],
            ["resources", "podAnnotations"],
        ),
        (["fluent-bit"], {"owner": OPERATOR}, ["--values-path=fluentbit.resources"], ["fluentbit.resources"]),
        (["cilium-envoy"], {}, [], ["envoy.resources", "envoy.podAnnotations"]),
        (["opentelemetry-collector"], {}, [], ["resources", "podAnnotations"]),
        (["fluent-bit"], {}, ["--values-path=sub.resources"], ["sub.resources"]),
        (["main"], {}, ["--values-path=.Values.daemon.resources"], ["daemon.resources"]),
        (["fluent-bit", "own"], {}, ["--values-path=own=own.size"], ["resources", "own.size", "podAnnotations"]),
    ],
)
def test_helm_values_are_where_the_chart_keeps_them(fake, containers, more, flags, expected):
    charted(fake, containers, **more)
    values = exported(fake, "--as", "helm-values", *flags)
    assert leaves(yaml.safe_load(values)) == expected
    assert (f"#   {AUTHORED_ANNOTATION}: '{{" in values) != any(path.endswith("podAnnotations") for path in expected)


@pytest.mark.parametrize(
    ("containers", "flags", "words"),
    [
        (["agent"], [], "give --values-path agent=PATH"),
        (["fluent-bit", "own"], [], "give --values-path own=PATH"),
        (["a", "b"], ["--values-path=resources"], "CONTAINER=PATH for each"),
        (["a", "b"], ["--values-path=a=x", "--values-path=b=x.y"], "would both be at x"),
        (["a"], ["--values-path=typo=x"], "--values-path names typo"),
        (["fluent-bit", "reloader"], ["--values-path=fluent-bit=sub.resources"], "give --values-path reloader=PATH"),
    ],
)
def test_helm_values_are_never_guessed(fake, containers, flags, words):
    charted(fake, containers)
    code, out, err = fake.run("export", "--as", "helm-values", *flags)
    assert (code, out) == (2, "") and words in err


@pytest.mark.parametrize(
    ("container", "more", "words"),
    [
        ("fluent-bit", {"owner": OPERATOR}, "fluentbit.fluentbit.fluent.io/logs makes it"),
        ("fluent-bit", {"own": {"app.kubernetes.io/managed-by": "logging-operator"}}, "logging-operator makes it"),
        ("fluent-bit", {"own": of_release("logs", "vendor-logging")}, "its chart vendor-logging is not a known one"),
        ("node-exporter", {"own": of_release("prometheus", "prometheus-node-exporter")}, "may be a subchart"),
    ],
)
def test_a_known_container_in_an_unknown_place_asks_for_the_path(fake, container, more, words):
    charted(fake, [container], **more)
    code, out, err = fake.run("export", "--as", "helm-values")
    assert (code, out) == (2, "") and words in err and f"give --values-path {container}=PATH" in err


def test_values_are_for_one_release(fake):
    names = {"cilium": "cilium-agent", "envoy": "cilium-envoy", "logs": "fluent-bit"}
    fleet = [Machine("node", *(entry(64, name=name, containers=[each]) for name, each in names.items()))]
    serve(fake, fleet, daemon_sets=[daemon_set(name=name, containers=[each]) for name, each in names.items()])
    assert "values are for one release" in fake.run("export", "--as=helm-values")[2]
    values = yaml.safe_load(exported(fake, "--as=helm-values", "cilium", "envoy"))
    assert leaves(values) == ["resources", "podAnnotations", "envoy.resources", "envoy.podAnnotations"]


@pytest.mark.parametrize(("other", "code"), [("grafana", 0), ("kube-prometheus-stack", 0), ("platform", 2)])
def test_the_prometheus_stack_may_itself_be_a_subchart(fake, other, code):
    own = of_release("mon", "prometheus-node-exporter")
    charted(fake, ["node-exporter"], own=own, labels={"jobLabel": "node-exporter"})
    sibling = {"metadata": {"name": other, "labels": of_release("mon", other)}}
    fake.answers["/apis/apps/v1/namespaces/logging/deployments"] = [sibling]
    assert fake.run("export", "--as=helm-values")[0] == code


def test_a_chart_whose_release_has_other_charts_is_taken_for_a_subchart(fake):
    charted(fake, ["fluent-bit"], own=of_release("loki", "fluent-bit"))
    assert leaves(yaml.safe_load(exported(fake, "--as=helm-values"))) == ["resources", "podAnnotations"]
    sibling = {"metadata": {"name": "loki", "labels": of_release("loki", "loki")}}
    fake.answers["/apis/apps/v1/namespaces/logging/statefulsets"] = [sibling]
    code, out, err = fake.run("export", "--as=helm-values")
    assert (code, out) == (2, "") and "release loki also has the chart loki" in err
