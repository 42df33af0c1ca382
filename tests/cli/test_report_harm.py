"""Harm leads `daemonfit report`, and its page shows an incident."""

import re
import time

import pytest
from msgspec.structs import replace

from agent.coordinator.analysis import NODE_POOLS
from agent.fleet.history.day import HarmSeries, Levels, Moment, Timeline
from agent.model.harm import Harm
from agent.model.wire import format_time
from tests.cli.fake_cluster import sizer
from tests.cli.test_export import exported
from tests.cli.test_report import Page
from tests.cli.test_report_answers import document, text
from tests.fleet.history.months import DAY, Machine, daemon_set, entry, keeping, machines, recorded, serve

SINCE = [(), ("--since=7d",)]


def watched(need, *harms, **more):
    return entry(need, watchedAt=format_time(time.time() - DAY), harms=harms, **more)


def harm(kind, count=1, ago=60, **flags):
    at = format_time(time.time() - ago)
    return {"kind": kind, "count": count, "firstAt": at, "lastAt": at, **flags}


def after_an_outage(fake, ago=60):
    """A shrunk proxy fails its probes on one node, and an agent that daemonfit never sized dies of a full heap."""
    blamed = {"sized": True, "shrunk": True, "suspect": True}
    hurt = watched(50, harm("FailedProbe", 3, ago, **blamed), harm("UndoneShrink", 1, ago, **blamed), sized=True)
    fleet = [Machine(f"node-{n}", watched(50, applied=280), watched(50, name="heap")) for n in range(9)]
    fleet.append(Machine("full", hurt, watched(50, harm("Crash", 2, ago), name="heap", kills=7)))
    sets = [daemon_set(), daemon_set(name="heap")]
    serve(fake, fleet, [recorded(days_ago, fleet, sets) for days_ago in (2, 1, 0)], sets, [sizer()])
    fake.answers[NODE_POOLS[0]] = [{}]


@pytest.mark.parametrize("flags", SINCE)
def test_restarts_and_undone_shrinks_lead_and_the_first_step_stops_them(fake, flags):
    after_an_outage(fake)
    report = document(fake, *flags)
    assert [(each["daemonSet"], each["counts"]) for each in report["harm"]["daemonSets"]] == [
        ("logging/logs", {"FailedProbe": 3, "UndoneShrink": 1}),
        ("logging/heap", {"Crash": 2}),
    ]
    assert report["nextSteps"][0]["how"] == f"daemonfit restore logging/logs --kubeconfig={fake.kubeconfig}"
    assert not any(step["how"].startswith("daemonfit export logging/logs") for step in report["nextSteps"])
    for words in text(fake, *flags), " ".join(Page(fake.run("report", "-o", "html", *flags)[1]).text.split()):
        lead = words[: words.index("At risk")]
        assert report["harm"]["summary"] in lead and "daemonfit is not the cause" in lead
        assert "logging/logs: 3 restarts after failed probes and 1 undone shrink on full" in lead
        assert "7 OOM kills" not in words, "those are older than the time that the harms are of"
    assert "2 DaemonSets hurt" in fake.run("report", "-o", "csv", *flags)[2]


def test_harm_that_has_ended_is_looked_into_and_still_holds_the_advice(fake):
    after_an_outage(fake, ago=3 * 3600)
    assert document(fake)["nextSteps"][0]["how"] == "daemonfit explain logging/logs"
    assert document(fake, "--since=1h")["harm"]["daemonSets"] == []
    for flags in (), ("--since=1h",):
        heap, logs = document(fake, *flags)["daemonSets"]
        assert [part["suggestedTemplate"]["main"]["requests"]["memory"] for part in (heap, logs)] == ["288Mi", "500Mi"]


def test_a_shrink_that_hurt_a_neighbour_is_not_advised(fake):
    victim = watched(500, harm("KubeletEviction", suspect=True), name="victim")
    fleet = [Machine("node", watched(50, applied=280, sized=True), victim)]
    serve(fake, fleet, daemon_sets=[daemon_set(), daemon_set(name="victim")])
    assert "memory: 500Mi" in exported(fake, "logs") and "may have done harm" in exported(fake, "logs")


def test_a_since_leaves_out_an_older_failed_shrink(fake):
    serve(fake, [Machine("node", watched(50, failedAfterShrinkAt=format_time(time.time() - 20 * DAY)))])
    assert ["memory: 500Mi" in exported(fake, *flags) for flags in SINCE] == [True, False]


def test_after_harm_no_reserve_is_offered_as_a_saving(fake):
    for harms, is_offered in ((), True), ([harm("Crash", sized=True, shrunk=True, suspect=True)], False):
        fleet = [Machine("node", watched(50, *harms), keeping(200, 100, name="other"))]
        serve(fake, fleet, daemon_sets=[daemon_set(), daemon_set(name="other")])
        assert ("reservePercent: 0" in text(fake)) == is_offered


def test_the_history_has_the_harms_of_nodes_that_have_gone(fake):
    fleet = [Machine("node", watched(50))]
    crashes = HarmSeries(namespace="logging", daemon_set="logs", harms={Harm.CRASH: 4})
    serve(fake, fleet, [replace(recorded(3, fleet), harms=(crashes,)), recorded(0, fleet)])
    assert "Harm none in the last day" in text(fake)
    assert "logging/logs: 4 crashes" in text(fake, "--since=7d")


def test_a_stall_of_four_minutes_shows_in_a_month_and_has_a_close_up(fake):
    def moment(second, used):
        usual, highest = Levels(20, 30, 60, 90, 0, 200), Levels(used, used, 60, used + 60, 0, 200)
        return Moment(second, 1, memory=usual, highest_memory=highest)

    def day(ago):
        stall = [moment(40000 + 60 * n, 200 * (n + 1)) for n in range(4)] + [moment(40240, 20)] if ago == 9 else []
        timeline = Timeline(namespace="logging", daemon_set="logs", moments=(moment(0, 20), *stall))
        return replace(recorded(ago, fleet), timelines=(timeline,))

    fleet = machines([30])
    serve(fake, fleet, [day(ago) for ago in range(29, 0, -1)])
    figures = dict(re.findall(r"(?s)<figcaption>(.*?)</figcaption>(.*?)</figure>", fake.run("report", "-o", "html")[1]))

    def heights(caption, line):
        [figure] = (each for name, each in figures.items() if re.fullmatch(caption, name))
        return set(re.findall(r"V(\d+)", re.search(f'class="{line}" d="(.*?)"', figure)[1]))

    assert "30" in heights("Memory at its highest on any node", "used"), "800Mi of 1000Mi, on an axis of 150 pixels"
    assert {"120", "90", "60", "30"} <= heights("Memory on .*, close up, at its highest on any node", "used")
    assert heights("Memory of the average pod", "reserved") != heights("Memory of the average pod", "needed")
