import argparse
import subprocess
import sys

import pytest

from agent.cli import run
from agent.cli.flags import duration, read_environment
from agent.model.errors import UserError


def parse(argv, **environment):
    parser = argparse.ArgumentParser()
    run.add_arguments(parser)
    read_environment(parser, environment)
    return parser.parse_args(argv)


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("500ms", 0.5), ("10s", 10), ("1h30m", 5400), ("1.5d", 129600)]
)
def test_durations(text, seconds):
    assert duration(text) == seconds


def test_every_flag_is_an_environment_variable_and_the_flag_wins():
    environment = {"DAEMONFIT_NODE_NAME": "n", "DAEMONFIT_DRY_RUN": "true", "DAEMONFIT_WARMUP": "2m"}
    args = parse(["--warmup=1s"], DAEMONFIT_LISTEN="[::1]:80", DAEMONFIT_MAX_DAEMON_SHARE="30%", **environment)
    assert (args.node_name, args.dry_run, args.warmup, args.cooldown) == ("n", True, 1, 300)
    assert (args.listen, args.max_daemon_share) == (("::1", 80), 0.3)


@pytest.mark.parametrize(
    ("name", "text"), [("WARMUP", "5"), ("DRY_RUN", "perhaps"), ("SAMPLE_INTERVAL", "0"), ("LISTEN", "80")]
)
def test_a_bad_variable_is_named(name, text):
    with pytest.raises(UserError, match=f"DAEMONFIT_{name}: '{text}'"):
        parse(["--node-name=n"], **{f"DAEMONFIT_{name}": text})


def test_the_agent_imports_nothing_heavy():
    code = "import sys, agent.cli.main, agent.cli.run, agent.daemon.node_agent; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "agent.sizing.decide" in loaded
    assert not {"kubernetes", "rich", "jinja2", "cryptography", "yaml", "chardet"} & set(loaded)
