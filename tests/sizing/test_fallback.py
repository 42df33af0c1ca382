"""What a resize can meet, and the conditions on an eviction."""

import pytest
from msgspec.structs import replace

from agent.kube.errors import ApiError
from agent.model.decision import Evict, Resize
from agent.model.pod import OomKill, ResizeCondition, Workload
from agent.model.policy import EvictionRequirement, UpdateMode
from agent.model.quantity import CPU, DAY, HOUR, MEMORY, MI, RESOURCES
from agent.model.reason import Reason
from agent.model.report import Refusal
from agent.model.sample import KernelLimits, Memory
from agent.sizing.decide.choice import decide
from agent.sizing.progress import Progress, progress_of, taken_back
from agent.sizing.state.record import Obstacle
from tests.sizing.builders import (
    CRITICAL,
    NOW,
    amounts,
    asking_for,
    container,
    node,
    pod,
    policy,
    situation,
    size,
    watched,
)
from tests.sizing.model_node import Use
from tests.sizing.world import World, grant_for

GUARANTEED = pod(cpu="100m/100m", memory="200Mi/200Mi")
LARGER = {"cpu": "300m"}
DOWN = pod(replace(GUARANTEED.containers[0], running=False, oom_kill=OomKill("main-0", NOW)), ready=False)
VERSIONS = pytest.mark.parametrize("version", [(1, 33), (1, 34)], ids=["1.33", "1.34"])


def granted(subject=GUARANTEED, seconds=2 * HOUR, disrupted_at=None, grant=None, **fields):
    """The decision about a pod that cannot be resized, once the coordinator has granted whatever it asked for."""
    record = watched(subject, "20m", "100Mi", seconds)
    record.obstacle, record.disrupted_at = Obstacle(Reason.INFEASIBLE, "static", RESOURCES, NOW), disrupted_at
    asking = situation(subject, record, **({"policy": policy(min_allowed=LARGER)} | fields))
    if (first := decide(asking).decision).request is None:
        return first
    return decide(replace(asking, answer=replace(grant_for(subject, first.request, NOW), **grant or {}))).decision


CONDITIONS = {
    "all hold": ({}, None),
    "InPlace": ({"policy": policy(min_allowed=LARGER, mode=UpdateMode.IN_PLACE)}, Reason.MODE_IN_PLACE),
    "under 50m": ({"policy": policy(min_allowed={"cpu": "140m"})}, Reason.GAIN_TOO_SMALL),
    "under a quarter": (
        {"subject": pod(cpu="900m/900m", memory="200Mi/200Mi"), "policy": policy(min_allowed={"cpu": "1100m"})},
        Reason.GAIN_TOO_SMALL,
    ),
    "minutes of history": ({"seconds": 120}, Reason.WARMING_UP),
    "twice in a day": ({"disrupted_at": NOW - DAY + 60}, Reason.EVICTED_RECENTLY),
    "a day later": ({"disrupted_at": NOW - DAY}, None),
    "evictionRequirements": (
        {"policy": policy(min_allowed=LARGER, eviction_requirements=(EvictionRequirement((MEMORY,), True),))},
        Reason.EVICTION_REQUIREMENTS,
    ),
    "critical": ({"subject": replace(GUARANTEED, priority=CRITICAL)}, Reason.CRITICAL_POD),
    "critical, by leave": (
        {
            "subject": replace(GUARANTEED, priority=CRITICAL),
            "policy": policy(min_allowed=LARGER, allow_critical_eviction=True),
        },
        None,
    ),
    "critical, but down": ({"subject": replace(DOWN, priority=CRITICAL)}, None),
    "cordoned": ({"node": node(cordoned=True)}, Reason.NODE_DRAINING),
    "Karpenter's taint": ({"node": node(taints=frozenset({"karpenter.sh/disrupted"}))}, Reason.NODE_DRAINING),
    "Cluster Autoscaler's": (
        {"node": node(taints=frozenset({"ToBeDeletedByClusterAutoscaler"}))},
        Reason.NODE_DRAINING,
    ),
    "another controller": (
        {"subject": replace(GUARANTEED, workload=Workload("system", "kind.group/name"))},
        Reason.IN_PLACE_ONLY,
    ),
    "a limit that would kill it": (
        {"policy": policy(max_allowed={"memory": "80Mi"}, allow_limits_below_template=True)},
        Reason.REPLACEMENT_NOT_BETTER,
    ),
    "an expired grant": ({"grant": {"expires_at": NOW}}, Reason.AWAITING_GRANT),
    "a used grant": ({"grant": {"used_at": NOW}}, Reason.AWAITING_GRANT),
    "a grant for another size": ({"grant": {"sizes": GUARANTEED.spec_sizes}}, Reason.AWAITING_GRANT),
    "BestEffort, by leave": ({"subject": pod(), "policy": policy(allow_qos_change=True)}, None),
    "BestEffort, on its first samples": (
        {"subject": pod(), "policy": policy(allow_qos_change=True), "seconds": 10},
        Reason.WARMING_UP,
    ),
}


@pytest.mark.parametrize(("fields", "blocker"), CONDITIONS.values(), ids=CONDITIONS)
def test_eviction_condition(fields, blocker):
    made = granted(**fields)
    assert (None if isinstance(made, Evict) else made.reason) == blocker


@pytest.mark.parametrize("reason", [Reason.MIN_REPLICAS, Reason.ROLLING_OUT, Reason.BUDGET_IN_USE])
def test_the_coordinators_refusal_is_passed_on_and_the_request_stands(reason):
    refusal = Refusal(namespace="system", daemon_set="daemon", pod_uid="daemon-0", reason=reason, message="not now")
    recreate = policy(min_allowed=LARGER, mode=UpdateMode.RECREATE)
    made = decide(situation(GUARANTEED, watched(GUARANTEED, "20m", "100Mi"), policy=recreate, answer=refusal)).decision
    assert (made.reason, made.request.sizes["main"].requests[CPU]) == (reason, 300)


def warm(subject, use=None, version=(1, 34), **fields):
    """A pod that has been watched for long enough, without a policy so far."""
    world = World(node=node(kubelet_version=version), **fields)
    daemon = world.add(subject, use or Use(20, 100 * MI), policy=None)
    world.run(2 * HOUR, every=600)
    return world, daemon


def steps(daemon):
    kinds = (("evict" if isinstance(d, Evict) else "back" if d.takes_back else "resize", d) for _, d in daemon.acts)
    return [f"{kind} {decision.reason}" for kind, decision in kinds]


@VERSIONS
def test_infeasible_is_taken_back_and_evicted_once(version):
    world, daemon = warm(GUARANTEED, version=version, static=(CPU,))
    daemon.policy = policy(min_allowed=LARGER)
    world.run(HOUR, every=60)
    assert steps(daemon) == ["resize Grow", "back Infeasible", "evict Infeasible"]
    assert daemon.main == size("300m/300m", "200Mi/200Mi")


def test_a_memory_raise_that_1_33_cannot_take_back_still_ends_in_an_eviction():
    world, daemon = warm(GUARANTEED, version=(1, 33), static=(MEMORY,))
    daemon.policy = policy(min_allowed={"memory": "400Mi"})
    world.run(60)
    assert steps(daemon) == ["resize Grow", "evict Infeasible"]
    assert daemon.pod.sizes_in_force["main"].limits[MEMORY] == 400 * MI


def test_two_static_managers_are_each_asked_once():
    world, daemon = warm(GUARANTEED, static=RESOURCES)
    daemon.policy = policy(min_allowed=LARGER | {"memory": "400Mi"}, mode=UpdateMode.IN_PLACE)
    world.run(DAY, every=900)
    assert steps(daemon) == ["resize Grow", "back Infeasible"] * 2
    assert daemon.decision.reason == Reason.MODE_IN_PLACE


@VERSIONS
def test_a_stuck_increase_is_evicted(version):
    world, daemon = warm(pod(cpu="22m", memory="160Mi/170Mi"), Use(20, 140 * MI), version, stuck=True)
    daemon.policy, daemon.uses["main"].memory = policy(max_allowed={"memory": "160Mi"}), 165 * MI
    world.run(290)
    assert steps(daemon) == ["resize Rescue"]
    world.run(60)
    assert steps(daemon)[-1] == "evict Stuck"


@pytest.mark.parametrize(("displace", "priority", "memory"), [(False, 9, 200), (True, 0, 200), (True, 9, 500)])
def test_a_full_node_gives_what_fits_unless_the_pod_may_and_can_displace(displace, priority, memory):
    world, daemon = warm(pod(cpu="22m", memory="100Mi", priority=priority), Use(20, 90 * MI))
    world.fill(amounts(memory="100Mi"))
    daemon.policy = policy(min_allowed={"memory": "500Mi"}, allow_displacement=displace)
    world.run(900)
    assert daemon.main == size("22m", f"{memory}Mi")
    displacing = ["resize Grow", "back Deferred", "evict Deferred"]
    assert [step for step in steps(daemon) if step in displacing[1:]] == (displacing[1:] if memory == 500 else [])


def test_room_that_only_looks_free_is_asked_for_once_an_hour_and_never_evicted_for():
    world, daemon = warm(pod(cpu="22m", memory="100Mi"), Use(20, 90 * MI), unseen=amounts(memory="8Gi"))
    daemon.policy = policy(min_allowed={"memory": "500Mi"}, allow_displacement=True)
    world.run(2 * HOUR, every=60)
    assert steps(daemon) == ["resize Grow", "back Deferred"] * 2
    assert daemon.decision.reason == Reason.DEFERRED


def test_a_limit_cut_that_does_not_apply_is_taken_back():
    subject = pod(cpu="22m", memory="110Mi/1Gi")
    cut = asking_for(subject, {"main": size("22m", "110Mi/150Mi")}, resize_in_progress=ResizeCondition("Error"))
    made = decide(situation(cut, watched(subject, "20m", "100Mi"))).decision
    assert (made.reason, made.sizes, made.takes_back) == (Reason.LIMIT_CUT_FAILED, subject.spec_sizes, True)


def test_a_limit_is_not_cut_to_below_the_cache_that_the_kubelet_counts():
    cached = Memory(usage=500 * MI, anonymous=100 * MI, inactive_file=400 * MI)
    world, daemon = warm(pod(cpu="22m", memory="110Mi/1Gi"), Use(20, cached))
    daemon.policy = policy(allow_limits_below_template=True)
    world.run(HOUR, every=60)
    assert (steps(daemon), daemon.main.limits[MEMORY]) == (["resize Shrink"], 600 * MI)


REFUSALS = [
    (ApiError(403, "exceeded quota: tight"), Reason.QUOTA),
    (ApiError(403, "maximum cpu usage per Container is 200m"), Reason.LIMIT_RANGE),
    (ApiError(403, "cannot patch resource"), Reason.FORBIDDEN),
    (ApiError(422, "denied by a ValidatingAdmissionPolicy"), Reason.REJECTED),
    *((ApiError(status, "try again"), Reason.API_UNAVAILABLE) for status in (409, 429, 500)),
]


@pytest.mark.parametrize(("error", "reason"), REFUSALS)
def test_the_api_servers_refusal_gets_a_back_off_and_never_an_eviction(error, reason):
    world, daemon = warm(GUARANTEED, api_error=error)
    daemon.policy = policy(min_allowed=LARGER)
    world.run(HOUR, every=60)
    assert (set(steps(daemon)), daemon.decision.reason) == ({"resize Grow"}, reason)
    assert len(daemon.acts) <= 9


@pytest.mark.parametrize("limit", ["", "/150Mi"], ids=["a request", "a rescue"])
@pytest.mark.parametrize("pinned", ["100Mi", "105Mi"], ids=["undone", "changed"])
def test_a_resize_that_another_webhook_rewrites_is_named_and_not_repeated_at_once(limit, pinned):
    rewritten = {"main": size("22m", pinned + limit)}
    world, daemon = warm(pod(cpu="22m", memory=f"100Mi{limit}"), Use(20, 140 * MI), rewrite=lambda *_: rewritten)
    daemon.policy = policy()
    world.run(HOUR, every=20)
    assert (daemon.decision.reason, "rewrote" in daemon.decision.message) == (Reason.FORBIDDEN, True)
    assert len(daemon.acts) <= 30


def test_a_rewritten_cpu_request_does_not_delay_memory():
    def keeping_cpu(pod, sizes):
        return {"main": sizes["main"].replacing(CPU, 100, None)}

    world, daemon = warm(pod(cpu="100m", memory="110Mi"), rewrite=keeping_cpu)
    daemon.policy = policy()
    world.run(HOUR, every=60)
    assert (len(daemon.acts), "rewrote" in daemon.decision.message) == (1, True)
    daemon.uses["main"].memory = 200 * MI
    world.run(10)
    assert daemon.main == size("100m", "220Mi")


def test_a_restart_needs_a_grant_and_counts_as_the_days_eviction():
    world, daemon = warm(pod(container(cpu="22m", memory="20Mi", restarts_on=frozenset({MEMORY}))))
    world.coordinator_up, daemon.policy = False, policy(allow_container_restart=True)
    world.run(60)
    assert (daemon.acts, daemon.decision.reason) == ([], Reason.COORDINATOR_UNAVAILABLE)
    world.coordinator_up = True
    world.run(60)
    daemon.uses["main"].memory = 400 * MI
    world.run(60)
    assert [isinstance(made, Resize) and made.restarts for _, made in daemon.acts] == [True]
    assert daemon.decision.reason == Reason.EVICTED_RECENTLY


def test_a_pod_cgroup_that_is_a_little_short_is_not_worth_an_eviction():
    world, daemon = warm(pod(cpu="22m", memory="110Mi/400Mi"), stale_pod_cgroups=True)
    daemon.policy, daemon.pod_cgroup = policy(), amounts(memory="390Mi")
    world.run(HOUR, every=60)
    assert (steps(daemon), daemon.decision.reason) == (["resize PodCgroupStale"] * 3, Reason.POD_CGROUP_STALE)


def test_done_takes_the_status_and_the_kernel_within_their_rounding():
    subject = pod(container(cpu="1m/15m", memory="100Mi/100000001", applied=size("2m/20m", "100Mi/100000001")))
    enforced = {CPU: 20, MEMORY: 99_999_744}
    assert progress_of(subject, KernelLimits(enforced, {"main": enforced})) == Progress.DONE
    assert progress_of(subject, KernelLimits(enforced, {"main": {CPU: 20, MEMORY: 50 * MI}})) == Progress.APPLYING
    assert progress_of(subject, KernelLimits({MEMORY: 50 * MI}, {"main": enforced})) == Progress.POD_CGROUP_STALE
    assert progress_of(subject, None) == Progress.APPLYING
    assert progress_of(pod(cpu="1/2"), KernelLimits({}, {"main": {}})) == Progress.DONE, "cpuCFSQuota is off"


def test_a_take_back_ignores_rounding_and_leaves_no_request_to_admit():
    rounded = pod(container(cpu="15m/15m", memory="100Mi/100Mi", applied=size("15m/20m", "100Mi/100Mi")))
    assert taken_back(asking_for(rounded, {"main": size("15m/15m", "1Gi/1Gi")}), node()) == rounded.spec_sizes
    added = asking_for(pod(cpu="10m"), {"main": size("10m", "100Mi")})
    assert taken_back(added, node()) == {"main": size("10m", "0")}


def test_on_1_33_a_stuck_rescue_and_a_deferred_request_do_not_take_turns():
    subject, hidden = pod(cpu="5m", memory="180Mi/180Mi"), amounts(cpu="4")
    world, daemon = warm(subject, Use(20, 170 * MI), (1, 33), stuck=True, unseen=hidden)
    daemon.policy = policy(mode=UpdateMode.IN_PLACE)
    world.run(2 * HOUR, every=60)
    assert (steps(daemon), daemon.decision.reason) == (["resize Rescue"], Reason.MODE_IN_PLACE)


def test_no_eviction_where_other_admission_has_rewritten_a_birth():
    world, daemon = warm(GUARANTEED, Use(20, 90 * MI), static=(CPU,))
    daemon.policy, daemon.record.birth_rewritten = policy(min_allowed=LARGER), True
    world.run(120)
    assert (daemon.births, daemon.decision.reason) == (0, Reason.REPLACEMENT_NOT_BETTER)
    daemon.record.birth_rewritten = False
    world.run(120)
    assert daemon.births == 1
