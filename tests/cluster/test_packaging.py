"""A wheel and a git URL install outside the checkout, and run the agent."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.testbed import wait_for
from tests.testbed.sandbox import PROJECT

pytestmark = pytest.mark.cluster


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_it_installs_and_runs(cluster, tmp_path, form):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(PROJECT / "agent", source / "agent", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(PROJECT / name, source)
    pip = (sys.executable, "-m", "pip", "--quiet")
    if form == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        package = next(tmp_path.glob("daemonfit-*.whl"))
    else:
        for step in (["init"], ["add", "."], ["commit", "--message=all"]):
            run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *step, cwd=source)
        package = f"git+file://{source}"
    run(*pip, "install", "--no-deps", "--target", site, package)

    # With -S no .pth file is read, so the checkout's editable install is out of reach; its dependencies are not.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), sysconfig.get_path("purelib")])}
    released = "from agent.sizing import history; from agent.daemon.options import Options; print(history.__file__)"
    assert run(sys.executable, "-S", "-c", released, cwd=tmp_path, env=environment).startswith(str(site))
    flags = [
        f"--kubeconfig={cluster.kubeconfig}",
        f"--cgroup-root={cluster.cgroup_root('small')}",
        "--sample-interval=1s",
    ]
    flags += ["--node-name=nobody", f"--state-dir={tmp_path / 'state'}", "--listen=127.0.0.1:0", "--dry-run"]
    log = tmp_path / "log"
    with log.open("w") as errors:
        command = [sys.executable, "-S", site / "bin/daemonfit", "run", *flags]
        agent = subprocess.Popen(
            command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, stderr=errors, text=True
        )
    try:
        wait_for(lambda: "there is no Node named nobody" in log.read_text(), 60, "the agent to list the nodes")
    finally:
        agent.terminate()
        output, _ = agent.communicate(timeout=30)
    assert (agent.returncode, [json.loads(line)["event"] for line in output.splitlines()]) == (0, ["start", "stop"])
    pages = {path.relative_to(PROJECT) for path in (PROJECT / "agent").rglob("*.html")}
    assert pages == {path.relative_to(site) for path in site.rglob("*.html")}
