"""How far the agents have followed the fleet's switch, and what a restore has come to for each pod."""

from enum import StrEnum

from msgspec import Struct

from agent.model.control import Control
from agent.model.reason import Reason
from agent.model.report import DaemonReport, NodeReport

_UNDER_WAY = frozenset(
    {
        Reason.RESTORE,
        Reason.RESIZING,
        Reason.API_UNAVAILABLE,
        # A resize that failed is being taken back.
        Reason.DEFERRED,
        Reason.INFEASIBLE,
        Reason.NODE_CAPACITY,
        Reason.STUCK,
        Reason.LIMIT_CUT_FAILED,
    }
)


class Roll(Struct, frozen=True):
    """The nodes that have an agent."""

    reports: list[NodeReport]
    not_ready: frozenset[str]

    def following(self, state: Control) -> list[NodeReport]:
        return [report for report in self.reports if report.spec.control == state]

    def silent(self, state: Control, ready: bool = True) -> list[str]:
        behind = (report.name for report in self.reports if report.spec.control != state)
        return sorted(name for name in behind if (name not in self.not_ready) == ready)


class Outcome(StrEnum):
    RESTORED = "Restored"
    NOT_RESTORED = "NotRestored"
    UNFINISHED = "Unfinished"
    UNTOUCHED = "Untouched"
    """daemonfit never changed it."""


class PodResult(Struct, frozen=True):
    namespace: str
    pod: str
    node: str
    outcome: Outcome
    message: str


def results(roll: Roll) -> list[PodResult]:
    return [
        PodResult(entry.namespace, entry.pod, report.name, *_outcome(report, entry))
        for report in roll.reports
        for entry in report.spec.daemons
    ]


def _outcome(report: NodeReport, entry: DaemonReport) -> tuple[Outcome, str]:
    if report.spec.control != Control.RESTORING:
        return (Outcome.NOT_RESTORED, "its node did not answer") if is_changed(entry) else (Outcome.UNTOUCHED, "")
    if entry.reason in (Reason.RESTORED, Reason.NOT_RESTORED):
        return Outcome(entry.reason), entry.message
    if report.spec.dry_run and entry.reason == Reason.RESTORE:
        return Outcome.NOT_RESTORED, "its agent runs with --dry-run"
    if entry.reason == Reason.CONFLICT and is_changed(entry):
        return Outcome.NOT_RESTORED, entry.message
    if entry.reason in _UNDER_WAY:
        return Outcome.UNFINISHED, f"still under way: {entry.message}"
    return Outcome.UNTOUCHED, ""


def is_changed(entry: DaemonReport) -> bool:
    return entry.requested != entry.template
