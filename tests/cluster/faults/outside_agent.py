"""An agent as a plain process, so that a test can kill it, set its clock and fill its disk.

Run as a module, this is `daemonfit` with a clock that follows a file, and with watches that last seconds.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

from tests.cli.connecting.peers import ROOT
from tests.cluster.kit import QUICK
from tests.kube.ports import reserved_port
from tests.testbed import wait_for


class OutsideAgent:
    def __init__(self, cluster, node, server, token, directory, state_dir):
        self.state_dir, self.token_file = state_dir, directory / "token"
        self.process = None
        self._clock, self._output, self._readers = directory / "clock", [], []
        self._starting = threading.Lock()
        """The proxy's thread kills the agent while the test's starts it."""
        self.token_file.write_text(token)
        self.set_clock(0)
        (directory / "ca.crt").write_text(ROOT.pem)
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": "ca.crt"}}],
            "users": [{"name": "test", "user": {"tokenFile": str(self.token_file)}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        (directory / "kubeconfig").write_text(json.dumps(kubeconfig))
        self._flags = [f"--node-name={node}", f"--cgroup-root={cluster.cgroup_root(node)}", *QUICK]
        self._flags += [f"--kubeconfig={directory / 'kubeconfig'}", f"--state-dir={self.state_dir}"]

    def start(self, *flags, stdout=None):
        self._port = reserved_port()
        command = [sys.executable, "-m", __name__, str(self._clock), "run", f"--listen=127.0.0.1:{self._port}"]
        # Through a pipe, because a limit on the size of the agent's files would silence a log file too.
        reading, writing = os.pipe()
        with self._starting, os.fdopen(writing, "wb") as log:
            self._readers.append(threading.Thread(target=self._read, args=[reading], daemon=True))
            self._readers[-1].start()
            self.process = subprocess.Popen([*command, *self._flags, *flags], stdout=stdout or log, stderr=log)

    def start_ready(self, *flags, stdout=None):
        self.start(*flags, stdout=stdout)
        wait_for(lambda: self.get("/readyz"), 60, "the agent to be ready")

    def stop(self):
        return self._end(signal.SIGTERM)

    def kill(self):
        self._end(signal.SIGKILL)

    @property
    def running(self):
        return self.process.poll() is None

    def set_clock(self, offset):
        draft = self._clock.with_suffix(".draft")
        draft.write_text(str(offset))
        draft.replace(self._clock)

    def get(self, path):
        """None unless it answers with 200."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(f"http://127.0.0.1:{self._port}{path}", timeout=10) as response:
            return response.read().decode()
        return None

    def status(self, space):
        daemons = json.loads(self.get("/status") or '{"daemons": []}')["daemons"]
        return next((daemon for daemon in daemons if daemon["namespace"] == space.name and daemon["decision"]), None)

    def reason(self, space):
        return (status := self.status(space)) and status["decision"]["reason"]

    def observed_seconds(self, space):
        status = wait_for(lambda: self.status(space), 60, "a decision")
        return status["containers"][0]["evidence"]["memory"]["observedSeconds"]

    def await_history(self, space, seconds):
        return wait_for(lambda: (seen := self.observed_seconds(space)) >= seconds and seen, 60, "some history")

    def log(self):
        return b"".join(self._output).decode()

    def _read(self, descriptor):
        with os.fdopen(descriptor, "rb") as pipe:
            for line in pipe:
                self._output.append(line)

    def _end(self, number):
        """Returns the exit status, once all of the output is in the log."""
        with self._starting:
            process, readers = self.process, list(self._readers)
        if process is None:
            return None
        process.send_signal(number)
        status = process.wait(30)
        for reader in readers:
            reader.join(30)
        return status


def _run_with_faulty_clock(clock_file, argv):
    from agent.cli.main import main
    from agent.kube import client, watch

    true_time = time.time
    time.time = lambda: true_time() + float(clock_file.read_text())
    if os.environ.get("SHORT_WATCHES"):
        watch.WATCH_SECONDS, client.WATCH_GRACE = (3, 4), 2
    return main(argv)


if __name__ == "__main__":
    sys.exit(_run_with_faulty_clock(Path(sys.argv[1]), sys.argv[2:]))
