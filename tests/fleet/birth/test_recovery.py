import json

import pytest

from agent.fleet.birth.recovery import is_due_for_replacement, is_stuck, still_stands, withdraw
from agent.model.pod import TEMPLATE_ANNOTATION
from agent.model.wire import to_wire
from tests.fleet.builders import NOW, entry, pod, report, sizes, withdrawal


def pending(request=400, **fields):
    annotations = {TEMPLATE_ANNOTATION: json.dumps(to_wire(sizes(100)))}
    return pod(sizes(request), **{"uid": "stuck", "unschedulable_since": NOW - 60, "annotations": annotations} | fields)


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        (pending(), True),
        (pending(unschedulable_since=NOW - 59), False),
        (pending(unschedulable_since=None), False),
        (pending(terminating=True), False),
        (pending(50), False),
        (pending(annotations={}), False),
        (pending(annotations={TEMPLATE_ANNOTATION: "[[["}), False),
        (pending(annotations={TEMPLATE_ANNOTATION: '{"main": 3}'}), False),
    ],
)
def test_only_a_pod_that_was_enlarged_and_has_waited_is_stuck(candidate, expected):
    assert is_stuck(candidate, 60, NOW) == expected


@pytest.mark.parametrize(
    ("last_ran", "expected"), [(sizes(200), sizes(200)), (sizes(400), {}), (sizes(450), {}), ({}, {})]
)
def test_the_replacement_gets_the_last_size_that_ran_if_that_is_smaller(last_ran, expected):
    assert withdraw(pending(), report(entry(applied=last_ran)), NOW) == withdrawal(sizes=expected, withdrawn_at=NOW)


def test_replacements_end_at_the_template():
    first = withdrawal(sizes=sizes(200))
    assert withdraw(pending(), report(withdrawals=first), NOW) is None
    second = withdraw(pending(200, uid="second"), report(withdrawals=first), NOW)
    assert (second.pod_uid, second.sizes) == ("second", {})
    assert withdraw(pending(uid="third"), report(withdrawals=second), NOW) is None


def test_a_pod_is_replaced_only_after_its_withdrawal_has_spread():
    assert is_due_for_replacement(pending(), report(withdrawals=withdrawal()), NOW)
    assert not is_due_for_replacement(pending(), report(withdrawals=withdrawal(withdrawn_at=NOW)), NOW)
    assert not is_due_for_replacement(pending(uid="second"), report(withdrawals=withdrawal()), NOW)
    assert not is_due_for_replacement(pending(), report(), NOW)


@pytest.mark.parametrize(
    ("reported", "on_node", "later", "stands"),
    [
        ("old", [], 0, True),
        ("old", [pod(created_at=NOW - 999)], 0, True),
        ("old", [pod(uid="new", created_at=NOW)], 0, True),
        ("new", [pod(uid="new", created_at=NOW)], 0, False),
        ("stuck", [pod(uid="stuck", created_at=NOW - 99)], 0, False),
        ("old", [], 3600, False),
    ],
)
def test_a_withdrawal_stands_until_a_new_pod_is_reported(reported, on_node, later, stands):
    assert still_stands(withdrawal(), report(entry(pod_uid=reported)), on_node, NOW + later) == stands
