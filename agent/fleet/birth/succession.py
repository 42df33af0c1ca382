"""How a new pod relates to the one that it replaces: what that pod gave away, and what room it leaves."""

from collections.abc import Iterable

from msgspec.structs import replace

from agent.fleet.state import Fleet
from agent.model.daemon_set import DaemonSet
from agent.model.decision import Hold
from agent.model.namespace import LimitRule
from agent.model.pod import WHOLE_POD, Container, Pod, Role, with_defaults
from agent.model.policy import ContainerPolicy, Policy
from agent.model.quantity import RESOURCES, Amounts, Resource, total
from agent.model.reason import Trait, reasons
from agent.model.report import DaemonReport
from agent.model.size import Size, Sizes
from agent.sizing.recommend import MIN_REQUEST
from agent.sizing.state.template import asked_at_birth, sizes_before_birth


def successor_of(pod: Pod, daemon_set: DaemonSet, rules: Iterable[LimitRule]) -> Pod:
    """Returns the next pod as the webhook would see it: with LimitRange defaults, and without injected containers."""
    template = with_defaults(daemon_set.pod, rules).mending(pod.spec_sizes)
    if template.pod_level or pod.pod_level:
        return replace(pod, containers=template.containers, pod_level=template.pod_level)
    sizes = template.spec_sizes
    kept = (replace(each, spec=sizes.get(each.name, each.spec)) for each in with_only(pod, sizes).containers)
    added = (each for each in template.sized_containers if each.name not in pod.spec_sizes)
    return replace(pod, containers=(*kept, *added))


def with_only(pod: Pod, sizes: Sizes) -> Pod:
    """Init containers have no sizes, and stay."""
    dropped = pod.spec_sizes.keys() - sizes.keys()
    return replace(pod, containers=tuple(each for each in pod.containers if each.name not in dropped))


def as_created(pod: Pod) -> Pod | None:
    """Undoes what the webhook has already done to a pod, or returns None if the pod is to stay as it is.

    The API server calls again when a later webhook has changed the pod. A container that was added needs room; a
    size that was changed is not fought over.
    """
    asked, template = asked_at_birth(pod), sizes_before_birth(pod)
    if not asked:
        return pod
    if pod.spec_sizes.keys() <= asked.keys() or any(pod.spec_sizes.get(name) != size for name, size in asked.items()):
        return None
    return pod.with_specs(template)


def given_away(pod: Pod, entry: DaemonReport) -> list[Resource]:
    """Returns the resources of which the last pod ran with less than its template, and that others may have taken."""
    ran, template = requests_with(pod, entry.applied), requests_with(pod, entry.template)
    return [resource for resource in RESOURCES if entry.applied and ran[resource] < template[resource]]


def requests_with(pod: Pod, sizes: Sizes) -> Amounts:
    """Returns the requests of the pod's predecessor, whose containers may have had other names."""
    if WHOLE_POD in sizes:
        return replace(pod, pod_level=sizes[WHOLE_POD]).requests()
    names = {each.name for each in pod.containers}
    kept = (each for each in pod.containers if each.name in sizes or each.role == Role.INIT)
    gone = (Container(name, size) for name, size in sizes.items() if name not in names)
    return replace(pod, containers=(*kept, *gone), pod_level=None).requests(sizes)


def is_surging(pod: Pod, entry: DaemonReport, fleet: Fleet) -> bool:
    daemon_set = fleet.daemon_set(entry.workload)
    return daemon_set is not None and daemon_set.surges and pod.revision != entry.revision


def reported_room(entry: DaemonReport) -> Amounts:
    """Returns the room that the node's agent keeps for a pod that takes the place of the current one."""
    return total([entry.held, entry.spare])


LAPSED_POLICY = Policy(
    namespace="",
    name="",
    target=None,
    containers={"*": ContainerPolicy(min_allowed=MIN_REQUEST, allow_limits_below_template=True)},
)
"""It stands in for a policy that is gone, and allows whatever that may have allowed."""


def is_owed_a_place(pod: Pod, entry: DaemonReport, hold: Hold) -> bool:
    """A daemon that daemonfit has shrunk keeps its node when its policy goes. `hold` is why no policy applies."""
    return hold.reason in reasons(Trait.UNGOVERNED) and entry.sized and bool(given_away(pod, entry))


def without_growth(ran: Sizes, template: Sizes, limits: bool = True) -> Sizes:
    return {
        name: Size(
            {r: min(amount, template.get(name, size).requests.get(r, amount)) for r, amount in size.requests.items()},
            size.limits if limits else {},
        )
        for name, size in ran.items()
    }
