"""What a pod's spec says of its runtime and its start, and what VPA's spec says of a boost."""

import json

import pytest

from agent.kube.decoders.pods import parse_pod
from agent.kube.decoders.policies import parse_policy, parse_vpa
from agent.model.policy import Boost
from agent.model.quantity import MI

OWNER = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "daemon", "controller": True}
IN_A_FILE = {"downwardAPI": {"items": [{"resourceFieldRef": {"containerName": "main", "resource": "limits.memory"}}]}}


def main(status=None, volumes=(), **fields):
    spec = {"containers": [{"name": "main", **fields}], "volumes": volumes}
    statuses = {"containerStatuses": [{"name": "main", **(status or {})}]}
    return parse_pod(
        json.dumps({"metadata": {"ownerReferences": [OWNER]}, "spec": spec, "status": statuses}).encode()
    ).containers[0]


def env(**values):
    return {"env": [{"name": name, "value": value} for name, value in values.items()]}


SHARE, READS, HIDDEN, PLAIN = (True, True, False), (True, False, False), (False, False, True), (False, False, False)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"args": ["-XX:MaxRAMPercentage=75"]}, SHARE),
        (env(JAVA_TOOL_OPTIONS="-XX:+UseG1GC -XX:MaxRAMFraction=2"), SHARE),
        ({"command": ["sh", "-c", "X=1\nexec java -XX:InitialRAMPercentage=50.0 -jar a.jar"]}, SHARE),
        (env(NODE_OPTIONS="--max-old-space-size-percentage=80"), SHARE),
        (env(DOTNET_GCHeapHardLimitPercent="0x4B"), SHARE),
        (env(AUTOMEMLIMIT="0.9"), SHARE),
        ({"command": ["/opt/jdk/bin/java", "-jar", "a.jar"]}, READS),
        ({"command": ["dotnet"], "args": ["Agent.dll"]}, READS),
        ({"command": ["sh", "-c", "cd /app && node index.js"]}, READS),
        (env(JDK_JAVA_OPTIONS="-Dx=y"), READS),
        ({"volumes": [IN_A_FILE]}, READS),
        ({"volumes": [{"projected": {"sources": [IN_A_FILE]}}]}, READS),
        ({"envFrom": [{"configMapRef": {"name": "options"}}]}, HIDDEN),
        ({"env": [{"name": "JAVA_EXTRA", "valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}}]}, HIDDEN),
        ({"command": ["java", "-Xmx64m"]}, PLAIN),
        ({"command": ["/bin/node_exporter"], "args": ["--mode", "node", "--v"]}, PLAIN),
        (env(AUTOMEMLIMIT="off"), PLAIN),
    ],
)
def test_a_runtime_that_sizes_itself_is_recognised(fields, expected):
    container = main(**fields)
    assert (container.reads_memory_limit, container.heap_is_share, container.hides_options) == expected


def test_dotnet_gives_its_heap_in_hexadecimal():
    assert main(**env(DOTNET_GCHeapHardLimit="0xC800000")).heap_bytes == 200 * MI


def test_only_a_liveness_probe_without_a_startup_probe_tells_how_long_a_start_may_take():
    liveness = {"livenessProbe": {"initialDelaySeconds": 45, "periodSeconds": 5}}
    assert [main(**liveness, **more).probe_seconds for more in ({}, {"startupProbe": {}})] == [60, 0]


@pytest.mark.parametrize(
    ("message", "killed", "named"),
    [
        ("container init: error setting cgroup config: unable to set memory limit to 2097152", True, True),
        ("container init was OOM-killed (memory limit too low?)", True, True),
        ('error setting cgroup config: failed to write "40000": cpu.cfs_quota_us: invalid argument', False, True),
        ('exec: "agent": executable file not found in $PATH', False, False),
    ],
)
def test_a_start_error_counts_if_it_is_about_resources(message, killed, named):
    container = main({"lastState": {"terminated": {"reason": "StartError", "exitCode": 128, "message": message}}})
    assert (bool(container.oom_kill), bool(container.start_error)) == (killed, named)


def spec_with(boost, in_container=False, mode="InPlace"):
    placed = {"startupBoost": boost}
    placed = {"resourcePolicy": {"containerPolicies": [placed | {"containerName": "main"}]}} if in_container else placed
    spec = {"targetRef": OWNER, "updatePolicy": {"updateMode": mode}} | placed
    return json.dumps({"metadata": {"name": "a"}, "spec": spec}).encode()


@pytest.mark.parametrize("in_container", [False, True])
@pytest.mark.parametrize(
    ("cpu", "expected"),
    [
        ({"type": "Factor", "factor": 3, "durationSeconds": 10}, Boost(factor=3, seconds=10)),
        ({"type": "Quantity", "quantity": "1.5"}, Boost(millicores=1500)),
        ({"type": "Quantity", "factor": 3}, "needs cpu.quantity"),
        ({"type": "Factor", "factor": 0}, "factor"),
        ({"type": "Quantity", "quantity": "lots"}, "lots"),
    ],
)
def test_a_boost_is_read_or_its_fault_is_named(cpu, expected, in_container):
    policy = parse_policy(spec_with({"cpu": cpu}, in_container))
    assert policy.error is None
    if isinstance(expected, Boost):
        assert (policy.boost_for("main"), policy.ignored_fields) == (expected, ())
    else:
        assert policy.boost_for("main") == Boost()
        assert expected in policy.ignored_fields[0]


@pytest.mark.parametrize("in_container", [False, True])
def test_off_with_a_boost_is_a_rival_in_a_vpa_and_has_no_effect_in_a_policy(in_container):
    raw = spec_with({"cpu": {"type": "Factor", "factor": 2}}, in_container, "Off")
    assert parse_vpa(raw).active
    assert not parse_vpa(spec_with(None, in_container, "Off")).active
    assert parse_policy(raw).ignored_fields[0].endswith("startupBoost")


def test_a_heap_that_follows_the_request_is_recognised():
    reference = {"resourceFieldRef": {"containerName": "main", "resource": "requests.memory"}}
    by_variable = main(env=[{"name": "GOMEMLIMIT", "valueFrom": {"resourceFieldRef": {"resource": "requests.memory"}}}])
    by_file, by_limit = main(volumes=[{"downwardAPI": {"items": [reference]}}]), main(volumes=[IN_A_FILE])
    found = [(each.reads_memory_request, each.reads_memory_limit) for each in (by_variable, by_file, by_limit)]
    assert found == [(True, False), (True, False), (False, True)]
