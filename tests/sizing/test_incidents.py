"""An incident is covered while it lasts, and is not need."""

import pytest
from msgspec.structs import replace

from agent.fleet.history.day import needed_limits, needed_requests
from agent.model.quantity import DAY, HOUR, MEMORY, MI
from agent.model.reason import Reason
from agent.sizing.reserve import Reserve
from agent.sizing.usage.demand import Demand
from tests.sizing.builders import pod, policy
from tests.sizing.model_node import Use
from tests.sizing.test_situations import limit, request, running


def at_rest(memory="32Mi", **fields):
    world, daemon = running(pod(cpu="10m", memory=memory), Use(9, 20 * MI), policy(**fields))
    world.run(3 * HOUR, every=1200)
    return world, daemon


def stall(world, daemon, to=800, after=20):
    """Yields after each sample of a backlog that builds for four minutes."""
    for sample in range(1, 25):
        daemon.uses["main"].memory = (20 + (to - 20) * sample // 24) * MI
        world.run(10)
        yield daemon.uses["main"].memory / MI
    daemon.uses["main"].memory = after * MI


def need(daemon):
    return daemon.record.report.need["main"][MEMORY] / MI


def test_a_stall_is_covered_and_given_back_within_hours_and_never_reported_as_need():
    world, daemon = at_rest()
    before = request(daemon)
    for used in stall(world, daemon):
        assert (request(daemon) > used, need(daemon)) == (True, before)
    world.run(HOUR, every=600)
    assert (request(daemon) > 800, need(daemon), daemon.decision.reason) == (True, before, Reason.AFTER_BURST)
    world.restart_agent()
    world.run(1.5 * HOUR, every=600)
    assert (request(daemon), need(daemon), daemon.decision.reason) == (before, before, Reason.RIGHT_SIZED)


@pytest.mark.parametrize("memory", ["32Mi", "32Mi/256Mi", "32Mi/128Mi"], ids=["no limit", "rescued", "killed"])
def test_what_a_template_is_advised_from_never_has_the_incident(memory):
    world, daemon = at_rest(memory, reserve_percent=50)

    def advised():
        return needed_requests(daemon.record.report, "main"), needed_limits(daemon.record.report, "main")

    before = advised()
    for _ in stall(world, daemon):
        assert advised() == before
        if daemon.kills:
            break
    daemon.uses["main"].memory = 20 * MI
    for _ in range(20):
        world.run(600, every=600)
        assert advised() == before
    assert daemon.record.report.incident["main"][MEMORY] > 400 * MI


def test_what_stays_after_a_stall_is_need():
    world, daemon = at_rest()
    list(stall(world, daemon, after=60))
    world.run(3 * HOUR, every=600)
    assert 60 < request(daemon) < 80


@pytest.mark.parametrize(("peak", "fields"), [(400, {}), (200, {"allow_limits_below_template": True})])
def test_afterwards_the_limit_is_the_templates(peak, fields):
    world, daemon = at_rest("32Mi/256Mi", **fields)
    daemon.uses["main"].memory = 20 * MI
    world.climb(daemon, peak * MI, 5 * MI)
    world.run(20)
    daemon.uses["main"].memory = 20 * MI
    world.run(4 * HOUR, every=600)
    assert (daemon.kills, request(daemon) < 32, limit(daemon)) == (0, True, 256)


def test_a_kill_in_an_incident_holds_the_limit_and_not_the_request():
    world, daemon = at_rest("32Mi/256Mi", max_limit={"memory": "300Mi"})
    for _ in stall(world, daemon):
        if daemon.kills:
            break
    daemon.uses["main"].memory = 20 * MI
    world.run(4 * HOUR, every=600)
    assert (daemon.kills, request(daemon) < 32, limit(daemon)) == (1, True, 300)


def covered(*stretches, warmup=HOUR):
    """Each stretch is of seconds at a default warm-up, and MiB."""
    demand, now, step = Demand(MEMORY), 0, warmup / 12
    for seconds, mebibytes in stretches:
        for _ in range(seconds // 300):
            demand.observe(now := now + step, mebibytes * MI, step, warmup)
    return demand.latest


QUIET, SPIKE, LATER = (DAY, 50), (300, 1200), (3 * HOUR, 50)
BURSTS = {
    "a single one": ((QUIET, SPIKE, LATER), 50),
    "one that comes in two waves": ((QUIET, SPIKE, (HOUR, 50), SPIKE, LATER), 50),
    "one that recurs": ((QUIET, SPIKE, QUIET, SPIKE, LATER), 1200),
    "an hourly one": ((QUIET, *[SPIKE, (HOUR, 50)] * 5, LATER), 1200),
    "two that are far apart": ((QUIET, SPIKE, (9 * DAY, 50), SPIKE, LATER), 50),
    "one that lasts": ((QUIET, (2 * HOUR, 1200), LATER), 1200),
    "an ordinary spike": ((QUIET, (300, 390), LATER), 390),
    "one in the warm-up": (((600, 50), SPIKE, LATER), 1200),
}


@pytest.mark.parametrize("warmup", [HOUR, 60])
@pytest.mark.parametrize(("stretches", "mebibytes"), BURSTS.values(), ids=BURSTS)
def test_only_a_single_short_burst_far_above_the_rest_is_left_out(stretches, mebibytes, warmup):
    estimate = covered(*stretches, warmup=warmup)
    assert (estimate.seen, estimate.peak) == (mebibytes * MI, mebibytes * MI)


def test_an_incident_is_burst_room_within_the_template():
    reserve, estimate = (
        Reserve(percent=50, most=1000 * MI, authored=1000 * MI, busiest=900 * MI),
        covered(QUIET, SPIKE, LATER),
    )
    assert reserve.around(replace(estimate, incident=0)).target < 120 * MI
    assert reserve.around(estimate).target == pytest.approx((estimate.target + 1000 * MI) / 2)
