"""Whether the DaemonSet controller gives a node a pod: selectors, affinity and taints."""

from collections.abc import Iterable

from msgspec import Struct, field

from agent.kube.decoders.nodes import parse_node
from agent.kube.decoding import Shape, decode
from agent.model.node import Node
from agent.model.selector import Requirement, selects


class Taint(Shape, frozen=True):
    key: str
    value: str = ""
    effect: str = ""

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


class Toleration(Shape, frozen=True, omit_defaults=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            bound = Requirement("value", "Gt" if self.operator == "Gt" else "Lt", (self.value,))
            return bound.is_met_by({"value": taint.value})
        return self.operator == "Exists" or self.value == taint.value


class Site(Struct, frozen=True):
    """A node with its taints in full, which the agent's model does without."""

    node: Node
    taints: tuple[Taint, ...] = ()


class _Term(Shape, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def selects(self, node: Node) -> bool:
        """An empty term selects nothing."""
        return (
            bool(self.match_expressions or self.match_fields)
            and selects(self.match_expressions, node.labels)
            and selects(self.match_fields, {"metadata.name": node.name})
        )


class _Required(Shape, frozen=True):
    node_selector_terms: tuple[_Term, ...] = ()


class _NodeAffinity(Shape, frozen=True):
    required: _Required | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class _Affinity(Shape, frozen=True):
    node_affinity: _NodeAffinity = _NodeAffinity()


class _System(Shape, frozen=True):
    name: str = ""


class Placement(Shape, frozen=True):
    """Part of a pod template's spec."""

    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: _Affinity = _Affinity()
    tolerations: tuple[Toleration, ...] = ()
    host_network: bool = False
    os: _System = _System()

    @property
    def is_for_windows(self) -> bool:
        return "windows" in (self.os.name, self.node_selector.get("kubernetes.io/os"))

    @property
    def added_tolerations(self) -> list[Toleration]:
        """Those that the controller gives every pod."""
        scheduling = ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"]
        scheduling += ["network-unavailable"] if self.host_network else []
        effects = dict.fromkeys(("not-ready", "unreachable"), "NoExecute") | dict.fromkeys(scheduling, "NoSchedule")
        return [Toleration(f"node.kubernetes.io/{key}", "Exists", effect=effect) for key, effect in effects.items()]

    def why_not(self, site: Site) -> str | None:
        node, required = site.node, self.affinity.node_affinity.required
        if self.node_name not in ("", node.name):
            return f"its nodeName is {self.node_name}"
        for key, value in self.node_selector.items():
            if node.labels.get(key) != value:
                return f"its nodeSelector wants {key}={value}"
        if required and not any(term.selects(node) for term in required.node_selector_terms):
            return "its node affinity does not match"
        barrier = _untolerated(site.taints, [*self.tolerations, *self.added_tolerations])
        return None if barrier is None else f"it does not tolerate {barrier}"


def _untolerated(taints: Iterable[Taint], tolerations: list[Toleration]) -> Taint | None:
    binding = (taint for taint in taints if taint.effect != "PreferNoSchedule")
    return next((taint for taint in binding if not any(each.tolerates(taint) for each in tolerations)), None)


class _NodeSpec(Shape, frozen=True):
    taints: tuple[Taint, ...] = ()


class _Node(Shape, frozen=True):
    spec: _NodeSpec = _NodeSpec()


def parse_site(raw: bytes) -> Site:
    return Site(parse_node(raw), decode(raw, _Node).spec.taints)
