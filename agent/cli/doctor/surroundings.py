"""Lists the objects around a DaemonSet that bear on resizing it."""

from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from agent.cli.listing import Lister, list_daemon_sets, policies_in, resource_of
from agent.fleet.diagnosis.container_names import unmatched
from agent.fleet.diagnosis.surroundings import Spec, Surroundings
from agent.kube import paths
from agent.kube.decoders.fleet import parse_disruption_budget
from agent.kube.decoders.nodes import parse_report, parse_tainted_node
from agent.kube.decoders.policies import parse_limit_range, parse_policy, parse_vpa
from agent.kube.decoding import Shape, decode
from agent.kube.errors import ApiError
from agent.kube.paths import collection
from agent.model.cluster_policy import ClusterCoverage
from agent.model.daemon_set import DaemonSet
from agent.model.pod import Workload
from agent.model.policy import Policy, Vpa

Sizer = TypeVar("Sizer", Policy, Vpa)


class _Written(Shape, frozen=True):
    spec: Spec = {}


class _ClusterPolicy(Shape, frozen=True):
    status: ClusterCoverage = ClusterCoverage()


async def read_surroundings(lister: Lister, namespace: str | None) -> Surroundings:
    return replace(
        await read_sizers(lister, namespace),
        limit_ranges=await lister.list(paths.limit_ranges(namespace), parse_limit_range),
        budgets=await lister.list(
            collection("/apis/policy/v1", namespace, "poddisruptionbudgets"), parse_disruption_budget
        ),
    )


async def read_sizers(lister: Lister, namespace: str | None) -> Surroundings:
    """Only the nodes, and what decides who sizes a DaemonSet."""
    specs: dict[tuple[type, str, str], Spec] = {}

    def keeping_specs(parse: Callable[[bytes], Sizer]) -> Callable[[bytes], Sizer]:
        def parse_and_keep(raw: bytes) -> Sizer:
            sizer = parse(raw)
            specs[type(sizer), sizer.namespace, sizer.name] = decode(raw, _Written).spec
            return sizer

        return parse_and_keep

    coverages = await lister.list(paths.CLUSTER_POLICIES, lambda raw: decode(raw, _ClusterPolicy).status)
    # Of several policies' reasons the last is kept.
    left_out = sorted((x for each in coverages for x in each.left_out), key=lambda each: -each.rank)
    return Surroundings(
        sites=await lister.list(paths.NODES, parse_tainted_node),
        policies=await lister.list(policies_in(namespace), keeping_specs(parse_policy)),
        vpas=await lister.list(paths.vpas(namespace), keeping_specs(parse_vpa)),
        specs=specs,
        sees_policies=resource_of(paths.POLICIES) not in lister.forbidden,
        has_cluster_policy=bool(coverages),
        left_out={each.daemon_set: each for each in left_out},
    )


async def daemon_sets_if_allowed(lister: Lister, namespace: str | None) -> list[DaemonSet] | None:
    try:
        return await list_daemon_sets(lister, namespace)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        (lister.forbidden if error.status == 403 else lister.unserved).add(resource_of(paths.DAEMON_SETS))
        return None


async def with_reported_containers(lister: Lister, around: Surroundings) -> Surroundings:
    """A name that no template has may be that of an injected sidecar."""
    daemons = {daemon.workload: daemon for daemon in around.daemons}
    if not any(each.target in daemons and unmatched(daemons[each.target], each, around) for each in around.policies):
        return around
    reported: dict[Workload, set[str]] = {}

    def note(raw: bytes) -> None:
        for entry in parse_report(raw).spec.daemons:
            reported.setdefault(entry.workload, set()).update(entry.template)

    await lister.list(paths.REPORTS, note)
    return replace(around, reported_containers=reported)
