"""A running pod's start: takes its startup boost back, and names a container that cannot start."""

from msgspec.structs import replace

from agent.model.decision import Hold, Resize
from agent.model.pod import Container, Role
from agent.model.policy import Policy
from agent.model.quantity import CPU, MEMORY, RESOURCES, Amounts, describe_quantity
from agent.model.reason import Reason, Trait, reasons
from agent.model.size import Sizes, describe_changes
from agent.sizing.fit import Frame, Slot, fit
from agent.sizing.frames import birth_frame
from agent.sizing.progress import status_agrees
from agent.sizing.recommend import learned_start_limits
from agent.sizing.situation import Situation
from agent.sizing.start import able_to_start, boosted, boosts_for, unbounded, without_boost
from agent.sizing.state.record import Attempt
from agent.sizing.usage.runs import LONGEST_START


def end_boost(situation: Situation, policy: Policy) -> Resize | Hold | None:
    """In every mode, and whether or not the policy is followed otherwise."""
    pod, record, now = situation.pod, situation.record, situation.now
    over = [c.name for c in pod.containers if c.name in record.unboosted and _boost_is_over(situation, policy, c)]
    is_unreported = any(each.running and each.applied is None for each in pod.containers)
    if not over or is_unreported or not status_agrees(pod) or pod.resize_pending or pod.resize_in_progress:
        return None
    wanted = without_boost(pod.spec_sizes, {name: record.unboosted[name] for name in over})
    others = {Slot(name, r): Reason.WARMING_UP for name in wanted for r in RESOURCES if name not in over or r != CPU}
    # The policy may have let go of limits since it boosted them.
    free = unbounded(policy, wanted, over).changed({name: {"controls_limits": True} for name in over})
    frame = birth_frame(situation, free, pod.spec_sizes)
    if (sizes := fit(wanted, replace(frame, pinned=others)).sizes) == pod.spec_sizes:
        return None
    if backoff := record.backing_off(Attempt.RESIZE, now):
        return Hold(backoff.reason, backoff.message)
    return Resize(Reason.SHRINK, f"the startup boost is over: {describe_changes(pod.spec_sizes, sizes)}", sizes)


def _boost_is_over(situation: Situation, policy: Policy, container: Container) -> bool:
    """Its time runs from when the container is Ready, or else from when no start could last any longer.

    Without a policy that time is unknown, and a restore as a rule comes first.
    """
    pod, runs = situation.pod, situation.record.containers[container.name].runs
    first_run = container.running and not container.restart_count
    ends = [(runs.began_at if first_run else pod.created_at) + max(LONGEST_START, runs.probe_seconds)]
    if situation.policy and pod.ready and runs.ready_at is not None:
        ends.append(runs.ready_at)
    return situation.now - min(ends) >= policy.boost_for(container.name).seconds


def start_requests(situation: Situation, birth: Sizes, frame: Frame) -> Amounts:
    """Returns what the whole pod would request for its start, within `frame`.

    Empty where that is no more than `birth`.
    """
    pod, policy = situation.pod, frame.policy
    able = able_to_start(pod, birth, situation.template, learned_start_limits(situation), policy)
    if (sizes := boosted(able, boosts_for(pod, policy, situation.node))) == birth:
        return {}
    share = frame.share.entitled if frame.share else frame.budget
    return {r: min(amount, frame.budget[r], share[r]) for r, amount in pod.requests(sizes).items()}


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
