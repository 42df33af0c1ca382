import pytest

from agent.kube.decoders.pods import parse_pod, parse_revision_template
from agent.model.pod import Container, End, OomKill, Pod, ResizeCondition, Role, Workload
from agent.model.quantity import CPU, GI, MEMORY, MI
from agent.model.size import Size
from tests.kube import objects
from tests.kube.objects import EPOCH, TIME, encoded

MAIN = Size({CPU: 100, MEMORY: 64 * MI}, {MEMORY: 128 * MI})


@pytest.fixture
def pod():
    return objects.pod()


def test_a_running_pod(pod):
    main = Container(
        "main",
        MAIN,
        allocated={CPU: 50},
        applied=Size({CPU: 40}),
        restarts_on=frozenset({MEMORY}),
        id="new",
        running=True,
        restart_count=1,
        oom_kill=OomKill("old", EPOCH),
        last_end=End("old", EPOCH, 0, 0, out_of_memory=True),
        reads_memory_limit=True,
        heap_bytes=96 * MI,
        started_at=EPOCH,
    )
    setup = Container("setup", Size({CPU: 0}), Role.INIT)
    proxy = Container("proxy", Size({}, {CPU: 1000}), Role.SIDECAR, id="side", running=True)
    assert parse_pod(encoded(pod)) == Pod(
        namespace="logging",
        name="logs-x",
        uid="uid",
        containers=(setup, proxy, main),
        resource_version="7",
        generation=2,
        observed_generation=2,
        created_at=EPOCH,
        node="small",
        workload=Workload("logging", "logs"),
        revision="abc",
        annotations={"daemonfit.dev/template": "{}"},
        priority=5,
        preempts=False,
        overhead={CPU: 10},
        resize_pending=ResizeCondition("Deferred", "no room"),
        resize_in_progress=ResizeCondition("", "", 1),
    )


def test_a_pod_under_admission(pod):
    del pod["metadata"]["name"], pod["metadata"]["uid"], pod["spec"]["nodeName"]
    pod["metadata"]["creationTimestamp"], pod["status"] = None, {}
    parsed = parse_pod(encoded(pod))
    assert (parsed.name, parsed.uid, parsed.node, parsed.phase, parsed.ready) == ("", "", "wanted", "Pending", False)


@pytest.mark.parametrize("owner", [{"kind": "Job"}, {"controller": False}, {"apiVersion": "example.com/v1"}])
def test_other_pods_have_no_workload_and_are_not_scanned(pod, owner):
    pod["metadata"]["ownerReferences"][0] |= owner
    del pod["spec"]["nodeName"]
    parsed = parse_pod(encoded(pod))
    assert (parsed.workload, parsed.node, parsed.containers[-1].heap_bytes) == (None, None, None)


@pytest.mark.parametrize(
    ("args", "env", "expected"),
    [
        (["-c", "exec java -Xms1g -Xmx2G -jar app.jar"], {}, 2 * GI),
        (["-Xmx1g"], {"JAVA_TOOL_OPTIONS": "-Xmx1536m"}, 1536 * MI),
        (["-XX:MaxHeapSize=1048576"], {}, MI),
        ([], {"GOMEMLIMIT": "400MiB"}, 400 * MI),
        ([], {"GOMEMLIMIT": "1000"}, 1000),
        ([], {"NODE_OPTIONS": "--max_old_space_size=512"}, 512 * MI),
        (["--max-old-space-size", "256"], {}, 256 * MI),
        (["-Xmx$(HEAP)m"], {"GOMEMLIMIT": "off"}, None),
        ([], {"GOMEMLIMIT": "400MB", "NOT_GOMEMLIMIT": "5"}, None),
    ],
)
def test_heap_settings(pod, args, env, expected):
    pod["spec"]["containers"][0] |= {"args": args, "env": [{"name": k, "value": v} for k, v in env.items()]}
    assert parse_pod(encoded(pod)).containers[-1].heap_bytes == expected


def test_reading_another_containers_limit_marks_that_container(pod):
    pod["spec"]["containers"][0]["env"][0]["valueFrom"]["resourceFieldRef"]["containerName"] = "proxy"
    assert [c.name for c in parse_pod(encoded(pod)).containers if c.reads_memory_limit] == ["proxy"]


def test_the_latest_oom_kill_wins(pod):
    killed = {"reason": "OOMKilled", "containerID": "containerd://new", "finishedAt": "2026-01-01T00:01:00Z"}
    pod["status"]["containerStatuses"][0]["state"] = {"terminated": killed}
    main = parse_pod(encoded(pod)).containers[-1]
    assert (main.oom_kill, main.running) == (OomKill("new", EPOCH + 60), False)


@pytest.mark.parametrize(("code", "expected"), [(137, OomKill("new", EPOCH)), (1, None)])
def test_a_sigkill_is_known_by_its_exit_code(pod, code, expected):
    ended = {
        "reason": "Error",
        "exitCode": code,
        "containerID": "containerd://new",
        "finishedAt": "2026-01-01T00:00:00Z",
    }
    pod["status"]["containerStatuses"][0] |= {"state": {"terminated": ended}, "lastState": {}}
    main = parse_pod(encoded(pod)).containers[-1]
    assert (main.sigkill, main.oom_kill) == (expected, None)


@pytest.mark.parametrize(("resource", "expected"), [("memory", True), ("ephemeral-storage", False)])
def test_eviction_by_the_kubelet(pod, resource, expected):
    pod["status"] = {"phase": "Failed", "reason": "Evicted", "message": f"The node was low on resource: {resource}. "}
    assert parse_pod(encoded(pod)).evicted_for_memory == expected


@pytest.mark.parametrize(("reason", "expected"), [("Unschedulable", EPOCH), ("SchedulingGated", None)])
def test_unschedulable(pod, reason, expected):
    pod["status"]["conditions"] = [
        {"type": "PodScheduled", "status": "False", "reason": reason, "lastTransitionTime": TIME}
    ]
    assert parse_pod(encoded(pod)).unschedulable_since == expected


@pytest.mark.parametrize(("resources", "expected"), [({}, None), ({"limits": {"cpu": "2"}}, Size({}, {CPU: 2000}))])
def test_pod_level_resources(pod, resources, expected):
    pod["spec"]["resources"] = resources
    assert parse_pod(encoded(pod)).pod_level == expected


@pytest.mark.parametrize(
    ("change", "field"),
    [({"resources": {"limits": {"cpu": "lots"}}}, "resources.limits.cpu"), ({"env": 3}, "env"), ({"name": 3}, "name")],
)
def test_an_error_names_the_field(pod, change, field):
    pod["spec"]["containers"][0] |= change
    with pytest.raises(ValueError, match=rf"^spec\.containers\[0\]\.{field}: "):
        parse_pod(encoded(pod))


def test_a_template_has_sidecars_and_defaulted_requests():
    assert parse_revision_template(encoded(objects.revision())) == {
        "proxy": Size({CPU: 1000}, {CPU: 1000}),
        "main": MAIN,
    }
