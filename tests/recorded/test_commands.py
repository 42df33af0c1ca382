"""Each command prints, for a recorded cluster, what is in expected/.

To accept a change that is meant, run this file with DAEMONFIT_TEST_REWRITE=1, and read the diff.
"""

import json
import os
import re
import shlex
import time
from pathlib import Path

import pytest

from agent import __version__
from agent.cli.main import main
from tests.recorded.api_server import ADMINISTRATOR, REPORT_READER, TENANT, RecordedCluster, serving

EXPECTED = Path(__file__).with_name("expected")
PRICES = "--cpu-price 0.035 --memory-price 0.0045"
NEW_NODE = "--cpu 4 --memory 15Gi --label kubernetes.io/os=linux --label kubernetes.io/hostname=medium"


def with_json(**commands):
    return commands | {f"{name}_json": f"{line} -o json" for name, line in commands.items()}


# {daemon@node} is that DaemonSet's pod on that node.
COMMANDS = {
    ADMINISTRATOR: with_json(
        status="status",
        status_namespace="status -n monitoring",
        doctor="doctor",
        explain_shrunk="explain {shipper@small} -n logging",
        explain_pinned="explain {shipper@medium} -n logging",
        explain_capped="explain {parser@small} -n logging",
        explain_paused="explain {exporter@large} -n monitoring",
        explain_killed="explain {tracer@small} -n monitoring",
        explain_daemon_set="explain ds/shipper -n logging",
        explain_daemon_set_generated="explain ds/tracer -n monitoring",
        explain_daemon_set_excluded="explain ds/backup -n vendor",
        overhead="overhead medium",
        overhead_shape=f"overhead {NEW_NODE} --pods 40",
        report="report",
        report_since="report --since 7d",
        from_vpa="from-vpa -A",
    )
    | {
        "doctor_namespace": "doctor -n vendor",
        "doctor_policies": "doctor --policies",
        "explain_rescued": "explain {tracer@medium} -n monitoring",
        "explain_guaranteed": "explain {profiler@large} -n monitoring",
        "explain_critical": "explain {network@small} -A",
        "explain_best_effort": "explain {scanner@small} -n vendor",
        "explain_competing_vpa": "explain {backup@large} -n vendor",
        "explain_pending": "explain {oversized@small} -n vendor",
        "explain_missing": "explain nothing -n logging",
        "explain_daemon_set_wide": "explain ds/exporter -n monitoring -o wide",
        "explain_daemon_set_pending": "explain ds/oversized -n vendor",
        "overhead_crowded": "overhead small",
        "overhead_instance_type": "overhead --instance-type m.large --label kubernetes.io/hostname=large",
        "report_wide": f"report -o wide {PRICES}",
        "report_grouped": "report --group-by pool",
        "report_namespace": "report -n logging -o yaml",
        "report_csv": "report -o csv",
        "report_html": "report -o html",
        "report_since_grouped": "report --since 7d --group-by node.kubernetes.io/instance-type",
        "report_since_csv": "report --since 7d -o csv",
        "report_since_html": f"report --since 7d -o html {PRICES}",
        "export": "export",
        "export_helm": "export shipper -n logging --as helm-values --values-path agent.resources",
        "export_check": "export --check",
        "replay": "replay trace.csv --jobs 1 --quiet",
        "replay_json": "replay trace.csv --jobs 1 --quiet --json",
    },
    TENANT: with_json(
        status="status -n logging",
        doctor="doctor -n logging",
    )
    | {
        "status_everywhere": "status",
        "doctor_everywhere": "doctor",
        "doctor_policies": "doctor --policies -n logging",
        "explain": "explain {shipper@small} -n logging",
        "explain_daemon_set": "explain ds/shipper -n logging",
        "overhead": "overhead medium",
        "overhead_shape": f"overhead {NEW_NODE}",
        "report": "report -n logging",
        "export": "export -n logging",
        "from_vpa": "from-vpa -n logging",
    },
    REPORT_READER: with_json(
        explain="explain {parser@small} -n logging",
        explain_daemon_set="explain ds/shipper -n logging",
        report="report -n logging",
    )
    | {
        "status": "status -n logging",
        "report_since": "report -n logging --since 7d",
        "export": "export -n logging",
    },
}


@pytest.fixture(scope="module")
def cluster():
    return RecordedCluster()


@pytest.fixture(scope="module")
def url(cluster):
    with serving(cluster) as url:
        yield url


def kubeconfig(url, user):
    return {
        "current-context": "recorded",
        "contexts": [{"name": "recorded", "context": {"cluster": "recorded", "user": user}}],
        "clusters": [{"name": "recorded", "cluster": {"server": f"{url}/{user}"}}],
        "users": [{"name": user, "user": {}}],
    }


def trace():
    """Three days on two nodes, with a busy afternoon each day and one spike."""
    lines = ["time,workload,node,cpu_cores,memory_bytes"]
    for step in range(3 * 48):
        load = (3 if 26 <= step % 48 < 36 else 1) + (4 if step == 110 else 0)
        for node, scale in (("small", 1), ("large", 4)):
            lines.append(f"{step * 1800},shipper,{node},{load * scale / 50},{(40 + 10 * load) * scale * 2**20}")
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(("user", "name"), [(user, name) for user in COMMANDS for name in COMMANDS[user]])
def test_a_command_prints_what_it_did(user, name, cluster, url, tmp_path, monkeypatch, capfd):
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig(url, user)))
    (tmp_path / "trace.csv").write_text(trace())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.setattr(time, "time", lambda: float(cluster.time))
    line = re.sub(r"\{(\w+)@(\w+)\}", lambda pod: cluster.pod(*pod.groups()), COMMANDS[user][name])

    code = main(shlex.split(line))

    out, err = capfd.readouterr()
    printed = f"$ daemonfit {line}\n{out}--- standard error\n{err}--- exit code {code}\n"
    printed = printed.replace(url, "URL").replace(__version__, "VERSION")
    expected = EXPECTED / user / f"{name}.txt"
    if os.environ.get("DAEMONFIT_TEST_REWRITE"):
        expected.parent.mkdir(parents=True, exist_ok=True)
        expected.write_bytes(printed.encode())
    assert printed == expected.read_bytes().decode()
