"""Births and grants under the orders for one DaemonSet."""

import pytest
from msgspec.structs import replace

from agent.fleet.birth.site import Site
from agent.fleet.disruption import Eviction, Inspection, asks_in, eviction_denial, screen, verify
from agent.model.control import Orders, Pause, Pin
from agent.model.pod import OomKill
from agent.model.policy import Boost
from agent.model.quantity import CPU, MEMORY, MI
from agent.model.reason import Reason
from agent.model.size import Size
from tests.fleet.builders import NODE, NOW, asking, entry, fleet, grant, memory, pod, policy, report, sized, sizes

LOGS = {"namespace": "ns", "daemon_set": "logs", "since": NOW, "id": "1"}
PAUSED, RESCUING = Orders((Pause(**LOGS),)), Orders((Pause(**LOGS, keep_rescue=True),))
ANOTHER = Orders((Pause(**LOGS | {"daemon_set": "other"}),))


def pinned(mib, **fields):
    return Orders(pins=(Pin(**LOGS, sizes={"main": Size(memory(mib))}, **fields),))


def following(daemon):
    whole = report(daemon)
    return replace(whole, spec=replace(whole.spec, orders=("1",)))


BIRTHS = {
    "a pause": (fleet(control=PAUSED), None),
    "another's pause": (fleet(control=ANOTHER), sizes(400)),
    "rescues kept, and no boost": (fleet(control=RESCUING, policies=policy(boost=Boost(3))), sizes(400)),
    "rescues kept, and none made": (fleet(control=RESCUING, reports=report(entry(birth={}))), None),
    "a pin that the agent has not seen": (fleet(control=pinned(200), policies=None), sizes(200)),
    "a pin beyond the reported room": (fleet(control=pinned(1500), policies=None), sizes(400)),
    "a pin on another node": (fleet(control=pinned(200, node="b"), policies=None), None),
    "a pin beyond maxAllowed": (
        fleet(control=pinned(300), policies=policy({"max_allowed": memory(150)}, boost=Boost(3))),
        sizes(300),
    ),
    "a pin that the agent has fitted": (
        fleet(control=pinned(1500), reports=following(entry(birth=sizes(400, 600)))),
        sizes(400, 600),
    ),
    "a report that asks for more than the pin": (
        fleet(control=pinned(200), policies=None, reports=following(entry(birth=sizes(400)))),
        sizes(200),
    ),
}


@pytest.mark.parametrize(("known", "expected"), BIRTHS.values(), ids=BIRTHS)
def test_a_replacement(known, expected):
    assert sized(pod(), known) == expected


@pytest.mark.parametrize(("mib", "gets"), [(1000, 1000), (3000, 2048)])
def test_a_nodes_first_pod_is_born_pinned_as_far_as_there_is_room(mib, gets):
    known = fleet(control=pinned(mib), policies=None, reports=None, nodes=NODE)
    born = sized(pod(), known, site=Site.imagine(NODE, ()))["main"]
    assert born == Size({CPU: 10, MEMORY: gets * MI}, memory(gets))


DOWN = pod(container={"running": False, "oom_kill": OomKill("id", NOW)}, ready=False)


@pytest.mark.parametrize(
    ("orders", "subject", "reason"),
    [(PAUSED, DOWN, Reason.PAUSED), (RESCUING, pod(), Reason.PAUSED), (RESCUING, DOWN, None), (ANOTHER, pod(), None)],
)
def test_a_grant(orders, subject, reason):
    known = fleet(control=orders, reports=report(asking()))
    (ask,) = asks_in(known.reports["a"])
    hold = screen(ask, known, (), NOW) or verify(ask, known, Inspection(NODE, (subject,), webhooks_work=True))
    assert (hold and hold.reason) == reason


@pytest.mark.parametrize(("subject", "reason"), [(pod(), Reason.NO_POLICY), (DOWN, None)])
def test_without_a_policy_a_pin_gets_a_grant_only_for_a_pod_that_is_down(subject, reason):
    known = fleet(control=pinned(400), policies=None, reports=report(asking()))
    (ask,) = asks_in(known.reports["a"])
    hold = screen(ask, known, (), NOW) or verify(ask, known, Inspection(NODE, (subject,), webhooks_work=True))
    assert (hold and hold.reason) == reason


@pytest.mark.parametrize(("orders", "denied"), [(PAUSED, True), (RESCUING, True), (ANOTHER, False)])
def test_a_pause_voids_an_earlier_grant(orders, denied):
    known = fleet(control=orders, reports=report(grants=grant()))
    assert bool(eviction_denial(Eviction("ns", "logs-a", "old", "a"), known, NOW)) == denied
