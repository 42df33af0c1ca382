"""Finding the cluster's programs: on PATH when the version suits, else in the cache."""

import re
import shutil
from pathlib import Path

from tests.testbed.cache import Progress
from tests.testbed.commands import run
from tests.testbed.errors import Unavailable
from tests.testbed.packages import conda_prefix, debian_tree

KUBERNETES = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl")
CONTAINERD = ("containerd", "containerd-shim-runc-v2", "ctr")
CNI_PLUGINS = ("bridge", "host-local", "loopback")
CNI_DIRECTORIES = ("opt/cni/bin", "usr/lib/cni", "usr/libexec/cni")


def link_programs(directory: Path, version: str, progress: Progress) -> None:
    """Fill `directory` with a link to each program, and `directory`/cni with the network plugins."""
    programs = [
        *kubernetes(version, progress),
        helm(progress),
        *(_on_path(("runc",), (1, 1)) or [conda_prefix("runc", ["runc"], progress) / "bin/runc"]),
        *(_on_path(("etcd",), (3, 4, 10)) or _from_debian("etcd-server", ("etcd",), progress)),
        *(_on_path(CONTAINERD, (1, 6, 9)) or _from_debian("containerd", CONTAINERD, progress)),
        static_busybox(progress),
    ]
    (directory / "cni").mkdir(parents=True)
    for program in programs:
        (directory / program.name).symlink_to(program)
    for plugin in _cni_plugins(Path("/")) or _cni_plugins(debian_tree("containernetworking-plugins", progress)):
        (directory / "cni" / plugin.name).symlink_to(plugin)


def kubernetes(version: str, progress: Progress) -> list[Path]:
    if not re.fullmatch(r"\d+\.\d+\.\d+", version):
        raise ValueError(f"a Kubernetes version looks like 1.34.3, not like {version!r}")
    found = _on_path(KUBERNETES, ())
    wanted = tuple(map(int, version.split(".")))
    if found and all(_version_of(program) == wanted for program in found if program.name != "kubectl"):
        return found
    specs = [f"kubernetes-{part}={version}" for part in ("server", "node", "client")]
    return [conda_prefix(f"kubernetes-{version}", specs, progress) / "bin" / name for name in KUBERNETES]


def kubelet(version: str, progress: Progress) -> Path:
    return kubernetes(version, progress)[KUBERNETES.index("kubelet")]


def helm(progress: Progress) -> Path:
    found = shutil.which("helm")
    if found and _version_of(Path(found), "version") >= (3,):
        return Path(found)
    return conda_prefix("helm", ["kubernetes-helm"], progress) / "bin/helm"


def static_busybox(progress: Progress) -> Path:
    found = shutil.which("busybox")
    if found and shutil.which("ldd") and run("ldd", found, check=False).returncode:
        return Path(found)
    return _from_debian("busybox-static", ("busybox",), progress)[0]


def _on_path(names: tuple[str, ...], oldest: tuple[int, ...]) -> list[Path]:
    """All of `names`, or none. The first one's version speaks for the others."""
    found = [Path(path).absolute() for name in names if (path := shutil.which(name))]
    return found if len(found) == len(names) and _version_of(found[0]) >= oldest else []


def _version_of(program: Path, flag: str = "--version") -> tuple[int, ...]:
    match = re.search(r"(\d+)\.(\d+)\.(\d+)", run(program, flag, check=False).stdout)
    return tuple(map(int, match.groups())) if match else ()


def _from_debian(package: str, names: tuple[str, ...], progress: Progress) -> list[Path]:
    tree = debian_tree(package, progress)
    found = [Path(path) for name in names if (path := shutil.which(name, path=f"{tree}/usr/bin:{tree}/bin"))]
    if len(found) < len(names):
        raise Unavailable(f"this system's package {package} does not hold {', '.join(names)}; put them on PATH")
    return found


def _cni_plugins(root: Path) -> list[Path]:
    for directory in CNI_DIRECTORIES:
        plugins = [root / directory / name for name in CNI_PLUGINS]
        if all(plugin.exists() for plugin in plugins):
            return plugins
    return []
