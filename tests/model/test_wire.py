"""Records survive the trip through the API."""

import json
from datetime import datetime
from time import tzset

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.model.quantity import CPU, MEMORY, MI, RESOURCES
from agent.model.report import DaemonReport, Disruption, DisruptionRequest, Grant
from agent.model.size import Size, Sizes
from agent.model.wire import decode_wire, format_time, from_wire, parse_time, to_wire
from tests.model.fuzzing import EDITS, VALUES, edited, outcome, seeded

AMOUNTS = st.dictionaries(st.sampled_from(RESOURCES), st.integers(0, 2**63 - 1))
# A container may have a name that the wire format gives a meaning to elsewhere.
SIZES = st.dictionaries(st.sampled_from(["main", "cpu", "memory", "usedAt"]), st.builds(Size, AMOUNTS, AMOUNTS))
TIMES = st.integers(0, 4 * 10**12).map(lambda milliseconds: milliseconds / 1000)
NAMES = dict.fromkeys(("namespace", "daemon_set", "pod", "pod_uid"), st.text(max_size=5))
ACTIONS = st.sampled_from(Disruption)
REQUESTS = st.none() | st.builds(DisruptionRequest, ACTIONS, SIZES)
RECORDS = st.one_of(
    st.builds(DaemonReport, **NAMES, birth=SIZES, spare=AMOUNTS, template_fits=st.booleans(), request=REQUESTS),
    st.builds(Grant, **NAMES, action=ACTIONS, sizes=SIZES, granted_at=TIMES, expires_at=TIMES, used_at=TIMES),
)


@settings(derandomize=True, deadline=None, database=None)
@given(RECORDS)
def test_round_trip(record):
    assert from_wire(json.loads(json.dumps(to_wire(record))), type(record)) == record


def test_quantities_and_times_are_text():
    sizes = {"main": Size({CPU: 250, MEMORY: 64 * MI})}
    grant = Grant(
        namespace="ns",
        daemon_set="logs",
        pod="p",
        pod_uid="u",
        action=Disruption.EVICT,
        sizes=sizes,
        granted_at=1.5,
        expires_at=2,
    )
    assert to_wire(grant) == {
        "namespace": "ns",
        "daemonSet": "logs",
        "pod": "p",
        "podUid": "u",
        "action": "Evict",
        "sizes": {"main": {"requests": {"cpu": "250m", "memory": "64Mi"}}},
        "grantedAt": "1970-01-01T00:00:01.500Z",
        "expiresAt": "1970-01-01T00:00:02.000Z",
    }


def test_a_misfit_is_named():
    with pytest.raises(ValueError, match="requests"):
        from_wire({"requests": []}, Size)


@seeded(200)
@given(
    st.datetimes() | st.sampled_from([datetime.min, datetime.max]),
    st.sampled_from(["", "Z", "+23:59", "-01:00"]),
    st.just([]) | EDITS,
)
def test_a_time_that_is_read_can_be_written_back(moment, zone, edits):
    text = edited((moment.isoformat() + zone).encode(), edits).decode(errors="replace")
    if not isinstance(time := outcome(parse_time, text), ValueError):
        assert parse_time(format_time(time)) == pytest.approx(time, rel=0, abs=0.002)


@seeded()
@given(st.sampled_from(["cpu", "usedAt", "other"]), VALUES)
def test_any_template_annotation_gives_sizes_or_a_value_error(key, value):
    for data in (value, {key: value}, {"main": {key: value}}, {"main": {"requests": {key: value}}}):
        if not isinstance(sizes := outcome(from_wire, data, Sizes), ValueError):
            assert from_wire(to_wire(sizes), Sizes) == sizes
            assert all(0 <= amount < 2**63 for size in sizes.values() for amount in size.requests.values())


@pytest.mark.parametrize("time", ["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59.999999Z", 1e30])
def test_a_time_that_could_not_be_written_back_is_refused(time):
    with pytest.raises(ValueError, match=r"outside the years|not a time"):
        from_wire({"usedAt": time}, dict[str, float])


def test_a_time_without_a_zone_does_not_follow_the_machines(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5")
        tzset()
        time = parse_time("1970-01-01T00:00:00")
    tzset()
    assert time == 0


@pytest.mark.parametrize("message", ['"cpu":"1"', 'so "memory": 2, "usedAt": "never"', '\\"cpu\\":1\\', 'At":"'])
def test_text_that_looks_like_a_quantity_or_a_time_stays_text(message):
    entry = DaemonReport(namespace="cpu", daemon_set="usedAt", pod="memory", pod_uid="", message=message, held={CPU: 1})
    for indent in (None, 1):
        assert decode_wire(json.dumps(to_wire(entry), indent=indent).encode(), DaemonReport) == entry


def test_a_bare_number_is_a_quantity_too():
    assert decode_wire(b'{"requests": {"cpu" : 1.5, "memory": 1e3}}', Size) == Size({CPU: 1500, MEMORY: 1000})
    for odd in (b"-1", b"true", b'"1\\n"', b"[1]"):
        with pytest.raises(ValueError, match=r"quantity|Expected"):
            decode_wire(b'{"requests": {"cpu": %s}}' % odd, Size)
