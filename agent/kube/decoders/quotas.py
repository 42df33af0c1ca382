"""ResourceQuotas."""

from agent.fleet.birth.quota import Quota, Scope, tightest
from agent.kube.decoding import Metadata, Quantities, Shape, decode
from agent.model.quantity import RESOURCES, Amounts, parse_quantity
from agent.model.size import Size

QUOTAS = "/api/v1/resourcequotas"


class _Selector(Shape, frozen=True):
    match_expressions: tuple[Scope, ...] = ()


class _Spec(Shape, frozen=True):
    hard: Quantities = None
    scopes: tuple[str, ...] = ()
    scope_selector: _Selector = _Selector()


class _Status(Shape, frozen=True):
    hard: Quantities = None
    used: Quantities = None


class _Quota(Shape, frozen=True):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


def parse_quota(raw: bytes) -> Quota:
    parsed = decode(raw, _Quota)
    # Admission enforces the status, which follows the spec a moment later.
    hard, used = (parsed.spec.hard or {}) | (parsed.status.hard or {}), parsed.status.used or {}

    def left(prefix: str) -> Amounts:
        return {
            resource: max(parse_quantity(resource, hard[name]) - parse_quantity(resource, used.get(name, 0)), 0)
            for resource in RESOURCES
            if (name := prefix + resource) in hard
        }

    return Quota(
        parsed.metadata.namespace,
        Size(tightest([left(""), left("requests.")]), left("limits.")),
        (*map(Scope, parsed.spec.scopes), *parsed.spec.scope_selector.match_expressions),
    )
