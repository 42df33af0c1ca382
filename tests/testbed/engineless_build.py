"""Building the Dockerfile without an engine or a registry: buildah, a bootstrapped base, and downloaded wheels."""

import hashlib
import os
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

from tests.testbed.cache import Progress, cache_root, cached
from tests.testbed.commands import Argument, run
from tests.testbed.errors import Unavailable
from tests.testbed.host import check_namespaces
from tests.testbed.packages import CONTAINED, bootstrap_debian, debian_tree

BASE = "localhost/daemonfit-stand-in-base"
WHEELS = "/mnt"


class Buildah:
    """With storage and settings of its own, apart from the user's images."""

    def __init__(self, progress: Progress) -> None:
        home = cache_root() / "buildah"
        (home / "var-lib").mkdir(parents=True, exist_ok=True)
        self.policy = home / "policy.json"
        self.policy.write_text('{"default": [{"type": "insecureAcceptAnything"}]}')  # every image is made here
        settings = home / "containers.conf"
        settings.write_text(f'[network]\nnetwork_config_dir = "{home / "networks"}"\n')
        self._env = {**os.environ, "BUILDAH_ISOLATION": "chroot", "CONTAINERS_CONF": str(settings)}
        mounts = [["mount", "--bind", str(home / "var-lib"), "/var/lib"]]
        program: Argument | None = shutil.which("buildah")
        if program is None:
            tree = debian_tree("buildah", progress, with_dependencies=True)
            program = tree / "usr/bin/buildah"
            # It starts itself again with an empty environment, so LD_LIBRARY_PATH would not do.
            mounts.append(["mount", "-t", "overlay", "-o", f"lowerdir={tree}/usr/lib:/usr/lib", "overlay", "/usr/lib"])
        self._wrapper = [*CONTAINED, "sh", "-ec", "; ".join([*map(shlex.join, mounts), 'exec "$@"']), "sh"]
        # An overlay cannot write to another, and a container's own files are usually one.
        on_overlay = run("stat", "--file-system", "--format=%T", home).stdout.startswith("overlay")
        driver = "vfs" if on_overlay else "overlay"
        self._command = [program, "--root", home / driver, "--runroot", home / "run", "--storage-driver", driver]

    def __call__(self, *arguments: Argument, check: bool = True) -> str:
        return run(*self._command, *arguments, env=self._env, check=check, through=self._wrapper).stdout.strip()


def build_without_engine(source: Path, image: str, archive: Path, progress: Progress) -> None:
    try:
        check_namespaces()
    except Unavailable as reason:
        raise Unavailable(f"no Docker or Podman engine answers, and without one: {reason}") from None
    buildah = Buildah(progress)
    trusting = ("--signature-policy", buildah.policy)
    root = cached("python-root", lambda into: bootstrap_debian(into / "root", ["python3", "python3-venv"], progress))
    root /= "root"
    if not buildah("images", "--quiet", BASE, check=False):
        (root / "etc/pip.conf").write_text(f"[global]\nno-index = true\nfind-links = {WHEELS}\n")
        container = buildah("from", *trusting, "scratch")
        buildah("add", container, root, "/")
        buildah("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
        buildah("commit", *trusting, "--rm", container, BASE)
    wheels = _wheels(source, root, progress)
    progress(f"building {image} with buildah")
    options = ("--layers", "--pull-never", "--build-arg", f"BASE={BASE}", "--volume", f"{wheels}:{WHEELS}:ro")
    buildah("build", *trusting, *options, "--tag", image, source)
    buildah("push", *trusting, image, f"docker-archive:{archive}:{image}")


def _wheels(source: Path, root: Path, progress: Progress) -> Path:
    """Fetched by the host's pip, which knows the user's index, for the base's Python."""
    project = tomllib.loads((source / "pyproject.toml").read_text())
    in_image = [each for each in project["project"]["dependencies"] if not each.startswith("kubernetes")]
    wanted = [*in_image, *project["build-system"]["requires"]]
    constraints = source / "constraints.txt"
    python = (root / "usr/bin/python3").readlink().name.removeprefix("python")
    if tuple(map(int, python.split("."))) < (3, 11):
        raise Unavailable(f"this system's Python {python} is too old for the image; start Docker or Podman to build it")

    def download(into: Path) -> None:
        progress("fetching the image's wheels")
        options = ("--only-binary=:all:", f"--python-version={python}", f"--constraint={constraints}")
        run(sys.executable, "-m", "pip", "download", *options, "--dest", into, *wanted)

    digest = hashlib.sha256(f"{python}{wanted}{constraints.read_text()}".encode()).hexdigest()
    return cached(f"wheels-{digest[:12]}", download)
