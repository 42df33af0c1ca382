"""The twin benchmark's short script. A busy machine stretches every gap, so this judges outcomes and not seconds."""

import pytest

from benchmarks.twin.count import WITH, WITHOUT, count, unmatched_losses
from benchmarks.twin.play import NODES, play
from benchmarks.twin.report import counts, timeline
from benchmarks.twin.script import write_script
from tests.cluster.own_cluster import own_cluster

pytestmark = [pytest.mark.cluster, pytest.mark.long]

SEED = 1


def test_a_full_node_is_no_worse_off_than_its_twin_and_holds_more():
    with own_cluster(NODES) as cluster:
        recording = play(cluster, write_script(SEED, short=True))
    print(counts({SEED: recording}), timeline(recording), recording.agent_log, sep="\n\n")
    ours, twins = count(recording, WITH), count(recording, WITHOUT)

    # Otherwise the script did not bite, or a broken twin would excuse anything.
    assert twins.daemon_kills and not twins.missing()
    assert any(not pod.placed for pod in recording.looks[-1][1][WITH])

    assert unmatched_losses(ours, twins) == []
    assert len(ours.daemon_kills) <= len(twins.daemon_kills)
    assert ours.missing() == set()
    assert not recording.agent_lost
    assert ours.placed_mebibytes > twins.placed_mebibytes
    assert "Traceback" not in recording.agent_log
