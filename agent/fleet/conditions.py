"""The conditions in the status of policies and NodeReports."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from agent.model.reason import OBSTACLES, Reason
from agent.model.report import NodeReport
from agent.model.wire import format_time
from agent.model.wording import some

NAMES_SHOWN = 3
READY = "Ready"


class Condition(Struct, frozen=True, rename="camel", gc=False):
    type: str
    status: str
    reason: str
    message: str = ""
    last_transition_time: str = ""


def dated(conditions: Iterable[Condition], current: Iterable[Condition], now: float) -> tuple[Condition, ...]:
    since = {(condition.type, condition.status): condition.last_transition_time for condition in current}
    return tuple(
        replace(condition, last_transition_time=since.get((condition.type, condition.status)) or format_time(now))
        for condition in conditions
    )


def of_type(conditions: Iterable[Condition], kind: str) -> Condition | None:
    return next((condition for condition in conditions if condition.type == kind), None)


def ignored_fields(fields: Sequence[str]) -> Condition:
    if fields:
        return Condition("IgnoredFields", "True", "NoEffect", "no effect: " + ", ".join(fields))
    return Condition("IgnoredFields", "False", "AllFieldsApply")


def after_uninstall(current: Sequence[Condition], now: float) -> tuple[Condition, ...]:
    """Sets Ready to False. The others stay, since a later install reads from them when a shrink stop ended."""
    gone = Condition(READY, "False", "Uninstalled", "daemonfit has been uninstalled; nothing follows this policy")
    return dated((gone if each.type == READY else each for each in current), current, now)


def some_of(names: Iterable[str]) -> str:
    return some(names, NAMES_SHOWN)


def report_conditions(report: NodeReport) -> tuple[Condition, ...]:
    """Names a report's daemons and reasons but no figures, so that a node at rest costs no write."""
    daemons = report.spec.daemons
    held = {f"{entry.workload} ({entry.reason})": entry.reason for entry in daemons if entry.reason in OBSTACLES}
    # An entry outlives its pod, and even its DaemonSet.
    unfit = [
        str(entry.workload) for entry in daemons if not (entry.template_fits or entry.reason == Reason.NOT_RUNNING)
    ]
    return (
        Condition("Sized", "False", held[min(held)], f"held back: {some_of(held)}")
        if held
        else Condition("Sized", "True", "NothingHeldBack"),
        Condition("TemplatesFit", "False", "NoRoom", f"without the coordinator, no room to replace {some_of(unfit)}")
        if unfit
        else Condition("TemplatesFit", "True", "RoomForTemplates"),
    )
