"""Entries of `containerPolicies` whose `containerName` matches nothing, so that their bounds hold for nobody."""

from collections import defaultdict
from collections.abc import Iterator
from difflib import get_close_matches

from agent.fleet.diagnosis.findings import Finding, Fix, Level
from agent.fleet.diagnosis.fixes import Mender, entries_of, own_entry
from agent.fleet.diagnosis.surroundings import Surroundings
from agent.model.daemon_set import DaemonSet
from agent.model.pod import WHOLE_POD
from agent.model.policy import Policy, governing
from agent.model.wording import some

CHECK = "ContainerName"


def unmatched(daemon: DaemonSet, policy: Policy, around: Surroundings) -> set[str]:
    return policy.containers.keys() - {"*"} - _names(daemon, around)


def check_own_policy(mender: Mender) -> Iterator[Finding]:
    daemon, policy, around = mender.daemon, mender.policy, mender.around
    if policy is None or policy.generated_by:
        return
    names = _names(daemon, around)
    for name in sorted(unmatched(daemon, policy, around)):
        message = f"containerName {name} matches none of {some(names)}, so that entry has no effect"
        if daemon.workload not in around.reported_containers:
            message += ", unless a webhook adds that container"
        yield Finding(CHECK, Level.WARNING, message, _fixes(mender, name, names - policy.containers.keys()))


def check_cluster_policies(around: Surroundings) -> Iterator[Finding]:
    """An entry there may be meant for only one of the DaemonSets, so `around` must have them all."""
    by_source: defaultdict[str, list[set[str]]] = defaultdict(list)
    for daemon in around.daemons:
        if (policy := governing(daemon.workload, around.policies, ())[0]) and policy.generated_by:
            by_source[policy.generated_by].append(unmatched(daemon, policy, around))
    for source, each in sorted(by_source.items()):
        if names := set.intersection(*each):
            message = f"containerName {some(names)} in ClusterSizingPolicy {source} matches no container that it covers"
            yield Finding(CHECK, Level.WARNING, message)


def _names(daemon: DaemonSet, around: Surroundings) -> set[str]:
    if daemon.pod.pod_level:
        return {WHOLE_POD}
    return {each.name for each in daemon.pod.containers} | around.reported_containers.get(daemon.workload, set())


def _fixes(mender: Mender, name: str, without_entry: set[str]) -> tuple[Fix, ...]:
    meant = [WHOLE_POD] if WHOLE_POD in without_entry else get_close_matches(name, without_entry, 1)
    removed = mender.in_policy(lambda spec: entries_of(spec).remove(own_entry(spec, name)), ", without that entry")
    if not meant:
        return tuple(removed)
    purpose = f", if {meant[0]} was meant"
    return (*mender.in_policy(lambda spec: own_entry(spec, name).update(containerName=meant[0]), purpose), *removed)
