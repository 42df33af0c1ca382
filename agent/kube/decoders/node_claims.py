"""Karpenter's NodeClaims."""

from agent.kube.decoding import Metadata, Requirements, Shape, decode, read_amounts, read_time
from agent.model.node import NodeClaim

NODE_CLAIMS = "/apis/karpenter.sh/v1/nodeclaims"


class _Metadata(Metadata, frozen=True):
    creation_timestamp: str | None = None


class _Spec(Shape, frozen=True):
    resources: Requirements = Requirements()


class _Status(Shape, frozen=True, rename={"provider_id": "providerID", "node_name": "nodeName"}):
    provider_id: str = ""
    node_name: str = ""


class _NodeClaim(Shape, frozen=True):
    metadata: _Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


def parse_node_claim(raw: bytes) -> NodeClaim:
    claim = decode(raw, _NodeClaim)
    return NodeClaim(
        created_at=read_time(claim.metadata.creation_timestamp, "metadata.creationTimestamp") or 0.0,
        requests=read_amounts(claim.spec.resources.requests, "spec.resources.requests"),
        provider_id=claim.status.provider_id,
        node=claim.status.node_name,
    )
