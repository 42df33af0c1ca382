"""Building the daemonfit image from the project's Dockerfile."""

import shutil
import subprocess
from pathlib import Path

from tests.testbed.cache import Progress, digest_of, locked, silent
from tests.testbed.commands import run
from tests.testbed.engineless_build import build_without_engine
from tests.testbed.sandbox import PROJECT

IMAGE = "localhost/daemonfit:dev"
INPUTS = (
    "Dockerfile",
    ".dockerignore",
    "LICENSE",
    "constraints.txt",
    "pyproject.toml",
    "agent",
    "daemonset/chart/crds",
)


def daemonfit_image(progress: Progress = silent, source: Path = PROJECT, image: str = IMAGE) -> Path:
    """An archive of the image, which is built again only when its inputs have changed."""
    archive = source / "build/daemonfit.tar"
    built_from = archive.with_suffix(".inputs")
    with locked("image"):
        digest = digest_of(source, INPUTS)
        if archive.exists() and built_from.exists() and built_from.read_text() == digest:
            return archive
        archive.parent.mkdir(exist_ok=True)
        # A cluster may be reading the old archive.
        partial = archive.with_suffix(".partial")
        partial.unlink(missing_ok=True)
        if engine := next(filter(_answers, ("docker", "podman")), None):
            progress(f"building {image} with {engine}")
            run(engine, "build", "--tag", image, source)
            run(engine, "save", "--output", partial, image)
        else:
            build_without_engine(source, image, partial, progress)
        partial.replace(archive)
        built_from.write_text(digest)
    return archive


def _answers(engine: str) -> bool:
    """A client on PATH does not mean that an engine runs."""
    try:
        return bool(shutil.which(engine)) and run(engine, "info", check=False, timeout=20).returncode == 0
    except subprocess.TimeoutExpired:
        return False
