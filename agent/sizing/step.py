"""One step for one pod: its record, what is observed and the time go in; a new record and commands come out."""

import math
from copy import copy
from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from agent.model.control import Control
from agent.model.decision import Decision, Evict, Hold, Resize
from agent.model.node import Node
from agent.model.pod import Pod, Role
from agent.model.policy import Policy, UpdateMode, applying
from agent.model.quantity import CPU, HOUR, RESOURCES
from agent.model.reason import Reason
from agent.model.size import Change, Sizes, changes, increases, with_values
from agent.sizing.decide.choice import decide
from agent.sizing.decide.orders import before_the_pin, left_to_undo, with_stated
from agent.sizing.decide.resizer import Plan
from agent.sizing.decide.setback import is_own_resize
from agent.sizing.outcomes import is_urgent, note_resize
from agent.sizing.progress import Progress, as_enforced, progress_of
from agent.sizing.situation import Situation
from agent.sizing.state.health import note_health
from agent.sizing.state.pod_state import InFlight, SentResize
from agent.sizing.state.record import Attempt, DaemonRecord, was_sized
from agent.sizing.state.template import asked_at_birth


def _note_others(record: DaemonRecord, pod: Pod, now: float, warmup: float) -> Sizes | None:
    """Returns the spec as it was, if somebody else has raised a value in it."""
    known, spec, flying = record.known_spec, pod.spec_sizes, record.state.within(InFlight)
    record.known_spec = spec
    if record.raised_at is not None and now - record.raised_at >= warmup and pod.ready:
        record.raised_by_others, record.raised_at = {}, None
    if known == spec:
        return None
    patches = [each.after for each in (flying.patch, flying.earlier) if each] if flying else []
    own = {change for sizes in patches for change in changes(known, sizes)}
    theirs = [change for change in changes(known, spec) if change.container in known and change not in own]
    record.raised_by_others = _without(record.raised_by_others, theirs)
    if not (raised := [change for change in theirs if change.after > change.before]):
        return None
    record.raised_by_others, record.raised_at = with_values(record.raised_by_others, raised), now
    return known


def _note_boost(record: DaemonRecord, pod: Pod, now: float) -> None:
    """A boost has ended once the container's CPU is no longer as it was born, whoever has changed it.

    One that cannot be taken back in place is an ordinary size from then on.
    """
    if record.obstacle and record.obstacle.reason == Reason.INFEASIBLE and CPU in record.obstacle.resources:
        record.fixed_cpu = True
    if not record.unboosted:
        return
    moved = {change.container for change in changes(asked_at_birth(pod), pod.spec_sizes) if change.resource == CPU}
    standing = {name: size for name, size in record.unboosted.items() if name in pod.spec_sizes.keys() - moved}
    standing = {} if record.fixed_cpu else standing
    if standing != record.unboosted:
        record.unboosted, record.boost_ended_at = standing, now


def _without(sizes: Sizes, moves: list[Change]) -> Sizes:
    moved = {change[:3] for change in moves}
    return with_values({}, (value for value in increases({}, sizes) if value[:3] not in moved))


FACTS_FRESH = 5
"""LimitRanges and VPAs are looked up again before a change if they are older than this."""
FACTS_RECHECKED = 600


class Freshness(Struct, frozen=True, kw_only=True):
    """How current the facts in a situation are. By default, entirely."""

    doubt: str | None = None
    """Why the free room, or the policy, may not be what the situation says."""
    namespace_age: float = 0
    """Of the LimitRanges and VPAs; infinite until they have been listed."""
    problem: str | None = None
    """Why a look-up has failed."""
    overdue: bool = False
    """A look-up has taken longer than a healthy API server needs."""


class LookUp(Enum):
    TEMPLATE = auto()
    NAMESPACE = auto()
    DAEMON_SET = auto()


class WentThrough(Struct, frozen=True):
    """To be told: the pod shows a patch that got no answer."""

    resize: SentResize


class Verified(Struct, frozen=True):
    """To be told: the status and the kernel confirm a resize."""

    resize: SentResize


class RaisedByOthers(Struct, frozen=True):
    """To be told: somebody else has raised the pod's size in place."""

    before: Sizes
    until: float


Command = LookUp | WentThrough | Verified | RaisedByOthers | Resize | Evict | Hold
"""A Hold is to be told. Whoever sends a Resize or an Evict takes the record through `outcomes`."""


class Step(Struct, frozen=True):
    record: DaemonRecord
    plan: Plan
    decision: Decision | None
    """The plan's, unless the facts are too old for it. None waits for a look-up."""
    commands: tuple[Command, ...]


_CURRENT = Freshness()


def step(situation: Situation, freshness: Freshness = _CURRENT) -> Step:
    """The situation's record has followed its pod and taken in the latest readings. It is left as it is."""
    pod, now, record = as_enforced(situation.pod, situation.kernel), situation.now, copy(situation.record)
    situation, commands = replace(situation, pod=pod, record=record), list[Command]()
    if sent := note_unanswered(record, pod):
        commands.append(WentThrough(sent))
    if (before := _note_others(record, pod, now, situation.settings.warmup)) and situation.policy:
        commands.append(RaisedByOthers(before, now + situation.settings.warmup))
    _note_boost(record, pod, now)
    if finished := note_progress(record, progress_of(pod, situation.kernel) == Progress.DONE, pod.spec_sizes, now):
        commands.append(Verified(finished))
    note_policy(record, situation.policy, situation.node, now)
    note_pin(situation)
    note_health(record, pod, now)
    note_entitlement(record, pod, situation.settings.warmup)

    plan = decide(situation)
    decision, look_ups = _vet(situation, plan.decision, freshness)
    commands += look_ups
    if decision:
        record.obstacle = plan.obstacle
        note_decision(record, decision, Control.PAUSED if situation.directive.pin else situation.control, now)
        commands.append(decision)
    return Step(record, plan, decision, tuple(commands))


def _vet(situation: Situation, decision: Decision, freshness: Freshness) -> tuple[Decision | None, list[LookUp]]:
    """Holds back a decision that rests on facts which may be out of date."""
    look_ups = [LookUp.TEMPLATE] if situation.record.template is None else []
    if isinstance(decision, Resize) and decision.reason == Reason.DEFERRED and is_own_resize(situation):
        return decision, look_ups
    urgent = isinstance(decision, Resize) and is_urgent(decision)
    acts = not (isinstance(decision, Hold) or urgent or situation.dry_run)
    if acts and freshness.doubt:
        return Hold(Reason.API_UNAVAILABLE, freshness.doubt), look_ups

    age, waits = freshness.namespace_age, bool(look_ups)
    if situation.policy or situation.directive.pin or not isinstance(decision, Hold):
        outdated = age == math.inf or (acts and age > FACTS_FRESH)
        recheck = min(FACTS_RECHECKED, max(2 * situation.settings.cooldown, FACTS_FRESH))
        if outdated or (decision.reason in (Reason.CONFLICT, Reason.LIMIT_RANGE) and age > recheck):
            look_ups.append(LookUp.NAMESPACE)
        waits = waits or outdated
    if not waits or _cannot_wait(decision, freshness):
        return decision, look_ups
    return Hold(Reason.API_UNAVAILABLE, freshness.problem) if freshness.problem else None, look_ups


def _cannot_wait(decision: Decision, freshness: Freshness) -> bool:
    """A rescue goes by what is known. After a kill there is time for a look-up, but only for a prompt one."""
    if not isinstance(decision, Resize):
        return False
    after_kill = decision.reason in (Reason.OOM_KILLED, Reason.POD_CGROUP_STALE)
    return decision.reason == Reason.RESCUE or (after_kill and (freshness.overdue or freshness.problem is not None))


def note_unanswered(record: DaemonRecord, pod: Pod) -> SentResize | None:
    """Returns the patch without an answer, once the pod shows that it went through."""
    state = record.state
    if not (isinstance(state, InFlight) and state.patch.after == pod.spec_sizes):
        return None
    note_resize(record, pod, state.patch)
    return state.patch


def note_progress(record: DaemonRecord, done: bool, sizes: Sizes, now: float) -> SentResize | None:
    """Returns the resize that this confirms, if there is one to tell of."""
    record.state = record.state.size_confirmed() if done else record.state.size_unconfirmed(now)
    if not done or record.resize is None or record.resize.verified:
        return None
    record.resize = replace(record.resize, verified=True)
    if record.resize.undoes or record.resize.after != sizes:
        return None
    record.end_backoff(Attempt.RESIZE)
    return record.resize


def note_entitlement(record: DaemonRecord, pod: Pod, warmup: float) -> None:
    """Ends what a raised template entitles the pod to, once the new revision has shown what it uses."""
    lasting = (record.containers[each.name] for each in pod.sized_containers if each.role != Role.INIT)
    seen = (history.evidence_seconds.get(r, 0) for history in lasting for r in RESOURCES)
    if record.earlier_template is not None and min(seen, default=0) >= warmup:
        record.earlier_template = None


def note_policy(record: DaemonRecord, policy: Policy | None, node: Node, now: float) -> None:
    """A policy that is turned off or spoilt still holds its pods: only one that lets go of them has them restored."""
    governed = policy is not None and policy.covers(node) and (policy.mode != UpdateMode.OFF or record.governed)
    if governed or record.governed:
        record.governed_at = now
    record.governed = governed
    if policy and policy.generation != record.policy_generation:
        record.undone, record.policy_generation = {}, policy.generation


def note_pin(situation: Situation) -> None:
    """Notes the sizes that the pod goes back to when its pin ends."""
    record, pin = situation.record, situation.directive.pin
    if pin and record.template:
        record.unpinned = before_the_pin(situation, pin)
        if situation.policy is None and record.resize is None:
            record.governed_at = None  # It was born for the pin, whose end takes it back.
    elif pin or not record.unpinned:
        return
    elif situation.control == Control.RESTORING:
        record.unpinned = with_stated(record.unpinned, situation.template)
    elif situation.control == Control.RUNNING:
        policy = applying(situation.policy, situation.rival, situation.node)
        ours = was_sized(situation.pod, record) and not situation.rival
        record.unpinned = left_to_undo(record.unpinned, policy) if ours else {}


def note_decision(record: DaemonRecord, decision: Decision, control: Control, now: float) -> None:
    # Restoring is tried once: without a policy, later changes to the pod are somebody else's.
    settled = decision.reason == Reason.NOT_RESTORED and not record.backing_off(Attempt.RESIZE, now)
    restored = decision.reason == Reason.RESTORED or settled
    if restored and control == Control.RUNNING:
        record.unpinned = {}
    over = restored or now - (record.governed_at or now) > HOUR
    if over and not record.governed and control == Control.RUNNING:
        record.governed_at = None
    if isinstance(decision, Hold):
        state = record.state
        record.state = state.grant_asked(decision.request, now) if decision.request else state.request_dropped()
