"""A wheel and a git URL install outside the checkout, carry the chart, and run the agent."""

import json
import subprocess

import pytest

from tests.testbed import installed_wheel, wait_for
from tests.testbed.commands import run
from tests.testbed.sandbox import PROJECT
from tests.testbed.wheel import copy_package_source, install

pytestmark = pytest.mark.cluster


def installed_from_git(directory):
    copy_package_source(source := directory / "source")
    for step in (["init"], ["add", "."], ["commit", "--message=all"]):
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *step, cwd=source)
    return install(f"git+file://{source}", directory / "environment")


def files(directory, pattern):
    return {path.relative_to(directory): path.read_bytes() for path in directory.glob(pattern) if path.is_file()}


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_it_installs_and_runs(cluster, tmp_path, form):
    program = installed_wheel() if form == "wheel" else installed_from_git(tmp_path)
    [site] = program.parents[1].glob("lib/*/site-packages")
    released = "from agent.sizing import step; from agent.cli.main import main; print(step.__file__)"
    assert run(program.with_name("python"), "-c", released, cwd=tmp_path).stdout.startswith(str(site))
    assert run(program, "manifests", "--chart-dir", cwd=tmp_path).stdout == f"{site}/daemonset/chart\n"
    for pattern in ("agent/**/*.html", "daemonset/chart/**/*", "daemonset/*.yaml"):
        assert files(site, pattern) == files(PROJECT, pattern)

    flags = [
        f"--kubeconfig={cluster.kubeconfig}",
        f"--cgroup-root={cluster.cgroup_root('small')}",
        "--sample-interval=1s",
    ]
    flags += ["--node-name=nobody", f"--state-dir={tmp_path / 'state'}", "--listen=127.0.0.1:0", "--dry-run"]
    log = tmp_path / "log"
    with log.open("w") as errors:
        command = [program, "run", *flags]
        agent = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=errors, text=True)
    try:
        wait_for(lambda: "there is no Node named nobody" in log.read_text(), 60, "the agent to list the nodes")
    finally:
        agent.terminate()
        output, _ = agent.communicate(timeout=30)
    assert (agent.returncode, [json.loads(line)["event"] for line in output.splitlines()]) == (0, ["start", "stop"])
