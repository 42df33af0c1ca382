"""A volume that keeps its pod placed on a node, but not bound, until the test provisions it."""

from typing import Any, Self

from tests.testbed.cluster import Cluster
from tests.testbed.waiting import wait_for

CLASSES = "/apis/storage.k8s.io/v1/storageclasses"
VOLUMES = "/api/v1/persistentvolumes"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
ACCESS = {"accessModes": ["ReadWriteOnce"]}
SIZE = {"storage": "1Mi"}


class SlowVolume:
    """A WaitForFirstConsumer claim that exists inside `with`. The scheduler waits ten minutes, then places anew."""

    def __init__(self, cluster: Cluster, namespace: str, name: str = "slow") -> None:
        self._cluster, self._name = cluster, name
        self._cluster_wide_name = f"{namespace}-{name}"
        self._claims = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims"
        self._made: list[str] = []

    def __enter__(self) -> Self:
        late_binding = {"provisioner": "testbed.example/by-hand", "volumeBindingMode": "WaitForFirstConsumer"}
        self._create(CLASSES, self._cluster_wide_name, **late_binding)
        spec = {**ACCESS, "storageClassName": self._cluster_wide_name, "resources": {"requests": SIZE}}
        self._create(self._claims, self._name, spec=spec)
        return self

    def __exit__(self, *exception: object) -> None:
        for path in self._made:
            self._cluster.api("DELETE", path)

    @property
    def volume(self) -> dict[str, Any]:
        """The entry for a pod's `volumes`. No container has to mount it."""
        return {"name": self._name, "persistentVolumeClaim": {"claimName": self._name}}

    def await_placement(self) -> str:
        """The node that the scheduler has chosen for the pod, and on which it now counts the pod's requests."""
        return wait_for(lambda: self._claim().get("annotations", {}).get(SELECTED_NODE), what="the pod to be placed")

    def provision(self) -> None:
        """Let the pod be bound."""
        self.await_placement()
        claim = self._claim()
        spec = {
            **ACCESS,
            "storageClassName": self._cluster_wide_name,
            "capacity": SIZE,
            "claimRef": {key: claim[key] for key in ("namespace", "name", "uid")},
            "hostPath": {"path": f"/var/lib/volumes/{self._cluster_wide_name}", "type": "DirectoryOrCreate"},
        }
        self._create(VOLUMES, self._cluster_wide_name, spec=spec)

    def _claim(self) -> dict[str, Any]:
        return self._cluster.api("GET", f"{self._claims}/{self._name}")["metadata"]

    def _create(self, collection: str, name: str, **fields: Any) -> None:
        self._cluster.api("POST", collection, {"metadata": {"name": name}, **fields})
        self._made.append(f"{collection}/{name}")
