import re
from html.parser import HTMLParser

from msgspec.structs import replace

from agent.daemon.sampling.daemon import POINTS, Daemon, Point, Timeline
from agent.daemon.web.page import render_page, usage_chart
from agent.model.decision import Hold
from agent.model.harm import Harm, HarmRecord
from agent.model.quantity import CPU, DAY
from agent.model.reason import Reason
from agent.sizing.state.journal import Journal
from agent.sizing.state.record import DaemonRecord

MARKUP = '<img src=x onerror="alert(1)">$node'
INNOCENT = "daemonfit is not the cause"


def test_text_from_the_cluster_stays_text(pod):
    daemon = Daemon(pod.workload, DaemonRecord(), pod, decision=Hold(Reason.FORBIDDEN, MARKUP), notes=[MARKUP])
    daemon.record.follow(pod, 0)
    line = dict.fromkeys(("time", "event", "namespace", "pod", "reason", "message"), MARKUP)
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.handle_data = texts.append
    parser.feed(render_page(MARKUP, None, [], None, [daemon], lambda _: {}, [line], MARKUP, 0))
    assert "img" not in tags
    assert sum(MARKUP in text for text in texts) == 9
    assert "Forbidden · Failing" in texts


def test_harm_of_the_last_day_leads_also_when_the_pod_has_gone(pod):
    def page(*harms):
        surge = [Daemon(pod.workload, DaemonRecord(journal=Journal(harms)))] * 2
        html = render_page("node", None, [], None, surge, dict, [], "", 2 * DAY)
        return " ".join(re.sub("<.*?>", "", html[html.index("<h2>") : html.index("Room on this node")]).split())

    old = HarmRecord(kind=Harm.OOM_KILL, first_at=1, last_at=1, suspect=True)
    crashes = HarmRecord(kind=Harm.CRASH, first_at=2 * DAY - 600, last_at=2 * DAY - 120, count=3)
    assert page(old) == "Harm in the last day None."
    assert page(old, crashes) == f"Harm in the last day {pod.workload}: 3 crashes, last 2 minutes ago. {INNOCENT}"
    assert "daemonfit may be the cause" in page(replace(crashes, suspect=True))


def test_a_timeline_keeps_about_a_day_and_its_peaks_in_a_fixed_size():
    timeline, week = Timeline(), 7 * 86400
    for time in range(0, week, 10):
        timeline.add(Point(time, 900 if time == week - 40000 else 1, 2, 3))
    points = list(timeline)
    assert len(points) <= POINTS
    assert 20 * 3600 < points[-1].time - points[0].time <= 86400
    assert max(point.usage for point in points) == 900


def test_the_axis_of_a_daemon_that_uses_less_than_a_millicore_does_not_end_at_zero():
    chart = usage_chart(CPU, [Point(time, 0.2, 0, 0) for time in (0, 10)])
    assert re.findall(r">([0-9m]+)</text>", chart) == ["1m", "0"]
