"""Runs a program under a cap on memory and CPU time, to show that it refuses oversized input cheaply."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PATIENCE_SECONDS = 300
"""Only for a program that hangs: on a busy machine, the time that passes says nothing."""

_CAPS = """\
import resource
resource.setrlimit(resource.RLIMIT_DATA, ({bytes}, {bytes}))
resource.setrlimit(resource.RLIMIT_CPU, ({seconds}, {seconds}))
"""


def run_capped(code, *args, mebibytes=300, cpu_seconds=10):
    """Runs Python source, with `args` in `sys.argv[1:]`. The test fails if that runs into a cap."""
    source = _CAPS.format(bytes=mebibytes * 2**20, seconds=cpu_seconds) + code
    command = [sys.executable, "-c", source, *map(str, args)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)
    assert result.returncode >= 0, f"ended by signal {-result.returncode}, with a cap of {cpu_seconds} s of CPU"
    assert "MemoryError" not in result.stderr, f"it needs more than {mebibytes} MiB: {result.stderr[-500:]}"
    return result


def daemonfit_capped(*args, **caps):
    """Runs a `daemonfit` command in the same way."""
    return run_capped("from agent.cli.main import main\nraise SystemExit(main())", *args, **caps)
