"""Daemons that take CPU to start, are boosted for it, or cannot start at all."""

import json

import pytest

from tests.cluster.kit import (
    SIZED,
    container,
    daemon_set,
    is_at_least,
    memory,
    millicores,
    need_policy,
    restarts,
    statuses,
    stays,
    uid,
)
from tests.testbed import wait_for

pytestmark = pytest.mark.cluster

NODE = "large"
# It counts the CPU time that it gets, in ticks of 10 ms, so that its start is the same on any machine.
SLOW_START = """
rm -f /tmp/started
until read -r _ _ _ _ _ _ _ _ _ _ _ _ _ user system _ </proc/1/stat; [ $((user + system)) -ge 150 ]; do :; done
touch /tmp/started
sleep inf || exit 1
"""
PROBE = {
    "exec": {"command": ["test", "-e", "/tmp/started"]},
    "periodSeconds": 2,
    "failureThreshold": 20,
    "timeoutSeconds": 20,
}


def cpu_asked(pod, kind="requests"):
    return pod["spec"]["containers"][0]["resources"][kind]["cpu"]


def born_with(pod):
    return json.loads(pod["metadata"]["annotations"]["daemonfit.dev/asked"])["sizes"]


def test_a_shrunk_daemon_is_born_able_to_start_and_gets_that_again_for_a_restart(daemonfit, space):
    size = {"cpu": "300m", "memory": "64Mi"}
    space.apply(need_policy(allowLimitsBelowTemplate=True))
    space.apply(daemon_set([NODE], container(SLOW_START, size, size, startupProbe=PROBE)))
    first = space.pod(NODE, where=lambda pod: millicores(pod, "limits") < 40)
    wait_for(lambda: daemonfit.entry(NODE, space)["applied"]["main"]["limits"]["cpu"] != "300m", 60, "the report")

    space.kubectl("delete", "pod", first["metadata"]["name"])
    second = space.pod(NODE, where=lambda pod: uid(pod) != uid(first) and millicores(pod, "limits") < 40)
    assert (restarts(second), second["status"]["qosClass"]) == (0, "Guaranteed")

    # From outside: an exec would wait for a core, and the raise that answers it would race with the container's end.
    task = statuses(second)[0]["containerID"].partition("://")[2]
    listed = space.cluster.on(NODE, "ctr", "--namespace=k8s.io", "tasks", "ps", task).stdout.splitlines()[1:]
    space.cluster.on(NODE, "sh", "-c", 'kill "$@"', "kill", *(line.split()[0] for line in listed))
    space.pod(NODE, where=restarts, ready=False)
    assert restarts(space.pod(NODE, where=restarts)) == 1
    # A restart so soon after a shrink undoes it.
    daemonfit.await_decision(NODE, space, "ShrinkingStopped")
    stays(lambda: millicores(space.pods()[0], "limits") == 300, 6, "the size that it had")


def test_a_boost_is_given_at_birth_and_taken_back_in_place(daemonfit, space):
    rule = need_policy(minAllowed={"cpu": "100m"})
    rule["spec"]["startupBoost"] = {"cpu": {"type": "Factor", "factor": 3, "durationSeconds": 10}}
    own = {"containerName": "other", "mode": "Off", "startupBoost": {"cpu": {"type": "Quantity", "quantity": "50m"}}}
    rule["spec"]["resourcePolicy"]["containerPolicies"].append(own)
    space.apply(rule)
    space.kubectl("wait", "sizingpolicy/daemon", "--for=condition=IgnoredFields=False", "--timeout=60s")
    main = container("timeout 9 sh -c 'while :; do :; done'; sleep inf", {"cpu": "100m"}, {"cpu": "120m"})
    space.apply(daemon_set([NODE], main, container(requests={"cpu": "20m"}, name="other")))

    pod = space.pod(NODE)
    assert (cpu_asked(pod), cpu_asked(pod, "limits"), born_with(pod)["other"]["requests"]["cpu"]) == (
        "300m",
        "360m",
        "70m",
    )
    space.pod(NODE, where=lambda pod: (millicores(pod), millicores(pod, name="other")) == (300, 20))
    space.pod(NODE, where=lambda now: (uid(now), millicores(now), millicores(now, "limits")) == (uid(pod), 100, 120))
    stays(lambda: cpu_asked(space.pods()[0]) == "100m", 7, "the steady request")
    assert restarts(space.pod(NODE)) == 0


HUNGRY = "dd if=/dev/zero of=/dev/null bs=30M count=1"
TINY = {"memory": "3Mi"}
FAILURES = {
    "init": ([container(limits={"memory": "32Mi"})], [container(HUNGRY, limits={"memory": "16Mi"}, name="prepare")]),
    "sandbox": ([container(limits=TINY)], []),
    "start-error": ([container(limits={"memory": "2Mi"}), container(name="unlimited")], []),
}


def test_starts_that_run_out_of_memory_are_named_and_then_cured(daemonfit, space, command):
    for name, (containers, inits) in FAILURES.items():
        space.apply(daemon_set([NODE], *containers, name=name, initContainers=inits))

    def is_named(name):
        status = daemonfit.status(NODE, space, name)
        return status and status["decision"] and "OOM" in status["decision"]["message"]

    for name in FAILURES:
        wait_for(lambda name=name: is_named(name), 90, f"{name}'s failure to be named")
    told = command("explain", "-n", space.name, space.pods("init")[0]["metadata"]["name"]).stdout
    assert "init container prepare" in " ".join(told.split())

    space.apply(*(need_policy(name) for name in FAILURES))
    cured = {name: space.pod(NODE, name) for name in FAILURES}
    assert cured["init"]["spec"]["initContainers"][0]["resources"]["limits"]["memory"] == "64Mi"
    assert is_at_least(space.cluster, 1, 36) or born_with(cured["init"])["prepare"]["limits"]["memory"] == "64Mi"
    assert (memory(cured["sandbox"], "limits"), memory(cured["start-error"], "limits")) == (12, 8)
    daemonfit.await_decision(NODE, space, SIZED, "init")


@pytest.mark.every_version
def test_a_cpu_limit_raised_in_a_crash_loop_reaches_the_pods_cgroup(daemonfit, space):
    size, mount = {"cpu": "100m", "memory": "32Mi"}, [{"name": "runs", "mountPath": "/runs"}]
    twice = container("echo >>/runs/log; [ $(wc -l </runs/log) -gt 2 ] && sleep inf", size, size, volumeMounts=mount)
    space.apply(need_policy(), daemon_set([NODE], twice, volumes=[{"name": "runs", "emptyDir": {}}]))

    def backs_off(pod):
        return restarts(pod) == 1 and "running" not in pod["status"]["containerStatuses"][0]["state"]

    name = space.pod(NODE, where=backs_off, ready=False)["metadata"]["name"]
    more = {"name": "main", "resources": {"requests": {"cpu": "400m"}, "limits": {"cpu": "400m"}}}
    space.kubectl("patch", "pod", name, "--subresource=resize", "-p", json.dumps({"spec": {"containers": [more]}}))
    daemonfit.await_audit(NODE, space, reason="PodCgroupStale")
    assert space.pod(NODE)["metadata"]["name"] == name
    wait_for(lambda: daemonfit.status(NODE, space)["state"] == "Settled", 60, "the pod's cgroup to agree")


def test_a_cpu_limit_is_verified_on_a_node_that_sets_no_quotas(daemonfit, space):
    space.apply(daemon_set(["static"], container(requests={"cpu": "10m"}, limits={"cpu": "20m"})))
    pod = space.pod("static")
    space.apply(need_policy(minAllowed={"cpu": "50m"}))
    verified = daemonfit.await_audit("static", space, event="verified", timeout=60)
    assert verified["after"]["main"]["limits"]["cpu"] == "50m"
    assert (uid(space.pod("static")), millicores(space.pod("static"), "limits")) == (uid(pod), 20)


def test_a_boost_ends_with_its_policy_and_with_a_restore(daemonfit, space, command):
    names, boost = ("deleted", "restored"), {"cpu": {"type": "Factor", "factor": 3, "durationSeconds": 3600}}
    for name in names:
        rule = need_policy(name)
        space.apply(rule | {"spec": rule["spec"] | {"startupBoost": boost}})
    space.kubectl("wait", "sizingpolicy", "--all", "--for=condition=IgnoredFields=False", "--timeout=60s")
    space.apply(*(daemon_set([NODE], container(requests={"cpu": "50m"}), name=name) for name in names))
    born = {name: uid(space.pod(NODE, name, lambda pod: millicores(pod) == 150)) for name in names}
    for name in names:
        daemonfit.await_decision(NODE, space, "WarmingUp", name)

    space.kubectl("delete", "sizingpolicy", "deleted")
    try:
        command("restore", f"{space.name}/restored", "--yes")
        assert {name: uid(space.pod(NODE, name, lambda pod: millicores(pod) == 50)) for name in names} == born
    finally:
        command("resume", f"{space.name}/restored")
