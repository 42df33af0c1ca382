"""What the coordinator needs to know about a DaemonSet."""

import hashlib

from msgspec import Raw, Struct

from agent.kube.decoders.pods import parse_pod, parse_revision_template
from agent.kube.decoding import Metadata, Shape, decode
from agent.model.node import Node
from agent.model.quantity import Amounts
from agent.model.selector import Requirement, selects
from agent.model.size import Size, Sizes

DAEMON_SETS = "/apis/apps/v1/daemonsets"


class DaemonSet(Struct, frozen=True, kw_only=True):
    template: Sizes
    requests: Amounts = {}
    """Of a whole pod, init containers included."""
    revision: str = ""
    """A digest of the whole pod template."""
    node_terms: tuple[tuple[Requirement, ...], ...] = ((),)
    """A node's labels must meet one of these."""
    priority_class: str = ""
    surges: bool = False
    """A rollout starts each new pod beside the old one."""
    rolling_out: bool = False
    desired: int = 0
    """Nodes that should have a pod."""
    scheduled: int = 0
    """Nodes that should have a pod, and do."""
    ready: int = 0

    def may_run_on(self, node: Node) -> bool:
        """Taints are left out: to expect a pod that never comes only keeps the others smaller."""
        return any(selects(term, node.labels) for term in self.node_terms)


class _Term(Shape, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()


class _Required(Shape, frozen=True):
    node_selector_terms: tuple[_Term, ...] = (_Term(),)


class _NodeAffinity(Shape, frozen=True):
    required_during_scheduling_ignored_during_execution: _Required = _Required()


class _Affinity(Shape, frozen=True):
    node_affinity: _NodeAffinity = _NodeAffinity()


class _PodSpec(Shape, frozen=True):
    priority_class_name: str = ""
    node_selector: dict[str, str] | None = None
    affinity: _Affinity = _Affinity()


class _Template(Shape, frozen=True):
    spec: Raw


class _RollingUpdate(Shape, frozen=True):
    max_surge: int | str = 0


class _Strategy(Shape, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: _RollingUpdate = _RollingUpdate()


class _Spec(Shape, frozen=True):
    template: Raw
    update_strategy: _Strategy = _Strategy()


class _Status(Shape, frozen=True):
    observed_generation: int = 0
    desired_number_scheduled: int = 0
    current_number_scheduled: int = 0
    updated_number_scheduled: int = 0
    number_ready: int = 0


class _DaemonSet(Shape, frozen=True):
    metadata: Metadata
    spec: _Spec
    status: _Status = _Status()


def parse_daemon_set(raw: bytes) -> DaemonSet:
    parsed = decode(raw, _DaemonSet)
    strategy, status = parsed.spec.update_strategy, parsed.status
    spec = decode(parsed.spec.template, _Template, "spec.template").spec
    pod, whole = decode(spec, _PodSpec, "spec.template.spec"), parse_pod(b'{"metadata":{},"spec":%b}' % bytes(spec))
    selector = [Requirement(key, "In", (value,)) for key, value in (pod.node_selector or {}).items()]
    terms = pod.affinity.node_affinity.required_during_scheduling_ignored_during_execution.node_selector_terms
    # Only a pod of an older revision makes a rollout: unready or missing pods may be what a new size cures.
    outdated = status.updated_number_scheduled < status.current_number_scheduled
    return DaemonSet(
        # A ControllerRevision's data has the shape of its DaemonSet.
        template=parse_revision_template(b'{"data":%b}' % raw),
        requests=whole.requests({each.name: Size(each.spec.limits | each.spec.requests) for each in whole.containers}),
        revision=hashlib.sha256(parsed.spec.template).hexdigest()[:10],
        node_terms=tuple((*selector, *term.match_expressions) for term in terms),
        priority_class=pod.priority_class_name,
        surges=strategy.type == "RollingUpdate" and strategy.rolling_update.max_surge not in (0, "0%"),
        rolling_out=outdated or status.observed_generation < parsed.metadata.generation,
        desired=status.desired_number_scheduled,
        scheduled=status.current_number_scheduled,
        ready=status.number_ready,
    )
