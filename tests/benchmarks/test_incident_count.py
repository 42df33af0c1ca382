"""The incident benchmark tells causes and bystanders apart, and each of its targets can be missed."""

from collections import Counter
from dataclasses import replace
from math import inf

import pytest

from benchmarks.incident.count import Cause, Counts, End, Harm, Life, Recording, Tally, Traffic, count
from benchmarks.incident.course import Course, Figures, Reading
from benchmarks.incident.report import keep, kept_counts, seed_table
from benchmarks.incident.script import KINDS, LARGE, SIDES, SMALL, Trouble, phases, quiet_load, write_script
from benchmarks.incident.targets import verdicts, verdicts_against

OURS, TWIN = map(SMALL.node, SIDES)
NODES = [kind.node(side) for kind in KINDS for side in SIDES]


def reading(time, held, node=OURS, limit=200, node_room=500, request=100, cpu_seconds=0):
    return Reading(time, node, "logs", held, held, request, limit, node_room, cpu_seconds, 50)


def daemon(node=OURS, killed_at=None, exit_code=137, **more):
    ends = {"container": End(killed_at, exit_code)} if killed_at else {}
    return Life("logs-a", node, "logs", is_application=False, request=100, placed=0, ends=ends, **more)


def record(*lives, readings=(), **more):
    """Its incidents start at 100 and 200."""
    return Recording(
        write_script(1),
        began=0,
        settled=100,
        incident_starts=[100, 200],
        ended=300,
        lives=dict(enumerate(lives)),
        readings=[*(reading(50, 10, node) for node in NODES), *readings],
        traffic={node: [Traffic(300, 1000, 0, 5000, 0, 0, leaking=False, warm=True)] for node in NODES},
        **more,
    )


def harms(recording):
    return [(harm.cause, harm.is_bystander) for harm in count(recording).tallies[OURS].harms]


@pytest.mark.parametrize(
    ("life", "readings", "expected"),
    [
        (daemon(killed_at=150), [reading(149, 190), reading(150.9, 3)], (Cause.OWN_LIMIT, False)),
        (daemon(killed_at=150), [reading(149, 190, node_room=2)], (Cause.NODE_MEMORY, True)),
        (daemon(killed_at=150), [reading(149, 190, limit=inf)], (Cause.NODE_MEMORY, True)),
        (daemon(killed_at=150), [reading(149, 63, limit=64)], (Cause.OWN_LIMIT, True)),
        (daemon(killed_at=150, failed_probes=[(148, 148)]), [reading(149, 20)], (Cause.PROBE, True)),
        (daemon(killed_at=150, failed_probes=[(148, 148)]), [reading(149, 199)], (Cause.PROBE, False)),
        (daemon(killed_at=150, failed_probes=[(110, 110)]), [reading(149, 199)], (Cause.OWN_LIMIT, False)),
        (daemon(killed_at=150, exit_code=1), [], (Cause.OTHER, True)),
        (daemon(gone=150), [], (Cause.EVICTION, True)),
        (daemon(gone=150), [reading(160, 199, TWIN)], (Cause.EVICTION, False)),
        (daemon(gone=150), [reading(140, 300, limit=400)], (Cause.EVICTION, False)),
        (daemon(gone=250), [reading(160, 199, TWIN)], (Cause.EVICTION, True)),
        (daemon(gone=150), [reading(160, 199, LARGE.node("without"))], (Cause.EVICTION, True)),
    ],
)
def test_a_harm_has_a_cause_and_is_a_bystanders_unless_the_incident_reached_the_templates_limit(
    life, readings, expected
):
    assert harms(record(life, readings=readings)) == [expected]


def test_applications_count_for_as_long_as_they_were_placed():
    stays, leaves = (Life(n, OURS, n, True, 400, placed=10, gone=gone) for n, gone in (("a", inf), ("b", 150)))
    recording = record(stays, leaves)
    tally = count(recording).tallies[OURS]
    assert (tally.placed, tally.unrequested) == (500, SMALL.mebibytes - 900)
    assert harms(recording) == [(Cause.EVICTION, True)]


def test_a_daemon_whose_outage_never_ends_is_missing():
    outages = {(OURS, "logs"): [(110, 120), (290, inf)], (OURS, "proxy"): [(130, 135)]}
    tally = count(record(outages=outages)).tallies[OURS]
    assert (tally.downtime, tally.missing) == (25, ["logs"])


def test_kept_counts_read_back(tmp_path):
    recording = record(daemon(gone=150), outages={(OURS, "logs"): [(150, inf)]})
    keep(tmp_path / "run/seed-1", recording, count(recording), {})
    assert kept_counts(tmp_path) == [count(recording)]


def test_a_daemons_course_is_printed_from_what_was_kept(tmp_path):
    readings = [
        reading(98, 12, request=20),
        reading(110, 150, request=20, cpu_seconds=1),
        reading(120, 250, request=160, limit=400, cpu_seconds=4),
        reading(125, 30, request=160, cpu_seconds=4),
        reading(210, 170, request=160, cpu_seconds=5),
        reading(260, 5, request=160),  # A new pod, after a gap.
        reading(110, 150, TWIN),
        reading(112, 10, TWIN),
    ]
    writes = Counter({(OURS, "pods/resize"): 4, (OURS, "events"): 2})
    recording = record(readings=readings, resizes=Counter({(OURS, "logs"): 3}), writes=writes)
    keep(tmp_path, recording, count(recording), {})
    lines = seed_table(*kept_counts(tmp_path)).splitlines()
    assert "| logs | small | 100 (200) | 12/20 | 250/160 (400) | 170/160 | down | 15 (2) |" in lines
    assert "| logs | small | 50 | 0/50 | 200/50 | 0/50 | down | 3 |" in lines
    assert {"| The agent's API writes | 6 | 0 | 0 | 0 |", "| Of those: events | 2 | 0 | 0 | 0 |"} < set(lines)


KILL = Harm(0, "logs", Cause.OWN_LIMIT, is_application=False, is_bystander=False)
APPLICATION = Harm(0, "app-01", Cause.NODE_MEMORY, is_application=True, is_bystander=True)
PROBE = Harm(0, "proxy", Cause.PROBE, is_application=False, is_bystander=True)
TEMPLATES, USE = {"memcached": 300, "logs": 800}, {"memcached": 30, "logs": 70}
SIZED = {"memcached": 100, "logs": 686, "agent": 64}
"""Exactly a quarter of the gap, and two thirds of the cache's request."""


def run(ours=(), twin=(), seed=1):
    """The large nodes are as the small ones would be without these changes."""
    plain = Tally(1000, 0, 5000, 0, [], 0, [], 500, 6, TEMPLATES, USE, TEMPLATES, 0)
    sized = replace(plain, quiet_requests=SIZED)
    tallies = (replace(sized, **dict(ours)), replace(plain, **dict(twin)), sized, plain)
    return Counts(seed, "", dict(zip(NODES, tallies, strict=True)))


def missed(*runs):
    names = ("requests", "bystanders", "kills", "lines", "freed", "cache", "back")
    return [name for name, verdict in zip(names, verdicts(list(runs)), strict=True) if not verdict.met]


@pytest.mark.parametrize(
    ("ours", "twin", "expected"),
    [
        ({}, {}, []),
        ({"failed_requests": 3}, {"failed_requests": 3}, []),
        ({"failed_requests": 4}, {"failed_requests": 3}, ["requests"]),
        ({"harms": [APPLICATION]}, {"harms": [APPLICATION]}, []),
        ({"harms": [APPLICATION]}, {"harms": [replace(APPLICATION, workload="app-02")]}, ["bystanders"]),
        ({"harms": [PROBE]}, {"harms": [KILL, KILL]}, ["bystanders"]),
        ({"harms": [KILL]}, {"harms": [KILL, PROBE]}, []),
        ({"harms": [KILL, KILL]}, {"harms": [KILL] * 3}, ["kills"]),
        ({"lost_lines": 10}, {"lost_lines": 10}, []),
        ({"lost_lines": 11}, {"lost_lines": 10}, ["lines"]),
        ({"quiet_requests": SIZED | {"agent": 65}}, {}, ["freed"]),
        ({"quiet_requests": SIZED | {"memcached": 101, "logs": 600}}, {}, ["cache"]),
        ({"missing": ["agent"]}, {}, ["back"]),
    ],
)
def test_each_target_can_be_missed(ours, twin, expected):
    assert missed(run(ours, twin)) == expected


@pytest.mark.parametrize(("resizes", "seconds", "met"), [(10, 5, [True, True]), (11, 6, [False, False])])
def test_another_version_is_compared_in_the_seeds_that_both_played(resizes, seconds, met):
    def played(resizes, seconds, seed=1):
        courses = {"logs": Course(Figures(0, 100, None, 0, 50), [], resizes, seconds)}
        return run({"resizes": resizes, "courses": courses}, seed=seed)

    ours, theirs = [played(resizes, seconds), played(99, 99, seed=2)], [played(20, 4), played(40, 6), played(99, 99, 3)]
    assert [verdict.met for verdict in verdicts_against(ours, theirs)] == met


def test_another_seed_makes_up_for_kills_and_lines_but_not_for_a_bystander():
    harmed = {"failed_requests": 1, "lost_lines": 5, "harms": [APPLICATION, KILL]}
    worse = {"failed_requests": 9, "lost_lines": 9, "harms": [APPLICATION, KILL, KILL]}
    assert missed(run(ours=harmed), run(twin=worse, seed=2)) == ["requests", "bystanders"]


@pytest.mark.parametrize("seed", range(10, 30))
def test_every_script_overfills_its_nodes_and_has_several_troubles_at_once(seed):
    script = write_script(seed)
    assert script == write_script(seed)
    (several,) = write_script(seed, short=True).incidents
    assert len(several) >= 3 and several in script.incidents
    for kind in KINDS:
        applications = script.applications[kind.name]
        assert sum(each.request for each in applications) > kind.mebibytes
        assert all(0.9 <= each.use / each.request < 1 for each in (*applications, *script.latecomers))
        assert phases(several, kind)[-1][1] == quiet_load(kind)


def test_a_stall_queues_up_the_lines_of_a_longer_one():
    (_, rising), (seconds, held), _ = phases({Trouble.LOG_STALL: 1}, SMALL)
    assert rising.application_lines * seconds == pytest.approx(170_000)
    assert rising.logs_stalled and held.logs_stalled
