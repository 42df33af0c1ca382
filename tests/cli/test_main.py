import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from agent.cli.kubectl import console
from agent.cli.main import COMMANDS, main
from tests.cli.fake_cluster import DAEMON_SETS, NODES, REPORTS, daemon_set
from tests.cli.programs import SCRIPTS, environment


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit) as stop:
        main([command, "--help"])
    assert stop.value.code == 0
    assert f"usage: daemonfit {command}" in capsys.readouterr().out


def test_the_agent_imports_no_other_command():
    program = "import sys, agent.cli.main, agent.cli.run; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "agent.cli.run" in loaded
    assert not loaded & {"rich", "yaml", "kubernetes", "agent.cli.kubectl"}


def test_flags_may_come_before_the_command(fake):
    fake.answers |= {REPORTS: [], NODES: []}
    code, out, _ = fake.run("-o", "json", "--namespace=daemonfit", "--context", "fake", "pause")
    assert (code, json.loads(out)["format"], fake.states) == (0, 1, ["Paused"])


@pytest.mark.parametrize(
    ("answer", "remedy"),
    [(401, "log in again"), (403, "ask for that permission"), (None, "install the chart"), (503, "try again")],
)
def test_a_refusal_is_one_line_with_its_remedy(fake, answer, remedy):
    fake.answers[REPORTS] = answer
    code, out, err = fake.run("restore", "--yes", "--timeout=0")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert remedy in err


def test_an_unreachable_server_is_one_line(fake):
    config = json.loads(fake.kubeconfig.read_text())
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        config["clusters"][0]["cluster"]["server"] = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        fake.kubeconfig.write_text(json.dumps(config))
        code, _, err = fake.run("doctor")
    assert (code, err.count("\n")) == (2, 1)
    assert "cannot reach the API server" in err


@pytest.mark.parametrize("output", [(), ("-o", "json")])
def test_a_closed_pipe_ends_silently(fake, output):
    fake.answers |= {REPORTS: [], NODES: []}
    reader, writer = os.pipe()
    os.close(reader)
    argv, env = [SCRIPTS / "daemonfit", "pause", *output], environment(fake.kubeconfig)
    done = subprocess.run(argv, env=env, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.parametrize("output", [(), ("-o", "json")])
def test_a_full_disk_is_one_line(fake, output):
    fake.answers[DAEMON_SETS] = [daemon_set()]
    argv = [SCRIPTS / "daemonfit", "doctor", "--policies", "--kubeconfig", fake.kubeconfig, *output]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(argv, env=environment(fake.kubeconfig), stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "daemonfit: No space left on device\n")


def test_closed_output_is_one_line():
    done = subprocess.run(["sh", "-c", '"$0" doctor >&-', SCRIPTS / "daemonfit"], stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "standard output is closed" in done.stderr


def test_flags_may_come_between_names(fake):
    fake.answers[DAEMON_SETS] = [daemon_set(name) for name in "abc"]
    code, out, _ = fake.run("--daemonfit-namespace", "tools", "doctor", "a", "--policies", "b")
    assert (code, out.count("kind: SizingPolicy")) == (0, 2)


def test_text_stays_text(capsys):
    console().print("[red]a[/] :smile: \x1b]0;title\x9b\u202e")
    assert capsys.readouterr().out == "[red]a[/] :smile: ]0;title\n"


def test_no_color_is_honoured(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    console().print("a", style="red")
    monkeypatch.setenv("NO_COLOR", "1")
    console().print("b", style="red")
    assert capsys.readouterr().out == "\x1b[31ma\x1b[0m\nb\n"
