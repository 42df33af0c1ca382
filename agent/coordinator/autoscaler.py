"""Finds out which node autoscaler the cluster has."""

from typing import NamedTuple

from agent.kube import paths
from agent.kube.client import Client, Param
from agent.kube.decoding import Metadata, Shape, decode
from agent.kube.errors import ApiError
from agent.model.policy import Autoscaler

NODE_POOLS = tuple(f"/apis/karpenter.sh/{version}/nodepools" for version in ("v1", "v1beta1"))
STATUS_NAME = "cluster-autoscaler-status"
STATUS_MAP = f"{paths.config_maps('kube-system')}/{STATUS_NAME}"
ALL_MAPS = paths.collection("/api/v1", None, "configmaps")


class Detection(NamedTuple):
    autoscaler: Autoscaler
    elsewhere: str | None = None
    """The `namespace/name` of a status ConfigMap outside kube-system."""


class _Item(Shape, frozen=True):
    metadata: Metadata = Metadata()


class _List(Shape, frozen=True):
    items: tuple[_Item, ...] | None = None


async def detect_autoscaler(client: Client) -> Autoscaler:
    return (await look_for_autoscaler(client)).autoscaler


async def look_for_autoscaler(client: Client) -> Detection:
    """Raises ApiError when it cannot tell. Karpenter's CRDs alone buy no node, so it takes a NodePool."""
    for path in NODE_POOLS:
        if await _items(client, path, limit=1):
            return Detection(Autoscaler.KARPENTER)
    # A role from an older chart allows only this look.
    if await _get(client, STATUS_MAP):
        return Detection(Autoscaler.CLUSTER_AUTOSCALER)
    # From the API server's cache: etcd would have to read every ConfigMap.
    found = await _items(client, ALL_MAPS, fieldSelector=f"metadata.name={STATUS_NAME}", resourceVersion="0")
    if not found:
        return Detection(Autoscaler.NONE)
    return Detection(Autoscaler.CLUSTER_AUTOSCALER, f"{found[0].metadata.namespace}/{STATUS_NAME}")


async def _items(client: Client, path: str, **params: Param) -> tuple[_Item, ...]:
    found = await _get(client, path, **params)
    return (decode(found, _List).items or ()) if found else ()


async def _get(client: Client, path: str, **params: Param) -> bytes | None:
    try:
        return await client.get(path, **params)
    except ApiError as error:
        if error.status != 404:
            raise
        return None
