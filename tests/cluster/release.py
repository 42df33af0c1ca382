"""The latest release, with its own image and chart."""

from tests.testbed import daemonfit_image
from tests.testbed.releases import LATEST, release_source

RELEASED_IMAGE = f"localhost/daemonfit:{LATEST}"


def load_release(cluster):
    """Puts its image on every node. Returns the chart and the flag with which Helm installs it."""
    source = release_source(LATEST)
    cluster.load_image(daemonfit_image(source=source, image=RELEASED_IMAGE))
    return source / "daemonset/chart", f"--set=image.tag={LATEST}"
