"""Which node autoscaler the cluster has, and whether daemonfit heeds it."""

from agent.cli.doctor.surroundings import Surroundings
from agent.cli.listing import Lister
from agent.coordinator.autoscaler import detect_autoscaler
from agent.fleet.diagnosis.findings import Finding, Level
from agent.kube.client import ApiError
from agent.model.policy import Autoscaler

CHECK = "Autoscaler"
_SAMPLES = {
    Autoscaler.KARPENTER: "Karpenter plans with each DaemonSet's newest pod",
    Autoscaler.CLUSTER_AUTOSCALER: "Cluster Autoscaler plans with the daemons of one node in each group",
}


async def check_autoscaler(lister: Lister, around: Surroundings) -> Finding:
    try:
        found = await detect_autoscaler(lister.client)
    except ApiError as error:
        return Finding(CHECK, Level.NOTE, f"cannot tell: {error.message}")
    heeded = {policy.fleet.autoscaler for policy in around.policies} - {Autoscaler.NONE}
    if found == Autoscaler.NONE and heeded:
        return Finding(CHECK, Level.NOTE, f"none found, but the coordinator works as under {min(heeded)}")
    if found == Autoscaler.NONE:
        return Finding(CHECK, Level.OK, "none found; if your provider hides one, set coordinator.autoscaler")
    if around.policies and found not in heeded:
        message = f"{_SAMPLES[found]}, but no policy's status says so; check the value coordinator.autoscaler"
        return Finding(CHECK, Level.WARNING, message)
    return Finding(CHECK, Level.NOTE, f"{_SAMPLES[found]}; daemonfit keeps that sample at a reference size")
