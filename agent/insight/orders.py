"""Works out how far the agents have followed a change of orders, and what an order came to for each pod."""

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from agent.model.control import AnyOrder, Control, Forget, Orders, Pause, Pin
from agent.model.node import Node
from agent.model.pod import Container, Pod, Workload
from agent.model.reason import Kind, Reason, Trait, reasons
from agent.model.report import DaemonReport, NodeReport
from agent.model.size import describe_sizes
from agent.sizing.decide.orders import misses

_NO_ANSWER = "its node did not answer"
_DRY_RUN = "its agent runs with --dry-run"


class Amendment(Struct, frozen=True):
    """One command's change to the stored orders."""

    workload: Workload | None
    """None stands for the whole fleet."""
    given: AnyOrder | None
    """The new order as it is stored, with its ID."""
    ended: list[AnyOrder]
    others: Orders
    """These are in force, and were left as they were."""

    def is_acknowledged_by(self, report: NodeReport) -> bool:
        given, followed = self.given, report.spec.orders
        fleet_state = given.state if isinstance(given, Pause) else Control.RUNNING
        if self.workload is None and report.spec.control != fleet_state:
            return False
        if any(order.id in followed for order in self.ended if order != given):
            return False
        # A bare `state` has no ID, and a node's pin is not sent to the other nodes.
        return given is None or not given.id or given.node not in ("", report.name) or given.id in followed


class Outcome(StrEnum):
    RESTORED = "Restored"
    NOT_RESTORED = "NotRestored"
    PINNED = "Pinned"
    NOT_PINNED = "NotPinned"
    FORGOTTEN = "Forgotten"
    NOT_FORGOTTEN = "NotForgotten"
    UNFINISHED = "Unfinished"


class PodResult(Struct, frozen=True):
    namespace: str
    pod: str
    node: str
    outcome: Outcome
    message: str


class Progress(Struct, frozen=True):
    """What has come of an amendment so far, on the nodes that have an agent."""

    acknowledged: int
    silent: list[str]
    """These nodes are Ready, and have not acknowledged it."""
    not_ready: list[str]
    """These have not acknowledged it either, but are not waited for."""
    pods: list[PodResult]
    """These are the pods that it is to resize. A pause and a resume have none."""

    @property
    def nodes(self) -> int:
        return self.acknowledged + len(self.silent) + len(self.not_ready)

    @property
    def under_way(self) -> int:
        return sum(pod.outcome == Outcome.UNFINISHED for pod in self.pods)

    @property
    def fallen_short(self) -> list[PodResult]:
        return [pod for pod in self.pods if pod.outcome not in (Outcome.RESTORED, Outcome.PINNED, Outcome.FORGOTTEN)]

    @property
    def reached(self) -> int:
        return len(self.pods) - len(self.fallen_short)

    @property
    def is_final(self) -> bool:
        return not (self.silent or self.under_way)

    @property
    def succeeded(self) -> bool:
        return not (self.silent or self.fallen_short)


def progress_of(change: Amendment, reports: Sequence[NodeReport], nodes: Sequence[Node]) -> Progress:
    """A report whose node is gone does not count."""
    is_ready = {node.name: node.ready for node in nodes}
    reports = [report for report in reports if report.name in is_ready]
    behind = {report.name for report in reports if not change.is_acknowledged_by(report)}
    return Progress(
        acknowledged=len(reports) - len(behind),
        silent=sorted(name for name in behind if is_ready[name]),
        not_ready=sorted(name for name in behind if not is_ready[name]),
        pods=[
            PodResult(entry.namespace, entry.pod, report.name, *verdict)
            for report in reports
            for entry in report.spec.daemons
            if (verdict := _judge(change, report, entry, answered=report.name not in behind))
        ],
    )


def differs_from_template(entry: DaemonReport) -> bool:
    """What others have resized does not count, nor does the agent's own pod."""
    return entry.requested != entry.template and (entry.sized or entry.reason != Reason.NO_POLICY)


def pod_of(entry: DaemonReport) -> Pod:
    """Returns the daemon's pod at its template's size, as far as its entry tells."""
    containers = tuple(Container(name, size) for name, size in entry.template.items())
    return Pod(namespace=entry.namespace, name=entry.pod, uid=entry.pod_uid, containers=containers)


_Verdict = tuple[Outcome, str]


def _judge(change: Amendment, report: NodeReport, entry: DaemonReport, *, answered: bool) -> _Verdict | None:
    """Returns None for a pod that the order has no need to resize."""
    order = change.given
    if order is None or not order.covers(entry.workload, report.name):
        return None
    if isinstance(order, Forget):
        return _judge_forget(entry, dry_run=report.spec.dry_run) if answered else (Outcome.NOT_FORGOTTEN, _NO_ANSWER)
    if isinstance(order, Pin):
        has_own_pin = any((pin.workload, pin.node) == (entry.workload, report.name) for pin in change.others.pins)
        if has_own_pin:
            return None
        if not answered:
            return Outcome.NOT_PINNED, _NO_ANSWER
        return (Outcome.NOT_PINNED, _DRY_RUN) if report.spec.dry_run else _judge_pin(order, entry)
    if order.state != Control.RESTORING:
        return None
    if not answered:
        return (Outcome.NOT_RESTORED, _NO_ANSWER) if differs_from_template(entry) else None
    return _judge_restore(entry, dry_run=report.spec.dry_run)


def _judge_forget(entry: DaemonReport, *, dry_run: bool) -> _Verdict:
    """The history is gone whatever keeps the pod at its size, so only a resize is waited for."""
    if not dry_run and entry.reason in reasons(Kind.CHANGING) | {Reason.RESIZING, Reason.LIMIT_CUT_FAILED}:
        return Outcome.UNFINISHED, f"still under way: {entry.message}"
    if entry.reason == Reason.NOT_RUNNING:
        return Outcome.FORGOTTEN, entry.message
    return (
        Outcome.FORGOTTEN,
        f"{describe_sizes(entry.applied) or 'no requests'} ({_DRY_RUN if dry_run else entry.reason})",
    )


def _judge_pin(pin: Pin, entry: DaemonReport) -> _Verdict:
    stated = {name: size for name, size in pin.sizes.items() if name in entry.requested}
    # The status shows a limit that the pod's own cgroup does not enforce yet, so the reason has the last word.
    # A cap may be about a rescue beyond the pin.
    is_settled = entry.reason == Reason.PINNED or entry.reason in reasons(Kind.CAPPED)
    if is_settled and not misses(stated, entry.applied):
        return Outcome.PINNED, ""
    if entry.reason in reasons(Kind.CHANGING, Trait.ON_THE_WAY):
        return Outcome.UNFINISHED, f"still under way: {entry.message}"
    remedy = "; delete the pod to have that now" if entry.reason in reasons(Trait.FOR_THE_NEXT_POD) else ""
    return Outcome.NOT_PINNED, f"{entry.reason}: {entry.message}{remedy}"


def _judge_restore(entry: DaemonReport, *, dry_run: bool) -> _Verdict | None:
    if entry.reason in (Reason.RESTORED, Reason.NOT_RESTORED):
        return Outcome(entry.reason), entry.message
    if dry_run and entry.reason == Reason.RESTORE:
        return Outcome.NOT_RESTORED, _DRY_RUN
    if entry.reason in {Reason.RESTORE, Reason.RESIZING} | reasons(Trait.UNREACHABLE, Trait.TAKEN_BACK):
        return Outcome.UNFINISHED, f"still under way: {entry.message}"
    # An entry outlives its pod, and then there is nothing to resize.
    if not differs_from_template(entry) or entry.reason == Reason.NOT_RUNNING:
        return None
    if entry.reason == Reason.CONFLICT:
        return Outcome.NOT_RESTORED, entry.message
    # Whatever keeps the agent from restoring it, a size that daemonfit gave must not be left behind unnamed.
    return (Outcome.NOT_RESTORED, f"{entry.reason}: {entry.message}") if entry.sized else None
