"""Runs the real kubectl and daemonfit with the same kubeconfig, flags and environment."""

import json
from functools import cache

from agent.cli.main import main
from tests.cli.connecting.peers import ROOT, encoded
from tests.conftest import unavailable
from tests.testbed import Unavailable, programs
from tests.testbed.cache import silent
from tests.testbed.cluster import DEFAULT_VERSION
from tests.testbed.commands import run

EXEC_VERSION = "client.authentication.k8s.io/v1"
EMPTY_LIST = "daemonfit: found no VerticalPodAutoscaler"


@cache
def kubectl():
    try:
        return next(path for path in programs.kubernetes(DEFAULT_VERSION, silent) if path.name == "kubectl")
    except Unavailable as reason:
        unavailable(reason)


def printing(**status):
    """A shell command that prints a credential."""
    credential = {"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status}
    return f"printf %s '{json.dumps(credential)}'"


def plugin(script, mode="IfAvailable", **more):
    """A user."""
    return {
        "exec": {"apiVersion": EXEC_VERSION, "command": "sh", "args": ["-c", script], "interactiveMode": mode} | more
    }


class Bench:
    def __init__(self, home, api, capfd):
        self.home, self.api, self._capfd = home, api, capfd
        self.errors = {}
        """What each program wrote to standard error in its last run."""

    def config(self, user=None, cluster=None, name="a"):
        cluster = {"server": self.api.url, "certificate-authority-data": encoded(ROOT.pem)} | (cluster or {})
        return {
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": name} if user is None else user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        }

    def write(self, user=None, cluster=None, name="a", file=".kube/config"):
        (path := self.home / file).parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(self.config(user, cluster, name)))
        return path

    def kubectl(self, *flags):
        done = run(kubectl(), "version", *flags, check=False, timeout=60)
        self.errors["kubectl"] = done.stderr
        return done.returncode == 0

    def daemonfit(self, *flags):
        """Like `kubectl version`, it makes a single request, since the list that it gets is empty."""
        main(["from-vpa", *flags])
        told, got_through, _ = self._capfd.readouterr().err.partition(EMPTY_LIST)
        self.errors["daemonfit"] = told
        return bool(got_through)

    def both(self, *flags, observe=None, answers=()):
        """Whether they got through, and what the server saw or `observe` returns. The two must agree."""
        outcomes = []
        for program in (self.kubectl, self.daemonfit):
            self.api.seen, self.api.answers, self.api.times = [], list(answers), []
            outcomes.append((program(*flags), observe() if observe else self.api.seen))
        assert outcomes[1] == outcomes[0], self.errors
        return outcomes[0]
