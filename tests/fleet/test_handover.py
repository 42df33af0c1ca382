"""What a DaemonSet has learned outlasts a change of its policy."""

import pytest

from agent.fleet.conditions import Condition, after_uninstall
from agent.fleet.policy_status import Findings, PolicyStatus, next_status
from agent.model.policy import FleetStatus, ShrinkStop
from agent.model.wire import format_time
from tests.fleet.builders import NOW, fleet, memory, policy

STOP = ShrinkStop(message="pods restarted", stopped_at=NOW - 60, policy_generation=3)
LEARNED = FleetStatus(shrink_stop=STOP, reference={"main": memory(200)})


def generated(source="default", generation=3):
    return policy(name="logs-generated", generated_by=source, generation=generation, has_status=True, fleet=LEARNED)


def test_an_own_policy_takes_over_the_status_and_meets_no_conflict():
    own = policy(name="mine")
    both = fleet(policies=[generated(), own])
    status, shared = next_status(own, PolicyStatus(), both, Findings(), 0, NOW)
    assert status.conditions[0].reason == "Active"
    assert (shared.reference, shared.shrink_stop.policy_generation) == (LEARNED.reference, own.generation)
    assert next_status(generated(), PolicyStatus(), both, Findings(), 0, NOW) is None


@pytest.mark.parametrize(("source", "stopped"), [("default", False), ("other", True)])
def test_an_edit_ends_a_shrink_stop_and_a_move_does_not(source, stopped):
    moved = generated(source, generation=4)
    current = PolicyStatus(observed_generation=3, generated_by="default")
    status, shared = next_status(moved, current, fleet(policies=moved), Findings(), 0, NOW)
    assert status.generated_by == source
    assert (shared.shrink_stop and shared.shrink_stop.policy_generation) == (4 if stopped else None)


def test_an_install_after_an_uninstall_is_ready_at_once():
    first, _ = next_status(policy(), PolicyStatus(), fleet(), Findings(), 0, NOW)
    marked = after_uninstall(first.conditions, NOW + 10)
    assert (marked[0].status, marked[0].reason, marked[1:]) == ("False", "Uninstalled", first.conditions[1:])
    again, _ = next_status(policy(), PolicyStatus(1, marked), fleet(), Findings(), 0, NOW + 20)
    assert again.conditions[0] == Condition(
        "Ready", "True", "Active", first.conditions[0].message, format_time(NOW + 20)
    )
