"""A real Kubernetes cluster on this machine, driven from an ordinary process outside it."""

import itertools
import json
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Self

from tests.testbed.busybox_image import write_busybox_image
from tests.testbed.cache import Progress, silent
from tests.testbed.commands import Argument, Completed, run
from tests.testbed.control_plane import ControlPlane
from tests.testbed.errors import CommandFailed
from tests.testbed.evidence import describe_cluster
from tests.testbed.host import check_host
from tests.testbed.local_node import LocalNode
from tests.testbed.network import NodeAddress
from tests.testbed.node_spec import NodeSpec
from tests.testbed.programs import kubelet, link_programs
from tests.testbed.sandbox import Sandbox
from tests.testbed.vm_node import VmNode
from tests.testbed.waiting import wait_for, with_evidence, witnesses

DEFAULT_VERSION = "1.34.3"
Node = LocalNode | VmNode


def versions(version: str | None = None) -> tuple[str, str]:
    """Returns the control plane's version of Kubernetes, and the kubelets'."""
    version = version or os.environ.get("DAEMONFIT_TEST_KUBE") or DEFAULT_VERSION
    return version, os.environ.get("DAEMONFIT_TEST_KUBELET") or version


class Cluster:
    """Runs inside `with`. Everything ends on leaving the block, or with this process."""

    def __init__(self, nodes: Iterable[NodeSpec], version: str | None = None, progress: Progress = silent) -> None:
        self.version, self.kubelet_version = versions(version)
        self._first_nodes = list(nodes)
        self._progress = progress
        self._nodes: dict[str, Node] = {}
        self._images: list[Path] = []
        self._indexes = itertools.count(1)

    def __enter__(self) -> Self:
        check_host()
        self._sandbox = Sandbox()
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        if self.describe in witnesses:
            witnesses.remove(self.describe)
        self._sandbox.close()
        if os.environ.get("DAEMONFIT_TEST_KEEP"):
            self._progress(f"the logs are kept in {self.directory}")

    @property
    def directory(self) -> Path:
        """Logs, keys and the nodes' disks."""
        return self._sandbox.directory

    @property
    def kubeconfig(self) -> Path:
        return self._control_plane.kubeconfig

    @property
    def exports(self) -> str:
        """The line that points a shell at this cluster."""
        return f"export KUBECONFIG={self.kubeconfig} PATH={self._sandbox.programs}:$PATH"

    def api(
        self, method: str, path: str, body: Any = None, content_type: str | None = None, token: str | None = None
    ) -> Any:
        return self._control_plane.api(method, path, body, content_type, token)

    def kubectl(self, *args: Argument, input: str | None = None, check: bool = True) -> Completed:
        return self._client("kubectl", *args, input=input, check=check)

    def helm(self, *args: Argument, input: str | None = None, check: bool = True) -> Completed:
        return self._client("helm", *args, input=input, check=check)

    def apply(self, *objects: Mapping[str, Any]) -> None:
        self.kubectl("apply", "-f", "-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    def run(self, *argv: Argument, input: str | None = None, check: bool = True) -> Completed:
        """Run a program of the host's in the cluster's network, where nodes and pods can be reached."""
        return self._sandbox.namespaces.run("env", "--chdir", Path.cwd(), *argv, input=input, check=check)

    def on(self, node: str, *argv: Argument, input: str | None = None, check: bool = True) -> Completed:
        """Run a program as that node sees the world."""
        return self._nodes[node].run(*argv, input=input, check=check)

    def cgroup_root(self, node: str) -> Path:
        """That node's /sys/fs/cgroup. The path leads through /proc, so it must not be resolved."""
        return self._nodes[node].cgroup_root

    def load_image(self, archive: Path | str) -> None:
        """Import an image archive on every node, also on those added later."""
        archive = Path(archive).resolve(strict=True)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda node: node.load_image(archive), self._nodes.values()))
        self._images = [*(image for image in self._images if image != archive), archive]

    def add_node(self, spec: NodeSpec) -> None:
        node = self._boot(spec)
        self._join(node)
        self._await_ready(node)

    def remove_node(self, name: str) -> None:
        """As a cloud does: the machine stops without warning, and then its Node and its pods are deleted."""
        node = self._nodes.pop(name)
        node.power_off()
        self.api("DELETE", f"/api/v1/nodes/{name}")
        # The controller manager would take a minute to collect its pods.
        self.kubectl("delete", "pods", "-A", f"--field-selector=spec.nodeName={name}", "--force", "--wait=false")

    def stop_apiserver(self) -> None:
        self._control_plane.stop_apiserver()

    def start_apiserver(self) -> None:
        self._control_plane.start_apiserver()

    def audit_events(self) -> list[dict[str, Any]]:
        """One audit event for each request of a service account outside kube-system, oldest first."""
        return self._control_plane.audit_events()

    def describe(self) -> str:
        """The nodes, and the pods with their events and logs. Every failed wait, kubectl and helm shows it."""
        return describe_cluster(partial(self.api, "GET"))

    def _start(self) -> None:
        link_programs(self._sandbox.programs, self.version, self._progress)
        self._images.append(self.directory / "busybox.tar")
        write_busybox_image(self._images[0], self._sandbox.programs / "busybox")
        self._progress(f"starting Kubernetes {self.version}")
        self._control_plane = ControlPlane(self._sandbox, self.version)
        self._control_plane.start()
        witnesses.append(self.describe)
        for spec in self._first_nodes:
            self._join(self._boot(spec))
        self._control_plane.await_controllers()
        for node in self._nodes.values():
            self._await_ready(node)

    def _boot(self, spec: NodeSpec) -> Node:
        if spec.name in self._nodes:
            raise ValueError(f"there is already a node named {spec.name}")
        self._progress(f"starting node {spec.name}")
        program = kubelet(spec.version or self.kubelet_version, self._progress)
        place = (spec, NodeAddress(next(self._indexes)), self._sandbox, program)
        node = VmNode(*place, self._progress) if spec.vm else LocalNode(*place)
        node.boot(self._images)
        self._nodes[spec.name] = node
        return node

    def _join(self, node: Node) -> None:
        # Made ahead of the kubelet, which may not give itself labels such as node-role.kubernetes.io/worker.
        metadata = {"name": node.spec.name, "labels": dict(node.spec.labels)}
        self.api("POST", "/api/v1/nodes", {"metadata": metadata})
        node.start_kubelet()

    def _await_ready(self, node: Node) -> None:
        def schedulable() -> bool:
            node.check_running()
            found = self.api("GET", f"/api/v1/nodes/{node.spec.name}")
            conditions = {condition["type"]: condition["status"] for condition in found["status"].get("conditions", [])}
            taints = {taint["key"] for taint in found["spec"].get("taints", [])}
            waiting = taints & {"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"}
            return conditions.get("Ready") == "True" and not waiting

        wait_for(schedulable, node.start_seconds, f"node {node.spec.name} to be Ready")
        self._progress(f"node {node.spec.name} is Ready")

    def _client(self, program: str, *args: Argument, input: str | None, check: bool) -> Completed:
        env = {**self._sandbox.env, "KUBECONFIG": str(self.kubeconfig)}
        try:
            return run(program, *args, input=input, check=check, env=env, timeout=600)
        except CommandFailed as failure:  # such as `rollout status`, `wait`, or a hook that never ended
            with_evidence(failure)
            raise
