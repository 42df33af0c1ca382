"""The incident benchmark's short script. A busy machine stretches every gap, so this judges no seconds."""

import pytest

from benchmarks.incident import daemons
from benchmarks.incident.count import Cause, count
from benchmarks.incident.play import NODE_SPECS, play
from benchmarks.incident.report import seed_table, timeline
from benchmarks.incident.script import write_script
from benchmarks.incident.targets import freed, twins, unmatched_harms
from tests.cluster.own_cluster import own_cluster
from tests.conftest import unavailable
from tests.testbed import Unavailable
from tests.testbed.node_config import eviction_threshold_kib

pytestmark = [pytest.mark.cluster, pytest.mark.long]

SEED = 2
"""It has all four troubles at once. Without a reserve, they use up the small node's memory."""
KILLS = (Cause.OWN_LIMIT, Cause.NODE_MEMORY, Cause.EVICTION)
"""A probe can also time out because the machine is busy."""


def test_an_incident_on_a_full_node_kills_no_bystander():
    try:
        daemons.unpack()
    except Unavailable as reason:
        unavailable(f"no real daemons here: {reason}")
    with own_cluster(NODE_SPECS) as cluster:
        recording, files = play(cluster, write_script(SEED, short=True))
    counts = count(recording)
    logs = "\n".join(text for name, text in files.items() if name.endswith(".log"))
    print(seed_table(counts), timeline(recording, counts), logs, sep="\n\n")

    # Otherwise the incident did not bite, or the room that was freed was not taken.
    assert any(each.held > 150 for each in recording.readings if each.daemon == "rsyslog")
    assert all(ours.placed > twin.placed for _, ours, twin in twins([counts]))

    assert unmatched_harms([counts], KILLS) == []
    # Below the threshold, it is chance whether the kubelet looks in time to evict a pod.
    threshold = max(map(eviction_threshold_kib, NODE_SPECS)) / 1024
    assert min(each.node_room for each in recording.readings) > threshold
    assert freed([counts]) > 0
    assert "Traceback" not in logs

    # The benchmark's own figures, and what it keeps for a reader.
    for _, ours, _ in twins([counts]):
        assert 0 < ours.resizes <= ours.writes["pods/resize"]
        assert ours.courses["rsyslog"].phases[1].cpu > 0
    assert all("memcached" in files[f"quiet-{name}"] for name in ("report.txt", "report.html", "small-with.html"))
