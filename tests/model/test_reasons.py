import re

import pytest

from agent.model.reason import Kind, Reason, kind_of, reasons
from tests.docs.reasons import ALERTS, GENERATED


@pytest.mark.parametrize("path", GENERATED, ids=lambda path: path.name)
def test_the_generated_files_follow_the_table(path):
    assert path.read_text() == GENERATED[path](), "run `make generate`"


def test_whatever_caps_or_fails_is_in_an_alert():
    alerted = set("|".join(re.findall(r'reason=~"([^"]*)"', ALERTS.read_text())).split("|"))
    assert Reason.START_FAILED in alerted
    assert reasons(Kind.CAPPED, Kind.FAILING) <= alerted


def test_a_reason_from_another_version_has_no_kind():
    assert kind_of("MaxLimit") == Kind.CAPPED
    assert kind_of("Maintenance") is None
