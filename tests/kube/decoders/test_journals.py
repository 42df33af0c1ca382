import pytest

from agent.model.harm import MOST_CHANGES, MOST_HARMS
from tests.fleet.history.months import Machine, entry
from tests.kube.objects import TIME

HARM = {"kind": "Crash", "firstAt": TIME, "lastAt": TIME}
CHANGE = {"reason": "Grow", "firstAt": TIME, "lastAt": TIME}


@pytest.mark.parametrize(
    ("journal", "is_read"),
    [
        ({"harms": [HARM] * MOST_HARMS, "changes": [CHANGE] * MOST_CHANGES}, True),
        ({"harms": [HARM] * (MOST_HARMS + 1)}, False),
        ({"changes": [CHANGE] * (MOST_CHANGES + 1)}, False),
        ({"harms": [HARM | {"kind": "Unheard"}]}, False),
        ({"harms": [HARM | {"count": 10**18}]}, False),
    ],
)
def test_a_journal_that_cannot_be_read_is_unknown_and_leaves_the_entry(journal, is_read):
    _, report = Machine("node", entry(64, watchedAt=TIME, **journal)).parsed()
    [daemon] = report.spec.daemons
    assert daemon.recommended
    assert {bool(daemon.harms), bool(daemon.changes), bool(daemon.watched_at)} == {is_read}
