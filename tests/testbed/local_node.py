"""A node that shares the host's kernel: containerd and a kubelet in namespaces and cgroups of their own."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from shlex import quote

from tests.testbed import cgroups, node_config
from tests.testbed.commands import Argument, Completed
from tests.testbed.namespaces import Daemon, Namespaces, unshare
from tests.testbed.network import NodeAddress
from tests.testbed.node_spec import NodeSpec
from tests.testbed.sandbox import Sandbox
from tests.testbed.waiting import wait_for

KINDS = ("net", "mount", "pid", "cgroup", "uts", "ipc")
# The kubelet writes these machine-wide settings, so it is given copies.
SYSCTLS = (
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
)
MEMINFO = Path("/proc/meminfo")


class LocalNode:
    start_seconds = 180

    def __init__(self, spec: NodeSpec, address: NodeAddress, sandbox: Sandbox, kubelet: Path) -> None:
        self.spec = spec
        self.address = address
        self.directory = sandbox.directory / f"{address.index}-{spec.name}"
        self._sandbox = sandbox
        self._kubelet = kubelet
        needed = node_config.capacity_needed_kib(spec)
        # A node may be larger than the machine: requests are only bookkeeping, so claiming the memory is enough.
        self._capacity_kib = needed if spec.real_pressure else max(needed, _machine_memory_kib())
        self._reserved = node_config.reserved_for_system(spec, self._capacity_kib, os.cpu_count() or 1)
        self._daemons: list[Daemon] = []
        self._cgroup_name = f"{sandbox.directory.name}-{address.index}-{spec.name}"

    @property
    def cgroup_root(self) -> Path:
        return Path(f"/proc/{self._namespaces.first_process.pid}/root/sys/fs/cgroup")

    def boot(self, images: Sequence[Path]) -> None:
        """Bring the node as far as a working container runtime."""
        self.directory.mkdir()
        self._make_namespaces()
        self._namespaces.script(
            *_own_cgroup_mounts(),
            *self._own_state(),
            "mount --make-rshared /",
            f"echo {self.spec.name} >/proc/sys/kernel/hostname",
        )
        self._connect()
        programs = self._sandbox.programs
        node_config.write_runtime_config(self.directory, self.directory, self.address, programs, "cgroupfs")
        self._start("containerd", f"--config={self.directory / 'containerd.toml'}")

        def answers() -> bool:
            self.check_running()
            return self.run("test", "-S", "/run/containerd/containerd.sock", check=False).returncode == 0

        wait_for(answers, self.start_seconds, f"containerd on {self.spec.name}")
        for image in images:
            self.load_image(image)

    def load_image(self, archive: Path) -> None:
        self.run("ctr", "--namespace", "k8s.io", "images", "import", archive)

    def start_kubelet(self) -> None:
        config = self.directory / "kubelet.json"
        node_config.write_kubelet_config(config, self.spec, self._reserved, "cgroupfs")
        self._start(
            self._kubelet,
            f"--config={config}",
            f"--kubeconfig={self._sandbox.env['KUBECONFIG']}",
            f"--node-ip={self.address.ip}",
        )
        if self._capacity_kib < _machine_memory_kib():
            self._uncover_machine_memory()

    def check_running(self) -> None:
        for daemon in self._daemons:
            daemon.check_running()

    def run(self, *argv: Argument, input: str | None = None, check: bool = True) -> Completed:
        return self._namespaces.run(*argv, input=input, check=check)

    def power_off(self) -> None:
        self._namespaces.first_process.kill()
        self._keeper.process.wait()
        cgroups.remove(self._cgroup_name)

    def _start(self, program: Argument, *flags: str) -> None:
        log = self.directory / f"{Path(str(program)).name}.log"
        self._daemons.append(self._namespaces.start(program, *flags, log=log))
        self._sandbox.namespaces.daemons.append(self._daemons[-1])

    def _uncover_machine_memory(self) -> None:
        """Remove the copy of /proc/meminfo, once the kubelet has taken its capacity, and so its OOM scores, from it.

        The kubelet reads the file again for `memory.available`, which would charge the pods for the node's own programs
        and its images in memory. With the machine's total, only `allocatableMemory.available` evicts.
        """

        def has_capacity() -> bool:
            self.check_running()
            return "Started kubelet" in (self.directory / "kubelet.log").read_text(errors="replace")

        wait_for(has_capacity, self.start_seconds, f"the kubelet on {self.spec.name}")
        self.run("umount", "--lazy", MEMINFO)

    def _make_namespaces(self) -> None:
        groups = cgroups.create(self._cgroup_name)
        outer = self._sandbox.namespaces
        log = self.directory / "namespaces.log"
        self._keeper = Daemon([*outer.enter(groups), *unshare(KINDS)], log, outer.env, announces=True)
        outer.daemons.append(self._keeper)
        self._namespaces = Namespaces(self._keeper.await_first_process(), KINDS, outer.env)
        if cgroups.hierarchies()[0].is_v2:
            groups = [cgroups.hand_down_controllers(groups[0], cgroups.NODE_LEAF)]
        self._namespaces.cgroups = groups

    def _own_state(self) -> list[str]:
        mounts = ["mount -t tmpfs -o mode=755 tmpfs /run"]
        for name in ("lib", "log"):
            (self.directory / name).mkdir()
            mounts.append(f"mount --bind {quote(str(self.directory / name))} /var/{name}")
        # Unpacking an image to a disk, and deleting it again, would take most of a short run.
        mounts += ["mkdir /var/lib/containerd", "mount -t tmpfs -o mode=711 tmpfs /var/lib/containerd"]
        copies = {path: path.read_text() for name in SYSCTLS if (path := Path("/proc/sys", name)).exists()}
        if self._capacity_kib != _machine_memory_kib():
            # Containers mount a /proc of their own, so they still see the machine's.
            copies[MEMINFO] = re.sub(r"\d+", str(self._capacity_kib), MEMINFO.read_text(), count=1)
        for original, text in copies.items():
            (self.directory / original.name).write_text(text)
            mounts.append(f"mount --bind {quote(str(self.directory / original.name))} {original}")
        return mounts

    def _connect(self) -> None:
        pair = ("ip", "link", "add", self.address.link, "type", "veth", "peer", "name", "eth0")
        # The node's first process is named by its id on the host, so only the network namespace is entered.
        self._sandbox.namespaces.run_in_network(*pair, "netns", self._namespaces.first_process.pid)
        self._sandbox.namespaces.script(*self.address.cluster_side())
        self._namespaces.script(*self.address.node_side())


def _own_cgroup_mounts() -> list[str]:
    """Mounted afresh inside its cgroup namespace, the node's cgroup is the root."""
    mounts = [f"umount --recursive {cgroups.MOUNT}", "mount -t sysfs sysfs /sys"]
    hierarchies = cgroups.hierarchies()
    if hierarchies[0].is_v2:
        return [*mounts, f"mount -t cgroup2 cgroup2 {cgroups.MOUNT}"]
    mounts.append(f"mount -t tmpfs -o mode=755 tmpfs {cgroups.MOUNT}")
    for hierarchy in hierarchies:
        name = hierarchy.controllers.removeprefix("name=")
        options = hierarchy.controllers.replace("name=", "none,name=")
        mounts += [f"mkdir {cgroups.MOUNT / name}", f"mount -t cgroup -o {options} cgroup {cgroups.MOUNT / name}"]
        mounts += [f"ln -s {name} {cgroups.MOUNT / alias}" for alias in name.split(",") if alias != name]
    return mounts


def _machine_memory_kib() -> int:
    return int(MEMINFO.read_text().split()[1])
