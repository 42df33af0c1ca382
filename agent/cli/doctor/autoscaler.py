"""Looks for a node autoscaler."""

from agent.cli.listing import Lister
from agent.coordinator.autoscaler import look_for_autoscaler
from agent.fleet.diagnosis.autoscaler import CHECK, judge_autoscaler
from agent.fleet.diagnosis.findings import Finding, Level
from agent.fleet.diagnosis.surroundings import Surroundings
from agent.kube.errors import ApiError


async def check_autoscaler(lister: Lister, around: Surroundings) -> Finding:
    try:
        found = await look_for_autoscaler(lister.client)
    except ApiError as error:
        return Finding(CHECK, Level.NOTE, f"cannot tell: {error.message}")
    return judge_autoscaler(found.autoscaler, around.policies, found.elsewhere)
