from agent.model.quantity import CPU, MEMORY, MI
from tests.demo import __main__ as demo
from tests.demo.recorded import TEMPLATE, run_recorded
from tests.demo.scene import USED_MEBIBYTES
from tests.testbed import Unavailable


def test_the_recording_ends_in_a_size_for_each_node():
    sizes = run_recorded()
    for node, used in USED_MEBIBYTES.items():
        least, most = (max(need, (need + TEMPLATE.requests[MEMORY]) / 2) for need in (used * MI, 1.5 * used * MI))
        assert least < sizes[node].requests[MEMORY] < most
        assert sizes[node].requests[CPU] < TEMPLATE.requests[CPU]
    assert sizes["large"].limits[MEMORY] > sizes["small"].limits[MEMORY] == TEMPLATE.limits[MEMORY]


def test_a_machine_that_cannot_host_nodes_says_why(monkeypatch, capsys):
    def refuse():
        raise Unavailable("it needs root")

    monkeypatch.setattr(demo, "check_host", refuse)
    monkeypatch.setattr("sys.argv", ["demo"])
    assert demo.main() == 0
    printed = capsys.readouterr().out
    assert "cannot host Kubernetes nodes: it needs root" in printed
    assert "After: each node's own size" in printed
