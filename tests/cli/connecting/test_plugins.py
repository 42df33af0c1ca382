"""Exec plugins, with and without a terminal."""

import json
import os
import pty
import select
import shutil
import subprocess
from contextlib import suppress

import psutil
import pytest

from agent.cli.kubectl import AT_ONCE
from agent.cli.main import main
from tests.cli.connecting.bench import kubectl, plugin, printing
from tests.cli.connecting.peers import CLIENT, ROOT, encoded
from tests.cli.programs import SCRIPTS
from tests.testbed import wait_for

ISSUED = {"authorization": "Bearer issued"}
ISSUE = printing(token="issued")
ASK = f"""printf 'Code: ' >&2; read code || exit 3; {printing(token="'$code'")}"""


@pytest.mark.parametrize(
    ("user", "seen", "words"),
    [
        (plugin(f"echo Open the browser >&2; {ISSUE}"), ISSUED, "Open the browser"),
        (
            plugin(printing(clientCertificateData=CLIENT.pem, clientKeyData=CLIENT.key_pem)),
            {"certificate": "carol"},
            "",
        ),
        (plugin(printing(clientCertificateData=CLIENT.pem)), None, "key"),
        (plugin(printing(token="'$WHO'"), env=[{"name": "WHO", "value": "issued"}]), ISSUED, ""),
        (plugin("", command="./bin/login", args=None, env=None), ISSUED, ""),
        (plugin(". ./.kube/bin/login"), ISSUED, ""),
        (plugin("", command="absent-plugin", installHint="brew install it"), None, "brew install it"),
        (plugin("echo Session expired >&2; exit 1"), None, "Session expired"),
        (plugin("echo Welcome"), None, ""),
        (plugin(ISSUE, apiVersion="client.authentication.k8s.io/v1beta1"), None, "v1beta1"),
        (plugin(ISSUE, "Always"), None, "standard input is not a terminal"),
        (plugin(ISSUE) | {"token": "stated"}, {"authorization": "Bearer stated"}, ""),
        (
            plugin(ISSUE)
            | {"client-certificate-data": encoded(CLIENT.pem), "client-key-data": encoded(CLIENT.key_pem)},
            {"certificate": "carol"},
            "",
        ),
    ],
    ids=[
        *("a notice", "a certificate", "no key", "env", "a command beside the file", "the caller's directory"),
        *("not installed", "a failure", "not JSON", "another version", "no terminal", "a token too", "a key too"),
    ],
)
def test_without_a_terminal(bench, user, seen, words):
    login = bench.write(user).parent / "bin/login"
    login.parent.mkdir()
    login.write_text(f"#!/bin/sh\n{ISSUE}\n")
    login.chmod(0o755)
    assert bench.both() == ((True, [seen]) if seen else (False, []))
    assert all(words in said for said in bench.errors.values())


@pytest.mark.parametrize("authority", [{}, {"certificate-authority-data": None, "certificate-authority": "../ca.crt"}])
@pytest.mark.parametrize("provide", [True, False])
def test_what_a_plugin_is_told(bench, provide, authority):
    (bench.home / "ca.crt").write_text(ROOT.pem)
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}
    cluster = {"tls-server-name": "api.test", "extensions": [{"name": "other", "extension": {"a": 1}}, extension]}
    bench.write(
        plugin(f'printf %s "$KUBERNETES_EXEC_INFO" > told; {ISSUE}', provideClusterInfo=provide), cluster | authority
    )
    _, told = bench.both(observe=lambda: json.loads((bench.home / "told").read_text()))
    assert told["spec"].get("cluster", {}).get("config") == ({"audience": "x"} if provide else None)


def kuberc(policy, *allowed, key="command"):
    allowlist = {"credentialPluginAllowlist": [{key: each} for each in allowed]} if allowed else {}
    stated = {"apiVersion": "kubectl.config.k8s.io/v1beta1", "kind": "Preference", "credentialPluginPolicy": policy}
    return json.dumps(stated | allowlist)


def plugin_runs(bench, command="sh"):
    """kubectl has had the policy since 1.35, so the one beside these tests cannot be asked."""
    bench.write(plugin(f"touch ran; {ISSUE}", command=command))
    connected = bench.daemonfit()
    assert ((bench.home / "ran").exists(), bench.api.seen) == (connected, [ISSUED] * connected)
    assert connected or "kuberc" in bench.errors["daemonfit"]
    return connected


SH = shutil.which("sh")


@pytest.mark.parametrize(
    ("text", "command", "runs"),
    [
        pytest.param("", "sh", True, id="empty"),
        pytest.param(kuberc(""), "sh", True, id="no policy"),
        pytest.param(kuberc("AllowAll"), "sh", True, id="all"),
        pytest.param(kuberc("DenyAll"), "sh", False, id="none"),
        pytest.param(f"kind: Other\n---\n{kuberc('DenyAll')}", "sh", False, id="a second document"),
        pytest.param(kuberc("Allowlist", "other", "sh"), "sh", True, id="listed"),
        pytest.param(kuberc("Allowlist", "sh", key="name"), "sh", True, id="listed as in 1.35"),
        pytest.param(kuberc("Allowlist", SH), "sh", True, id="listed by its path"),
        pytest.param(kuberc("Allowlist", "sh"), SH, True, id="called by its path"),
        pytest.param(kuberc("Allowlist", "sh"), "../sh", False, id="another of that name"),
        pytest.param(kuberc("Allowlist", "other"), "sh", False, id="not listed"),
        pytest.param(kuberc("Allowlist"), "sh", False, id="no list"),
        pytest.param(kuberc("AllowAll", "other"), "sh", False, id="a list without its policy"),
        pytest.param(kuberc("denyall"), "sh", False, id="misspelt"),
        pytest.param("credentialPluginPolicy: [", "sh", False, id="not YAML"),
    ],
)
def test_a_kuberc_says_which_plugins_may_run(bench, text, command, runs):
    (bench.write().parent / "kuberc").write_text(text)
    (bench.home / "sh").symlink_to(SH)
    assert plugin_runs(bench, command) == runs


@pytest.mark.parametrize(
    ("default", "variable", "value", "runs"),
    [
        ("AllowAll", "KUBERC", "denying", False),
        ("AllowAll", "KUBERC", "absent", False),
        ("DenyAll", "KUBERC", "off", True),
        ("DenyAll", "KUBECTL_KUBERC", "false", True),
    ],
)
def test_variables_choose_the_kuberc(bench, monkeypatch, default, variable, value, runs):
    (bench.write().parent / "kuberc").write_text(kuberc(default))
    (bench.home / "denying").write_text(kuberc("DenyAll"))
    monkeypatch.setenv(variable, value)
    assert plugin_runs(bench) == runs


def test_a_path_in_the_plugins_variables_does_not_choose_the_program(bench):
    (bench.home / "sh").write_text(f"#!{SH}\n{printing(token='other')}\n")
    (bench.home / "sh").chmod(0o755)
    bench.write(plugin(ISSUE, env=[{"name": "PATH", "value": str(bench.home)}]))
    assert bench.both() == (True, [ISSUED])


def converse(*argv, replies):
    """Types each reply when its prompt shows. Standard output is not the terminal, as with `-o json > file`."""
    ours, theirs = pty.openpty()
    with subprocess.Popen(argv, stdin=theirs, stderr=theirs, stdout=subprocess.DEVNULL) as process:
        os.close(theirs)
        screen, typed = "", 0
        try:
            with suppress(OSError):  # The program has ended.
                while select.select([ours], [], [], 60)[0]:
                    screen += os.read(ours, 4096).decode()
                    if screen.endswith("Code: ") and typed < len(replies):
                        os.write(ours, f"{replies[typed](screen)}\n".encode())
                        typed += 1
        finally:
            process.kill()
            os.close(ours)
    return screen


@pytest.mark.parametrize(("mode", "seen"), [("IfAvailable", [{"authorization": "Bearer 123"}]), ("Never", [])])
def test_a_prompt_is_shown_and_answered(bench, mode, seen):
    bench.write(plugin(f'echo "$KUBERNETES_EXEC_INFO" >&2; {ASK}', mode))
    for argv in (kubectl(), "version"), (SCRIPTS / "daemonfit", "from-vpa"):
        bench.api.seen = []
        screen = converse(*argv, replies=[lambda _: 123])
        assert bench.api.seen == seen and f'"interactive":{json.dumps(bool(seen))}' in screen


def several(bench, monkeypatch, users):
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(users))
    for name, user in users.items():
        bench.write(user, {"server": f"{bench.api.url}/{name}"}, name, name)


def test_contexts_take_turns_at_the_terminal(bench, monkeypatch):
    polite = f"test -t 0 || exit 1; {ASK}"
    several(bench, monkeypatch, {"one": plugin(ASK, "Always"), "two": plugin(polite), "three": plugin(ISSUE)})

    def name_the_context(screen):
        return screen.rpartition("logging in to ")[2].split()[0]

    screen = converse(SCRIPTS / "daemonfit", "report", "--all-contexts", replies=[name_the_context] * 2)
    tokens = {(each["prefix"], each["authorization"]) for each in bench.api.seen}
    assert tokens == {("/one", "Bearer one"), ("/two", "Bearer two"), ("/three", "Bearer issued")}, screen


def test_plugins_that_hang_are_ended_and_hold_up_no_other_context(bench, monkeypatch, capfd):
    hung = {f"hung{number}": plugin("sleep 100 & echo $! >> pids; wait") for number in range(AT_ONCE - 1)}
    # It succeeds only while all the others are still running.
    all_started = f'until [ "$(cat pids | wc -l)" = {len(hung)} ]; do sleep 0.05; done'
    witness = f'{all_started}; test -e "/proc/$(head -1 pids)/exe" && {ISSUE}'
    several(bench, monkeypatch, hung | {"well": plugin(witness)})
    main(["report", "--all-contexts", "--request-timeout=4s"])
    assert capfd.readouterr().err.count("gave no answer in 4s") == len(hung)
    assert {each["prefix"] for each in bench.api.seen} == {"/well"}

    def running(pid):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE

    wait_for(lambda: not any(map(running, (bench.home / "pids").read_text().split())), 10, "their children to end")
