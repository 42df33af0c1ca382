"""A DaemonSet: the pod that it makes, and the nodes that get one."""

from collections.abc import Iterable

from msgspec import Struct, field

from agent.model.node import Node, Taint, TaintedNode
from agent.model.pod import SYSTEM_CRITICAL_CLASSES, Owner, Pod, Workload
from agent.model.quantity import Amounts
from agent.model.selector import Requirement, selects
from agent.model.size import Sizes

AGENT_LABELS = {"app.kubernetes.io/name": "daemonfit", "app.kubernetes.io/component": "agent"}
AGENT_SELECTOR = ",".join(f"{key}={value}" for key, value in AGENT_LABELS.items())
COORDINATOR_SELECTOR = "app.kubernetes.io/name=daemonfit,app.kubernetes.io/component=coordinator"
MANAGED_BY_LABEL = "app.kubernetes.io/managed-by"
ADD_ON_MODE_LABEL = "addonmanager.kubernetes.io/mode"
ADD_ON_MANAGER = "the cluster's add-on manager"


class _Spec(Struct, frozen=True, rename="camel"):
    """Part of a pod template's spec, in the API's own form."""


class Toleration(_Spec, frozen=True, omit_defaults=True):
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


class _Term(_Spec, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def selects(self, node: Node) -> bool:
        """An empty term selects nothing."""
        return (
            bool(self.match_expressions or self.match_fields)
            and selects(self.match_expressions, node.labels)
            and selects(self.match_fields, {"metadata.name": node.name})
        )


class _Required(_Spec, frozen=True):
    node_selector_terms: tuple[_Term, ...] = ()


class _NodeAffinity(_Spec, frozen=True):
    required: _Required | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class _Affinity(_Spec, frozen=True):
    node_affinity: _NodeAffinity = _NodeAffinity()


class _System(_Spec, frozen=True):
    name: str = ""


class Placement(_Spec, frozen=True):
    """Which nodes the DaemonSet controller gives a pod: by name, selector, affinity and taints."""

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
        """Returns the tolerations that the controller gives every pod."""
        scheduling = ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"]
        scheduling += ["network-unavailable"] if self.host_network else []
        effects = dict.fromkeys(("not-ready", "unreachable"), "NoExecute") | dict.fromkeys(scheduling, "NoSchedule")
        return [Toleration(f"node.kubernetes.io/{key}", "Exists", effect=effect) for key, effect in effects.items()]

    def selects(self, node: Node) -> bool:
        """Taints are left out."""
        return self.why_not(TaintedNode(node)) is None

    def why_not(self, site: TaintedNode) -> str | None:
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


class DaemonSet(Struct, frozen=True, kw_only=True):
    """Also another daemon controller, or a PodTemplate that stands for one."""

    workload: Workload
    pod: Pod
    """Made from the template, before admission."""
    owner: Owner = Owner()
    """The controller, as its pods and a policy refer to it."""
    managed_by: str = ""
    """Its own controller, as `kind.group/name`."""
    created_at: float = 0
    labels: dict[str, str] = {}
    """Of its pods."""
    own_labels: dict[str, str] = {}
    stated_modes: tuple[str, ...] = ()
    """What the annotation for opting out says, on it and on its pod template."""
    placement: Placement = Placement()
    priority_class: str = ""
    service_account: str = "default"
    is_agent: bool = False
    """It is daemonfit's own."""
    raw_template: bytes = b""
    revision: str = ""
    """A digest of the whole pod template."""
    surges: bool = False
    """A rollout starts each new pod beside the old one."""
    rolling_out: bool = False
    has_status: bool = True
    """False for a PodTemplate, which does not know the numbers below."""
    desired: int = 0
    """Nodes that should have a pod."""
    scheduled: int = 0
    """Nodes that should have a pod, and do."""
    ready: int = 0

    @property
    def template(self) -> Sizes:
        return self.pod.spec_sizes

    @property
    def requests(self) -> Amounts:
        """Returns the requests of a whole pod, init containers included."""
        return self.pod.requests()

    @property
    def critical(self) -> bool:
        return self.priority_class in SYSTEM_CRITICAL_CLASSES

    @property
    def reconciled_by(self) -> str:
        """Names what would put an edit of its template back. It is empty if nothing is known to."""
        if self.own_labels.get(ADD_ON_MODE_LABEL) == "Reconcile":
            return ADD_ON_MANAGER
        manager = self.own_labels.get(MANAGED_BY_LABEL, "")
        return self.managed_by or (manager if manager.endswith("operator") else "")

    def may_run_on(self, node: Node) -> bool:
        """Taints are left out: start-up taints pass, and expecting too many pods only keeps the others smaller."""
        return self.placement.selects(node)
