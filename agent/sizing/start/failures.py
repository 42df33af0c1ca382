"""Names the container that cannot start for lack of memory or CPU, and the cause."""

from agent.model.decision import Hold
from agent.model.pod import Container, Role
from agent.model.quantity import CPU, MEMORY, describe_quantity
from agent.model.reason import Reason, Trait, reasons
from agent.sizing.situation import Situation


def naming_a_failed_start(situation: Situation, hold: Hold) -> Hold:
    """A reason that tells why there is no cure stays."""
    if (cause := why_start_fails(situation)) is None:
        return hold
    if hold.reason in reasons(Trait.HIDES_A_FAILED_START):
        return Hold(Reason.START_FAILED, cause, hold.request)
    return hold if cause in hold.message else Hold(hold.reason, f"{cause}; {hold.message}", hold.request)


def why_start_fails(situation: Situation) -> str | None:
    pod = situation.pod
    if pod.ready or pod.terminating or pod.finished:
        return None
    if pod.starves_sandbox and any(history.kill for history in situation.record.containers.values()):
        names, limit = ", ".join(each.name for each in pod.containers), pod.cgroup_limits[MEMORY]
        return f"{names} cannot start: the sandbox runs out of memory (OOM) under {describe_quantity(MEMORY, limit)}"
    causes = (_cause(situation, each) for each in pod.containers if not (each.ready or pod.has_completed(each)))
    return next(filter(None, causes), None)


def _cause(situation: Situation, container: Container) -> str | None:
    who = f"init container {container.name}" if container.role == Role.INIT else container.name
    limits = (situation.pod.pod_level.limits if situation.pod.pod_level else {}) | container.in_force.limits
    history = situation.record.containers.get(container.name)
    if container.oom_kill and (container.role == Role.INIT or not container.running):
        under = f", with a limit of {describe_quantity(MEMORY, limits[MEMORY])}" if MEMORY in limits else ""
        return f"{who} is down after running out of memory ({container.start_error and 'StartError, '}OOMKilled){under}"
    if container.start_error:
        return f"{who} cannot start (StartError): {container.start_error}"
    at_its_limit = history and history.short_at.get(CPU, 0) >= history.runs.began_at
    if history and history.runs.failed_start and at_its_limit and CPU in limits:
        return (
            f"{who} does not finish its start, and uses all of its CPU limit of {describe_quantity(CPU, limits[CPU])}"
        )
    return None
