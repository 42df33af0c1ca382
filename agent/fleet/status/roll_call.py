"""How far the agents have followed an order, and what a restore or a pin has come to for each pod."""

from enum import StrEnum

from msgspec import Struct

from agent.model.control import Control, Orders, Pause, Pin
from agent.model.pod import Workload
from agent.model.reason import Kind, Reason, Trait, reasons
from agent.model.report import DaemonReport, NodeReport
from agent.sizing.pin import misses


class Awaited(Struct, frozen=True):
    """A change to the orders."""

    switch: Control
    """What an agent that knows only the fleet's switch makes of it."""
    workload: Workload | None = None
    given: Pause | Pin | None = None
    ended: frozenset[str] = frozenset()
    """IDs."""

    @property
    def overshoots(self) -> bool:
        """Such an agent is paused for the sake of an order that asks for less."""
        given = self.given
        whole = isinstance(given, Pause) and not (given.workload or given.until or given.keep_rescue)
        return self.switch != Control.RUNNING and not whole

    def is_followed_by(self, report: NodeReport) -> bool:
        spec, given = report.spec, self.given
        if spec.orders is None:
            return spec.control == self.switch
        if self.workload is None and spec.control != (given.state if isinstance(given, Pause) else Control.RUNNING):
            return False
        needed = given is not None and given.id and given.node in ("", report.name)
        return self.ended.isdisjoint(spec.orders) and not (given and needed and given.id not in spec.orders)


_FLEET_RESTORING = Awaited(Control.RESTORING, given=Pause(state=Control.RESTORING))


class Roll(Struct, frozen=True):
    """The nodes that have an agent."""

    reports: list[NodeReport]
    not_ready: frozenset[str]

    @property
    def outdated(self) -> list[str]:
        """Those whose agent knows only the fleet's switch."""
        return [report.name for report in self.reports if report.spec.orders is None]

    def following(self, state: Control | Awaited) -> list[NodeReport]:
        if isinstance(state, Awaited):
            return list(filter(state.is_followed_by, self.reports))
        return [report for report in self.reports if report.spec.control == state]

    def silent(self, state: Control | Awaited, ready: bool = True) -> list[str]:
        behind = {report.name for report in self.reports} - {report.name for report in self.following(state)}
        return sorted(name for name in behind if (name not in self.not_ready) == ready)


class Outcome(StrEnum):
    RESTORED = "Restored"
    NOT_RESTORED = "NotRestored"
    PINNED = "Pinned"
    NOT_PINNED = "NotPinned"
    UNFINISHED = "Unfinished"
    UNTOUCHED = "Untouched"
    """daemonfit never changed it."""


class PodResult(Struct, frozen=True):
    namespace: str
    pod: str
    node: str
    outcome: Outcome
    message: str


def results(roll: Roll, awaited: Awaited = _FLEET_RESTORING) -> list[PodResult]:
    return [
        PodResult(entry.namespace, entry.pod, report.name, *_outcome(report, entry, awaited))
        for report in roll.reports
        for entry in report.spec.daemons
        if awaited.workload in (None, entry.workload)
    ]


def pin_results(roll: Roll, awaited: Awaited, others: Orders) -> list[PodResult]:
    if not isinstance(pin := awaited.given, Pin):
        return []
    own_pins = {each.node for each in others.pins if each.workload == pin.workload}
    return [
        PodResult(entry.namespace, entry.pod, report.name, *_pin_outcome(report, entry, pin, awaited))
        for report in roll.reports
        for entry in report.spec.daemons
        if pin.covers(entry.workload, report.name) and report.name not in own_pins
    ]


def _why_unheard(report: NodeReport, awaited: Awaited) -> str | None:
    if awaited.workload and report.spec.orders is None:
        return "its agent is too old for an order about one DaemonSet"
    return None if awaited.is_followed_by(report) else "its node did not answer"


def _pin_outcome(report: NodeReport, entry: DaemonReport, pin: Pin, awaited: Awaited) -> tuple[Outcome, str]:
    if why := _why_unheard(report, awaited) or (report.spec.dry_run and "its agent runs with --dry-run"):
        return Outcome.NOT_PINNED, why
    # The status shows a limit that the pod's own cgroup does not enforce yet, so the reason has the last word.
    stated = {name: size for name, size in pin.sizes.items() if name in entry.requested}
    # A cap may be about a rescue beyond the pin.
    if (entry.reason == Reason.PINNED or entry.reason in reasons(Kind.CAPPED)) and not misses(stated, entry.applied):
        return Outcome.PINNED, ""
    if entry.reason in reasons(Kind.CHANGING, Trait.ON_THE_WAY):
        return Outcome.UNFINISHED, f"still under way: {entry.message}"
    remedy = "; delete the pod to have that now" if entry.reason in reasons(Trait.FOR_THE_NEXT_POD) else ""
    return Outcome.NOT_PINNED, f"{entry.reason}: {entry.message}{remedy}"


def _outcome(report: NodeReport, entry: DaemonReport, awaited: Awaited) -> tuple[Outcome, str]:
    if why := _why_unheard(report, awaited):
        return (Outcome.NOT_RESTORED, why) if is_changed(entry) else (Outcome.UNTOUCHED, "")
    if entry.reason in (Reason.RESTORED, Reason.NOT_RESTORED):
        return Outcome(entry.reason), entry.message
    if report.spec.dry_run and entry.reason == Reason.RESTORE:
        return Outcome.NOT_RESTORED, "its agent runs with --dry-run"
    if entry.reason == Reason.CONFLICT and is_changed(entry):
        return Outcome.NOT_RESTORED, entry.message
    if entry.reason in (Reason.RESTORE, Reason.RESIZING) or entry.reason in reasons(
        Trait.UNREACHABLE, Trait.TAKEN_BACK
    ):
        return Outcome.UNFINISHED, f"still under way: {entry.message}"
    return Outcome.UNTOUCHED, ""


def is_changed(entry: DaemonReport) -> bool:
    return entry.requested != entry.template
