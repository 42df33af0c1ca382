import pytest

from agent.fleet.policy_status import Findings, PolicyStatus, next_status, take_census
from agent.model.control import Orders, Pause, Pin
from agent.model.pod import Workload
from agent.model.policy import FleetStatus, UpdateMode, Vpa
from agent.model.quantity import CPU
from tests.fleet.builders import LOGS, NOW, entry, fleet, policy, report


def status_of(subject, current=None, written_ago=0, now=NOW, **cluster):
    known = fleet(**{"policies": subject} | cluster)
    findings = Findings(census=take_census(known, subject.target, NOW))
    due = next_status(subject, current or PolicyStatus(), known, findings, written_ago, now)
    return due and due[0]


KRUISE = Workload("ns", "daemonset.apps.kruise.io/logs")
REPORTED = {"reports": report(entry(daemon_set=KRUISE.name))}
NAMED = {"namespace": "ns", "daemon_set": "logs"}
RIVALS = [policy(), policy(name="other")]


@pytest.mark.parametrize(
    ("subject", "cluster", "expected", "said"),
    [
        (policy(), {}, ("True", "Active"), "ns/logs"),
        (policy(mode=UpdateMode.OFF), {"vpas": Vpa("ns", "v", LOGS, True)}, ("True", "ModeOff"), "recommending"),
        (policy(error="spec.x: bad"), {}, ("False", "InvalidPolicy"), "spec.x: bad"),
        (policy(), {"daemon_sets": None}, ("False", "TargetNotFound"), "ns/logs"),
        (policy(), {"vpas": Vpa("ns", "v", LOGS, True)}, ("False", "Conflict"), "VerticalPodAutoscaler v"),
        (policy(), {"control": Orders((Pause(),))}, ("True", "Paused"), "daemonfit resume"),
        (policy(), {"control": Orders((Pause(**NAMED, reason="INC-7"),))}, ("True", "Paused"), "INC-7"),
        (policy(), {"control": Orders((Pause(namespace="ns", daemon_set="other"),))}, ("True", "Active"), "ns/logs"),
        (policy(), {"control": Orders(pins=(Pin(**NAMED),))}, ("True", "Pinned"), "resume ns/logs"),
        (policy(target=KRUISE), {}, ("False", "TargetNotFound"), "no agent reports"),
        (policy(target=KRUISE), REPORTED, ("True", "InPlaceOnly"), "neither evicted nor sized at birth"),
        (policy(target=KRUISE, mode=UpdateMode.INITIAL), REPORTED, ("False", "InPlaceOnly"), "Initial"),
        (RIVALS[0], {"policies": RIVALS}, ("False", "Conflict"), "SizingPolicy other"),
        (RIVALS[1], {"policies": RIVALS}, ("False", "Conflict"), "SizingPolicy logs"),
    ],
)
def test_ready_says_whether_the_policy_is_followed(subject, cluster, expected, said):
    ready = status_of(subject, **cluster).conditions[0]
    assert (ready.status, ready.reason) == expected
    assert said in ready.message


def test_ignored_fields_are_named():
    ignored = status_of(policy(ignored_fields=("spec.recommenders",))).conditions[1]
    assert (ignored.type, ignored.status, ignored.message) == ("IgnoredFields", "True", "no effect: spec.recommenders")


def test_nothing_is_written_when_nothing_changed():
    assert status_of(policy(), status_of(policy()), written_ago=10**6, now=NOW + 10**6) is None


def test_a_new_generation_is_written_at_once_and_keeps_transition_times():
    first = status_of(policy())
    second = status_of(policy(generation=2), first, now=NOW + 5)
    assert (second.observed_generation, second.conditions) == (2, first.conditions)


def test_counts_wait_unless_they_leave_zero():
    first, more = status_of(policy()), [report(), report(entry(), entry(), name="b")]
    assert status_of(policy(), first, written_ago=599, reports=more) is None
    assert status_of(policy(), first, written_ago=600, reports=more).nodes == 2
    unfit = report(entry(template_fits=False))
    assert status_of(policy(), first, written_ago=15, reports=unfit).nodes_where_template_does_not_fit == 1


@pytest.mark.parametrize(
    ("tight_nodes", "known", "expected"), [(3, (), ()), (4, (), (CPU,)), (2, (CPU,), (CPU,)), (1, (CPU,), ())]
)
def test_a_fleet_is_tight_when_many_of_its_nodes_are_and_does_not_flap(tight_nodes, known, expected):
    subject = policy(fleet=FleetStatus(tight=known))
    reports = [report(entry(tight=(CPU,) if number < tight_nodes else ()), name=str(number)) for number in range(10)]
    cluster = fleet(policies=subject, reports=reports)
    _, shared = next_status(subject, PolicyStatus(), cluster, Findings(census=take_census(cluster, LOGS, NOW)), 0, NOW)
    assert shared.tight == expected
