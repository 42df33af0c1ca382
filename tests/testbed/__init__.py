"""The project's own test cluster: real kubelets on one Linux machine, without Docker. See tests/README.md."""

from tests.testbed.busybox_image import BUSYBOX
from tests.testbed.cluster import Cluster
from tests.testbed.errors import ApiError, CommandFailed, Unavailable
from tests.testbed.host import check_host
from tests.testbed.image import IMAGE, daemonfit_image
from tests.testbed.node_spec import NodeSpec
from tests.testbed.slow_volume import SlowVolume
from tests.testbed.waiting import wait_for
from tests.testbed.wheel import installed_wheel

__all__ = [
    "BUSYBOX",
    "IMAGE",
    "ApiError",
    "Cluster",
    "CommandFailed",
    "NodeSpec",
    "SlowVolume",
    "Unavailable",
    "check_host",
    "daemonfit_image",
    "installed_wheel",
    "wait_for",
]
