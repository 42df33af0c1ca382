"""With default policies, a daemon's burst on a full node costs no application its life or its place."""

import pytest

from tests.cluster.kit import (
    PATIENCE,
    SIZED,
    application,
    asked,
    climb,
    container,
    daemon_set,
    fill,
    hold,
    is_ready,
    is_unschedulable,
    memory,
    policy,
    restarts,
    stays,
    uid,
    waits_for_room,
)
from tests.testbed import SlowVolume, wait_for

pytestmark = pytest.mark.cluster

NODE = "small"
SHORT_OF_ROOM = ("NoRoom", "NodeMemory")


def daemon(request, limit=None, name="daemon", **pod_spec):
    """An idle daemon, with its memory in Mi."""
    main = container(hold(1), {"cpu": "5m", "memory": f"{request}Mi"}, limit and {"memory": f"{limit}Mi"})
    return daemon_set([NODE], main, name=name, **pod_spec)


def settle(daemonfit, space, *names):
    """Gives each daemon a default policy, and waits until it has the size that this calls for."""
    space.apply(*map(policy, names))

    def is_settled(name):
        status = daemonfit.status(NODE, space, name)
        return status and status["decision"] and status["decision"]["reason"] in {*SIZED, "CriticalFloor"}

    wait_for(lambda: all(map(is_settled, names)), PATIENCE, "the daemons to settle")
    return [space.pod(NODE, name) for name in names]


def using(mebibytes):
    """A script that holds this much, in a pod that `use` can wait for."""
    return f"dd if=/dev/zero bs={mebibytes}M count=1 | (head -c 1 >/dev/null; touch /dev/shm/full; sleep inf)"


def use(space, pod, share):
    """Has an application take that share of its request, and waits until it has."""
    space.run_in(pod, using(int(memory(pod) * share)))
    is_full = ("exec", pod["metadata"]["name"], "--", "test", "-e", "/dev/shm/full")
    wait_for(lambda: not space.kubectl(*is_full, check=False).returncode, PATIENCE, "the application's memory", 1)
    return pod


def assert_lives(space, pod):
    """On cgroup v1 a kill takes only the process that holds the memory."""
    now = space.pod(NODE, pod["metadata"]["labels"]["app"], timeout=10)
    assert (uid(now), restarts(now)) == (uid(pod), 0)
    assert "dd" in space.kubectl("exec", now["metadata"]["name"], "--", "ps", "-o", "comm").stdout.split()


def limit_of(space, name="daemon"):
    return memory(space.pods(name)[0], "limits")


def await_refusal(daemonfit, space, name="daemon"):
    def refusals():
        return [line for line in daemonfit.audit(NODE, space, daemonSet=name) if line["reason"] in SHORT_OF_ROOM]

    wait_for(refusals, PATIENCE, f"{name} to be refused more memory", 0.5)


def await_kill(daemonfit, space, name="daemon"):
    daemonfit.await_audit(NODE, space, daemonSet=name, event="kill")


def test_a_lone_daemon_keeps_the_room_to_return_beside_an_application_that_uses_its_memory(daemonfit, space):
    space.apply(daemon(600))
    space.pod(NODE)
    old = use(space, fill(space, NODE, leaving_mebibytes=0), 0.97)
    space.apply(application("new", NODE, 280, using(270)))
    [pod] = settle(daemonfit, space, "daemon")

    space.run_in(pod, climb(450, per_second=150))
    daemonfit.await_usage(NODE, space, 450)
    assert_lives(space, old)
    assert is_unschedulable(space.pods("new")[0])
    assert (restarts(space.pod(NODE)), daemonfit.audit(NODE, space, event="kill")) == (0, [])


def test_two_rescues_leave_room_for_every_template_limit(daemonfit, space):
    """The room is enough for one limit to reach its ceiling of 640Mi, and for a second to rise a little."""
    room, leaking, others = 1320, ("first", "second"), ("third", "fourth")
    names = (*leaking, *others)
    space.apply(*(daemon(64, 160, name) for name in names))
    pods = dict(zip(names, settle(daemonfit, space, *names), strict=True))
    filler = use(space, fill(space, NODE, leaving_mebibytes=room - sum(map(memory, pods.values()))), 0.9)

    for name in leaking:
        space.run_in(pods[name], climb(140, per_second=100))
        space.pod(NODE, name, where=lambda pod: memory(pod, "limits") > 160)
    for name in leaking:
        space.run_in(pods[name], climb(520, per_second=150))
    for name in leaking:
        await_kill(daemonfit, space, name)
    for name in others:
        space.run_in(pods[name], hold(140))
    for name in others:
        daemonfit.await_usage(NODE, space, 140, name)

    stays(lambda: sum(limit_of(space, name) for name in names) <= room, 3, "room for every limit")
    assert_lives(space, filler)
    assert {line["daemonSet"] for line in daemonfit.audit(NODE, space, event="kill")} == set(leaking)


def rescued(daemonfit, space, pod):
    """Takes a daemon close to its limit of 220Mi, and waits for a higher one."""
    space.run_in(pod, climb(190, per_second=100))
    daemonfit.await_usage(NODE, space, 190)
    return space.pod(NODE, where=lambda pod: memory(pod, "limits") > 220)


def test_a_raised_limit_is_requested_before_an_application_takes_the_rest(daemonfit, space):
    space.apply(daemon(100, 220, priorityClassName="system-node-critical"))
    [pod] = settle(daemonfit, space, "daemon")
    rescued(daemonfit, space, pod)

    def is_requested(pod):
        return memory(pod) + daemonfit.unused_request(NODE) >= memory(pod, "limits") > 220

    space.pod(NODE, where=is_requested)
    filler = use(space, fill(space, NODE, leaving_mebibytes=0), 0.95)
    space.run_in(pod, climb(700, per_second=150))
    await_kill(daemonfit, space)
    assert_lives(space, filler)


def test_a_raised_limit_comes_down_when_an_application_has_taken_that_memory(daemonfit, space, command):
    """A pause that keeps rescues leaves requests alone, so the application is sure to come first."""
    space.apply(daemon(200, 220, priorityClassName="system-node-critical"))
    [pod] = settle(daemonfit, space, "daemon")
    try:
        command("pause", f"{space.name}/daemon", "--keep-rescue")
        raised = memory(rescued(daemonfit, space, pod), "limits")
        filler = fill(space, NODE, leaving_mebibytes=0)
        daemonfit.await_audit(NODE, space, event="verified", reason="LimitLowered")
    finally:
        command("resume", "--all")
    assert 220 <= limit_of(space) < min(raised, 270)

    use(space, filler, 0.95)
    space.run_in(pod, climb(700, per_second=150))
    await_kill(daemonfit, space)
    assert_lives(space, filler)


def test_a_daemon_in_need_leaves_no_resize_standing_and_a_neighbour_comes_back(daemonfit, space):
    template = {key: application("neighbour", NODE, 100)[key] for key in ("metadata", "spec")}
    spec = {"selector": {"matchLabels": {"app": "neighbour"}}, "template": template}
    space.apply(daemon(400), {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "app"}, "spec": spec})
    neighbour = space.pod(NODE, "neighbour")
    [pod] = settle(daemonfit, space, "daemon")
    fill(space, NODE, leaving_mebibytes=0)
    space.run_in(pod, hold(450))
    daemonfit.await_usage(NODE, space, 450)
    await_refusal(daemonfit, space)
    stays(lambda: asked(now := space.pods()[0]) <= 400 and not waits_for_room(now), 6, "a spec that fits")

    space.kubectl("delete", "pod", neighbour["metadata"]["name"])
    space.pod(NODE, "neighbour", where=lambda pod: uid(pod) != uid(neighbour), timeout=60)


@pytest.mark.kubernetes(since=34)
def test_growth_leaves_room_for_a_pod_that_waits_for_its_volume(daemonfit, space):
    """Only from 1.34 does the scheduler name the node of a pod that it has yet to bind."""
    space.apply(daemon(32))
    [pod] = settle(daemonfit, space, "daemon")
    fill(space, NODE, leaving_mebibytes=350)
    with SlowVolume(space.cluster, space.name) as slow:
        space.apply(application("placed", NODE, 300, volumes=[slow.volume]))
        wait_for(lambda: space.pods("placed")[0]["status"].get("nominatedNodeName"), 60, "the pod to be placed")
        space.run_in(pod, hold(200))
        daemonfit.await_usage(NODE, space, 200)
        space.pod(NODE, where=lambda now: memory(now) >= memory(pod) + 45)

        slow.provision()
        placed = space.pod(NODE, "placed", lambda pod: is_ready(pod) or pod["status"]["phase"] == "Failed", ready=False)
        assert is_ready(placed), placed["status"].get("message")
        await_refusal(daemonfit, space)


def test_the_reserve_pays_for_a_rescue_on_a_full_node(daemonfit, space):
    idle = ("first", "second", "third")
    space.apply(daemon(64, 128), *(daemon(400, name=name) for name in idle))
    pod, *_ = settle(daemonfit, space, "daemon", *idle)
    filler = use(space, fill(space, NODE, leaving_mebibytes=0), 0.9)

    space.run_in(pod, hold(117))
    space.pod(NODE, where=lambda pod: memory(pod, "limits") > 170, timeout=60)
    space.run_in(pod, hold(30))
    daemonfit.await_usage(NODE, space, 147)
    assert (restarts(space.pod(NODE)), daemonfit.audit(NODE, space, event="kill")) == (0, [])
    assert_lives(space, filler)
