"""A node under QEMU, for what the host's kernel may lack: cgroup v2, PSI, and the systemd cgroup driver."""

import base64
import math
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tests.testbed import cgroups, node_config
from tests.testbed.cache import Progress
from tests.testbed.commands import Argument, Completed, checked
from tests.testbed.network import NodeAddress
from tests.testbed.node_spec import NodeSpec
from tests.testbed.programs import CONTAINERD
from tests.testbed.sandbox import Sandbox
from tests.testbed.vm_system import SHARE, vm_system
from tests.testbed.waiting import wait_for

GUEST_PROGRAMS = ("busybox", "runc", *CONTAINERD)
OVERHEAD_MIB = 768
# Emulation needs most of a core for what other nodes do in passing, so an equal share with them would starve it.
CPU_WEIGHT = 20
SHELL_PORT = 2222
ENVIRONMENT = f"Environment=PATH={SHARE}/bin:/usr/sbin:/usr/bin"
# Like the kubelet's port, the shell's can be reached only from the cluster's private network.
SHELL_SERVICE = f"""\
[Unit]
Requires=basic.target dbus.service
After=basic.target dbus.service
[Service]
{ENVIRONMENT}
ExecStartPre=/sbin/ldconfig
ExecStartPre=/bin/sh -e {SHARE}/connect.sh
ExecStart={SHARE}/bin/busybox nc -ll -p {SHELL_PORT} -e /bin/sh
OOMPolicy=continue
"""
KERNEL_ARGUMENTS = "console=ttyS0 quiet panic=-1 psi=1 mitigations=off no_timer_check systemd.unit=testbed.service"


class VmNode:
    start_seconds = 600

    def __init__(
        self, spec: NodeSpec, address: NodeAddress, sandbox: Sandbox, kubelet: Path, progress: Progress
    ) -> None:
        self.spec = spec
        self.address = address
        self.directory = sandbox.directory / f"{address.index}-{spec.name}"
        self._sandbox = sandbox
        self._kubelet = kubelet
        self._share = self.directory / "share"
        self._image_disk = self.directory / "images.img"
        # One by default: each further one would take a core from the other nodes, at that weight.
        self._cpus = math.ceil(spec.cpus or 1)
        self._cgroup_name = f"{sandbox.directory.name}-{address.index}-{spec.name}"
        self._system = vm_system(sandbox.programs / "busybox", progress)

    @property
    def cgroup_root(self) -> Path:
        raise ValueError(f"the cgroups of {self.spec.name} are in another kernel; read them with Cluster.on()")

    def boot(self, images: Sequence[Path]) -> None:
        self._fill_share()
        self._make_image_disk(images)
        outer = self._sandbox.namespaces
        outer.script(f"ip tuntap add {self.address.link} mode tap", *self.address.cluster_side())
        groups = cgroups.create(self._cgroup_name)
        cgroups.favour(groups, CPU_WEIGHT)
        self._qemu = outer.start(*self._qemu_command(), log=self.directory / "console.log", cgroups=groups)

        def answers() -> bool:
            self.check_running()
            return self._shell("echo up; exit\n").stdout == "up\n"

        wait_for(answers, self.start_seconds, f"{self.spec.name} to boot", interval=1)
        self.run("runc", "--version")  # a missing library would otherwise show only as pods that never start
        self.run("sh", "-ec", "mkdir -p /var/lib/containerd; mount /dev/vdb /var/lib/containerd")
        self._start("containerd", f"--config={SHARE}/containerd.toml", properties=("Type=notify", "Delegate=yes"))

    def load_image(self, archive: Path) -> None:
        # The guest caches files by name and inode, so a copy is emptied afterwards and neither is used again.
        with tempfile.NamedTemporaryFile(dir=self._share, suffix=".tar", delete=False) as copy:
            shutil.copyfile(archive, copy.name)
            self.run("ctr", "--namespace", "k8s.io", "images", "import", SHARE / Path(copy.name).name)
            copy.truncate(0)

    def start_kubelet(self) -> None:
        memory_kib = int(self.run("cat", "/proc/meminfo").stdout.split()[1])
        reserved = node_config.reserved_for_system(self.spec, memory_kib, self._cpus)
        node_config.write_kubelet_config(self._share / "kubelet.json", self.spec, reserved, "systemd")
        self._start(
            "kubelet",
            f"--config={SHARE}/kubelet.json",
            f"--kubeconfig={SHARE}/kubeconfig",
            f"--node-ip={self.address.ip}",
        )

    def check_running(self) -> None:
        self._qemu.check_running()

    def run(self, *argv: Argument, input: str | None = None, check: bool = True) -> Completed:
        command = [str(word) for word in argv]
        answer = self._shell(f"""\
            d=$(mktemp -d)
            echo {base64.b64encode((input or "").encode()).decode()} | base64 -d | {shlex.join(command)} >$d/1 2>$d/2
            echo $?; base64 -w0 $d/1; echo; base64 -w0 $d/2; echo; rm -r $d; exit
        """)
        lines = checked(answer).stdout.splitlines()
        if len(lines) != 3:
            raise RuntimeError(f"{self.spec.name} did not finish `{shlex.join(command)}`:\n{self._qemu.log_tail()}")
        stdout, stderr = (base64.b64decode(line).decode(errors="replace") for line in lines[1:])
        done = subprocess.CompletedProcess(command, int(lines[0]), stdout, stderr)
        return checked(done) if check else done

    def power_off(self) -> None:
        self._qemu.kill()
        cgroups.remove(self._cgroup_name)
        self._sandbox.namespaces.run("ip", "link", "delete", self.address.link)

    def _shell(self, script: str) -> Completed:
        return self._sandbox.namespaces.run("busybox", "nc", self.address.ip, SHELL_PORT, input=script, check=False)

    def _start(self, program: str, *flags: str, properties: tuple[str, ...] = ()) -> None:
        settings = (*properties, ENVIRONMENT, f"TimeoutStartSec={self.start_seconds}")
        options = [f"--property={setting}" for setting in settings]
        self.run("systemd-run", f"--unit={program}", *options, SHARE / "bin" / program, *flags)

    def _make_image_disk(self, images: Sequence[Path]) -> None:
        """Unpacking an image takes the guest minutes, so the host's containerd does it beforehand."""
        script = """
            disk=$1; shift
            mount -t tmpfs tmpfs /run
            echo 'version = 2
            disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.grpc.v1.cri"]' >/run/config.toml
            containerd --config /run/config.toml --root /run/images &
            for _ in $(seq 600); do [ -S /run/containerd/containerd.sock ] || sleep 0.1; done
            for image; do ctr --namespace k8s.io images import "$image"; done
            kill $!; wait
            mkfs.ext4 -q -O ^has_journal -d /run/images "$disk" 4G
        """
        self._sandbox.namespaces.run("unshare", "--mount", "sh", "-ec", script, "sh", self._image_disk, *images)

    def _fill_share(self) -> None:
        """The only files of the host's that the guest sees."""
        shutil.copytree(self._sandbox.programs / "cni", self._share / "bin/cni")
        for program in (self._kubelet, *(self._sandbox.programs / name for name in GUEST_PROGRAMS)):
            shutil.copy(program, self._share / "bin")
        # conda-forge's runc needs a newer libseccomp than the guest's.
        (libraries := self._share / "root/usr/local/lib").mkdir(parents=True)
        for library in (self._sandbox.programs / "runc").resolve().parent.glob("../lib/libseccomp.so.2"):
            shutil.copy(library, libraries)
        shutil.copy(self._sandbox.env["KUBECONFIG"], self._share / "kubeconfig")
        (self._share / "connect.sh").write_text("\n".join(self.address.node_side()))
        node_config.write_runtime_config(self._share, SHARE, self.address, SHARE / "bin", "systemd")
        etc = self._share / "root/etc"
        (etc / "systemd/system").mkdir(parents=True)
        (etc / "systemd/system/testbed.service").write_text(SHELL_SERVICE)
        (etc / "hostname").write_text(f"{self.spec.name}\n")
        (etc / "hosts").write_text("127.0.0.1 localhost\n")

    def _qemu_command(self) -> list[Argument]:
        system = self._system
        return [
            *("env", f"TMPDIR={self.directory}"),  # for the disk's changes
            *system.qemu,
            *("-accel", "tcg", "-cpu", "max", "-smp", self._cpus),
            *("-m", round(self.spec.memory_gib * 1024 * 1.03) + OVERHEAD_MIB),  # the kernel keeps a share of each page
            *("-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
            *("-kernel", system.kernel, "-initrd", system.initrd, "-append", KERNEL_ARGUMENTS),
            *("-drive", f"file={system.disk},format=raw,if=virtio,snapshot=on"),
            *("-drive", f"file={self._image_disk},format=raw,if=virtio,cache=unsafe"),
            *("-virtfs", f"local,path={self._share},mount_tag=share,security_model=none,readonly=on"),
            *("-netdev", f"tap,id=net,ifname={self.address.link},script=no,downscript=no"),
            *("-device", f"virtio-net-pci,netdev=net,romfile=,mac=52:54:00:00:00:{self.address.index:02x}"),
        ]
