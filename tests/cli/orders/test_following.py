import io
import json
import signal
import subprocess

import pytest

from tests.cli.fake_cluster import CONTROL, NODES, REPORTS, entry, node, report
from tests.cli.programs import SCRIPTS, environment
from tests.testbed import wait_for

CREATE = f"POST {CONTROL.rpartition('/')[0]}"


def in_turn(*answers):
    """The last one repeats."""
    waiting = list(answers)
    return lambda _: waiting.pop(0) if len(waiting) > 1 else waiting[0]


def restoring(*entries):
    return [report("a", *entries, control="Restoring")]


def test_pause_waits_for_the_agents_through_a_server_error(fake):
    fake.answers |= {NODES: [node("a")], REPORTS: in_turn([report("a")], 503, [report("a", control="Paused")])}
    assert fake.run("pause")[:2] == (0, "Paused on 1 of 1 node.\n")


def test_pause_names_the_nodes_that_do_not_answer(fake):
    reports = [report("a", control="Paused"), report("mute"), report("down"), report("gone")]
    fake.answers |= {NODES: [node("a"), node("mute"), node("down", ready=False)], REPORTS: reports}
    code, out, _ = fake.run("pause", "--timeout=0")
    assert code == 1
    assert "Paused on 1 of 3 nodes.\nNo answer from 1 node: mute;" in out
    assert "not Ready: down" in out


def test_a_pause_that_cannot_be_confirmed_says_that_it_holds(fake):
    fake.answers[REPORTS] = 403
    code, _, err = fake.run("pause")
    assert (code, fake.states) == (2, ["Paused"])
    assert "the state is set to Paused, but not confirmed" in err


def test_only_a_pause_creates_the_config_map(fake):
    created = []
    fake.answers |= {NODES: [], REPORTS: [], f"PATCH {CONTROL}": 404, CREATE: lambda body: created.append(body) or {}}
    assert (fake.run("resume")[0], created) == (0, [])
    assert (fake.run("pause")[0], created[0]["data"]) == (0, {"state": "Paused"})
    assert "there is no namespace typo" in fake.run("pause", "-n", "typo")[2]


@pytest.mark.parametrize(("flags", "expected"), [((), 1), (("--best-effort",), 0)])
def test_restore_waits_for_each_pod_and_names_those_that_no_longer_fit(fake, flags, expected):
    others = entry("tight", "NotRestored", message="no more free room"), entry("theirs", "NoPolicy")
    stages = [restoring(entry("fine", reason), *others) for reason in ("Resizing", "Restored")]
    fake.answers |= {NODES: [node("a")], REPORTS: in_turn([report("a")], *stages)}
    code, out, _ = fake.run("restore", "--yes", *flags)
    assert (code, fake.states) == (expected, ["Restoring", "Paused"])
    assert "Restored 1 of 2 pods" in out
    assert "Not restored: logging/tight on a: no more free room" in out


def test_restore_counts_both_pods_of_a_stalled_surge(fake):
    pods = entry("incoming", "Restored"), entry("outgoing", "NotRestored", message="no room")
    fake.answers |= {NODES: [node("a")], REPORTS: restoring(*pods)}
    code, out, _ = fake.run("restore", "--yes")
    assert code == 1
    assert "Restored 1 of 2 pods" in out and "logging/outgoing on a: no room" in out


def test_restore_counts_the_changed_pods_of_a_node_that_is_down(fake):
    entries = entry("changed", "RightSized"), entry("same", "NoPolicy", "300Mi")
    fake.answers |= {NODES: [node("a", ready=False)], REPORTS: [report("a", *entries)]}
    code, out, _ = fake.run("restore", "--yes", "-o", "json")
    assert (code, [(pod["pod"], pod["outcome"]) for pod in json.loads(out)["pods"]]) == (
        1,
        [("changed", "NotRestored")],
    )


@pytest.mark.parametrize(("typed", "states"), [("y\n", ["Restoring", "Paused"]), ("\n", []), ("", [])])
def test_restore_asks_first(fake, monkeypatch, typed, states):
    fake.answers |= {NODES: [node("a")], REPORTS: restoring(entry("big", "Restored") | {"templateFits": False})}
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})
    monkeypatch.setattr("sys.stdin", terminal(typed))
    code, _, err = fake.run("restore")
    assert (code, fake.states) == (0 if states else 1, states)
    assert "no longer fits for logging/big" in err


def test_restore_without_a_terminal_needs_yes(fake, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    code, _, err = fake.run("restore")
    assert (code, fake.states) == (2, [])
    assert "pass --yes" in err


def test_missing_crds_do_not_block_an_uninstall(fake):
    assert (fake.run("restore", "--yes", "--best-effort")[0], fake.states) == (0, [])


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_restore_leaves_the_fleet_paused(fake, stop):
    def heed_interrupts():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A background job inherits that it is ignored.

    fake.answers |= {NODES: [node("a")], REPORTS: restoring(entry("slow", "Resizing"))}
    argv, env = [SCRIPTS / "daemonfit", "restore", "--yes"], environment(fake.kubeconfig)
    with subprocess.Popen(argv, env=env, stderr=subprocess.PIPE, text=True, preexec_fn=heed_interrupts) as process:
        wait_for(lambda: fake.states, 60, "the restore to begin")
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1]
    assert (process.returncode, fake.states) == (128 + stop, ["Restoring", "Paused"])


def test_restore_names_a_changed_pod_that_it_leaves_to_a_rival(fake):
    answered = restoring(entry("contested", "Conflict", message="VerticalPodAutoscaler old also sizes it"))
    fake.answers |= {NODES: [node("a")], REPORTS: in_turn([report("a")], answered)}
    code, out, _ = fake.run("restore", "--yes")
    assert code == 1
    assert "logging/contested on a: VerticalPodAutoscaler old" in out
