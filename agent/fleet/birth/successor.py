"""The pod that would take a running pod's place."""

from collections.abc import Iterable

from msgspec.structs import replace

from agent.model.daemon_set import DaemonSet
from agent.model.namespace import LimitRule
from agent.model.pod import Pod, with_defaults
from agent.model.size import Sizes


def successor_of(pod: Pod, daemon_set: DaemonSet, rules: Iterable[LimitRule]) -> Pod:
    """As the webhook would see it: with LimitRange defaults, and without injected containers."""
    template = with_defaults(daemon_set.pod, rules)
    sizes = template.spec_sizes
    kept = (replace(each, spec=sizes.get(each.name, each.spec)) for each in with_only(pod, sizes).containers)
    added = (each for each in template.sized_containers if each.name not in pod.spec_sizes)
    return replace(pod, containers=(*kept, *added))


def with_only(pod: Pod, sizes: Sizes) -> Pod:
    """Init containers have no sizes, and stay."""
    dropped = pod.spec_sizes.keys() - sizes.keys()
    return replace(pod, containers=tuple(each for each in pod.containers if each.name not in dropped))
