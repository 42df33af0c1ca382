"""The node that `benchmarks.agent_cost` measures: its pods, its agent, and their processes."""

import itertools
import re
import sys
from pathlib import Path
from typing import NamedTuple

from agent.model.wire import parse_time
from benchmarks import agent_cost_clock
from tests.cluster.kit import CHART, Daemonfit, Namespace, container, daemon_set, is_ready, policy, uid
from tests.testbed import IMAGE, Cluster, wait_for

NODE = "node"
AGENT = "/apis/apps/v1/namespaces/daemonfit/daemonsets/daemonfit-agent"
AGENT_USER = "system:serviceaccount:daemonfit:daemonfit-agent"
BASELINE = "import aiohttp.web, psutil, prometheus_client, time; print('imported'); time.sleep(86400)"
STOCK_PYTHON = ("env", "--unset=SSL_CERT_FILE", "python3")
"""The baseline has the image's Python, and loads the public authorities as aiohttp does by default."""
OWN_PODS = 3
"""The agent, the coordinator and the baseline."""

# These bring a pod's JSON to the size of a production pod's.
SETTINGS = [{"name": f"SETTING_{n}", "value": f"https://service-{n}.example.com/api/v1"} for n in range(20)]
ANNOTATIONS = {f"example.com/checksum-{n}": "0123456789abcdef" * 4 for n in range(8)}


class Process(NamedTuple):
    """As the node sees it, since a virtual node has a kernel of its own."""

    cluster: Cluster
    pid: str

    def read(self, files):
        return self.cluster.on(NODE, "sh", "-c", f"cat /proc/{self.pid}/{files}").stdout


class MeasuredNode:
    def __init__(self, cluster, applications_run, emulated=False):
        self.emulated = emulated
        self.cluster, self.daemonfit, self.space = cluster, Daemonfit(cluster), Namespace(cluster, "default")
        self._applications_run = applications_run
        self._serials = itertools.count()

    def populate(self, pods, daemon_containers):
        """Each daemon is a DaemonSet of one container with a memory limit, under a policy. The agent is one more."""
        progress(f"creating {pods} pods")
        self.cluster.kubectl("apply", "-f", CHART / "crds")
        self.cluster.kubectl("wait", "--for=condition=Established", "-f", CHART / "crds")
        self.daemons = [f"daemon-{n}" for n in range(daemon_containers - 1)]
        main = container(requests={"cpu": "10m", "memory": "64Mi"}, limits={"memory": "128Mi"}, env=SETTINGS)
        self.space.apply(*map(policy, self.daemons), *(daemon_set([NODE], main, name=name) for name in self.daemons))
        self._create("baseline", container(image=IMAGE, command=[*STOCK_PYTHON, "-c", BASELINE]))
        others = pods - len(self.daemons) - OWN_PODS
        self.applications = [self.add_application() for _ in range(others)]
        running = len(self.daemons) + 1 + (others if self._applications_run else 0)
        wait_for(lambda: sum(map(is_ready, self.pods())) >= running, 1800, f"{running} pods to run", 3)
        progress(f"{running} pods run; installing daemonfit")
        alone = ("coordinator.enabled=false", "namespace.labelledBy=None") if self.emulated else ()
        self.daemonfit.upgrade(*alone, agent_args=())

    def pods(self):
        return self.cluster.api("GET", f"/api/v1/pods?fieldSelector=spec.nodeName={NODE}")["items"]

    def add_application(self):
        """One that is not to run waits for a volume that never comes, and so costs the machine no container."""
        serial = next(self._serials)
        main = container(requests={"cpu": "1m", "memory": f"{8192 + serial}Ki"}, env=SETTINGS)
        if self._applications_run:
            return self._create(f"app-{serial}", main)
        main["volumeMounts"] = [{"name": "absent", "mountPath": "/absent"}]
        volume = {"name": "absent", "hostPath": {"path": "/absent", "type": "Directory"}}
        return self._create(f"app-{serial}", main, volumes=[volume])

    def hurry_agent(self, *args, swing=""):
        """Replaces the agent with one whose clock skips; see `agent_cost_clock`."""
        command = ["python3", "-c", Path(agent_cost_clock.__file__).read_text(), *args]
        self._replace_agent(command, [{"name": agent_cost_clock.SWING_VARIABLE, "value": str(swing)}])

    def restore_agent(self):
        self._replace_agent(["daemonfit", "run"], [])

    def agent_time(self):
        return parse_time(self.daemonfit.get(NODE, "/status")["time"])

    def agent_requests(self):
        return [event for event in self.cluster.audit_events() if event["user"]["username"] == AGENT_USER]

    def agent_process(self):
        return self._process_of(self.daemonfit.agent(NODE))

    def baseline_process(self):
        wait_for(lambda: self.cluster.api("GET", f"{self.space.path}/pods/baseline/log"), 60, "the baseline's imports")
        return self._process_of(self.space.pod(NODE, "baseline"))

    def kubelet_process(self):
        return self._find("comm", "^kubelet$")

    def _process_of(self, pod):
        return self._find("cgroup", pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2])

    def _find(self, file, pattern):
        found = self.cluster.on(NODE, "sh", "-c", f'grep -ls "$0" /proc/[0-9]*/{file}', pattern, check=False).stdout
        if not found:
            raise LookupError("the process to be measured is not running")
        return Process(self.cluster, found.split("/")[2])

    def _replace_agent(self, command, env):
        old = uid(self.daemonfit.agent(NODE))
        spec = {"containers": [{"name": "agent", "command": command} | ({"env": env} if env else {})]}
        self.cluster.api(
            "PATCH", AGENT, {"spec": {"template": {"spec": spec}}}, "application/strategic-merge-patch+json"
        )
        wait_for(lambda: uid(self.daemonfit.agent(NODE)) != old, 120, "a new agent", 1)
        progress("the agent was replaced")

    def _create(self, name, main, **more):
        metadata = {"name": name, "labels": {"app": name}, "annotations": ANNOTATIONS}
        spec = {"containers": [main], "nodeName": NODE, "automountServiceAccountToken": False, **more}
        self.cluster.api("POST", f"{self.space.path}/pods", {"metadata": metadata, "spec": spec})
        return name


def progress(message):
    print(f"({message})", file=sys.stderr)


def resident_mebibytes(process, peak=False):
    status = process.read("status")
    return int(re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", status)[1]) / 1024


def cpu_seconds(process):
    """`stat` counts in hundredths of a second, of which a minute of the agent has only a dozen."""
    return sum(int(line.split()[0]) for line in process.read("task/*/schedstat").splitlines()) / 1e9
