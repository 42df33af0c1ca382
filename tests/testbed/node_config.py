"""The configuration files of a node's kubelet, containerd and pod network."""

import json
from pathlib import Path
from typing import Any

from tests.testbed.busybox_image import BUSYBOX
from tests.testbed.errors import Unavailable
from tests.testbed.network import NodeAddress
from tests.testbed.node_spec import NodeSpec

OTHER_HANDLER = "other-runtime"
"""For a RuntimeClass. It runs whatever a test puts among the cluster's programs under this name."""


def eviction_threshold_kib(spec: NodeSpec) -> int:
    """The pods' cgroup is limited to this much above the allocatable memory. The kubelet's default is 100Mi."""
    return (100 if spec.real_pressure else 10) * 1024


def capacity_needed_kib(spec: NodeSpec) -> int:
    return round(spec.memory_gib * 2**20) + eviction_threshold_kib(spec)


def reserved_for_system(spec: NodeSpec, memory_kib: int, cpus: int) -> dict[str, str]:
    """What to hold back from a machine of this size, to leave the node the allocatable that it asked for."""
    reserved = {"memory": f"{max(0, memory_kib - capacity_needed_kib(spec))}Ki"}
    if spec.cpus is not None:
        if spec.cpus > cpus:
            raise Unavailable(f"node {spec.name} asks for {spec.cpus:g} CPUs, and this machine has {cpus}")
        reserved["cpu"] = f"{round((cpus - spec.cpus) * 1000)}m"
    return reserved


def write_kubelet_config(path: Path, spec: NodeSpec, reserved: dict[str, str], cgroup_driver: str) -> None:
    config: dict[str, Any] = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "cgroupDriver": cgroup_driver,
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        # Reachable only from the cluster's private network.
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "oomScoreAdj": 0,
        "failCgroupV1": False,
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "resolvConf": "",
        "evictionHard": {"memory.available": f"{eviction_threshold_kib(spec)}Ki"},
        "imageGCHighThresholdPercent": 100,
        # Without this cAdvisor measures no file system, so /stats/summary fails, and every eviction with it.
        "localStorageCapacityIsolation": spec.real_pressure,
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "maxPods": spec.max_pods,
        "systemReserved": reserved,
        **spec.kubelet,
    }
    # With this gate the kubelet carries on when it may not read the kernel's log or raise its own limits.
    config["featureGates"] = {"KubeletInUserNamespace": True, **config.get("featureGates", {})}
    path.write_text(json.dumps(config, indent=2))


def write_runtime_config(into: Path, seen_as: Path, address: NodeAddress, programs: Path, cgroup_driver: str) -> None:
    """Write containerd.toml and the pod network into a directory that the node knows as `seen_as`."""
    networks = into / "cni"
    networks.mkdir()
    ipam = {"type": "host-local", "subnet": address.pod_range}
    bridge = {"type": "bridge", "bridge": "cni0", "isDefaultGateway": True, "ipam": ipam}
    (networks / "10-pods.conflist").write_text(json.dumps({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}))
    (into / "containerd.toml").write_text(f"""\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]  # it would write to the host's /opt
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{BUSYBOX}"
restrict_oom_score_adj = true  # works without CAP_SYS_RESOURCE
disable_apparmor = true
cni = {{bin_dir = "{programs / "cni"}", conf_dir = "{seen_as / "cni"}"}}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{SystemdCgroup = {json.dumps(cgroup_driver == "systemd")}}}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.{OTHER_HANDLER}]
runtime_type = "io.containerd.runc.v2"
options = {{BinaryName = "{programs / OTHER_HANDLER}"}}
""")
