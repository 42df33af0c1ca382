"""The source of earlier releases, to upgrade from and to measure against."""

from pathlib import Path

from tests.testbed import Unavailable
from tests.testbed.cache import cached
from tests.testbed.commands import run
from tests.testbed.sandbox import PROJECT

RELEASES = {"0.1.0": "7bcab8e8bc51ca9cd7bcfab578f89011646ed0f4", "0.2.0": "8738c662a99d7e5264e384e521999c4b14e0186a"}
"""Each version's commit, oldest first."""
FIRST, *_, LATEST = RELEASES


def release_source(version: str) -> Path:
    """That release's files, from git's history. Others share the folder."""
    commit = RELEASES[version]

    def unpack(into: Path) -> None:
        archive = into / "source.tar"
        packing = run("git", "-C", PROJECT, "archive", "--output", archive, commit, check=False)
        if packing.returncode:
            cause = f"release {version} is not in this checkout's history ({packing.stderr.strip()})"
            raise Unavailable(f"{cause}; a shallow clone needs `git fetch --unshallow`")
        # With a checkout's modes, the image's cached layers serve both.
        run("tar", "--extract", "--no-same-permissions", "--file", archive, "--directory", into)
        archive.unlink()

    return cached(f"release-{commit[:12]}", unpack)
