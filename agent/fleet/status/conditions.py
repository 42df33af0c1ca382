"""Conditions, for the status of policies and reports."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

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
    """The other conditions stay, since a later install reads from them when a shrink stop ended."""
    gone = Condition(READY, "False", "Uninstalled", "daemonfit has been uninstalled; nothing follows this policy")
    return dated((gone if each.type == READY else each for each in current), current, now)


def some_of(names: Iterable[str]) -> str:
    return some(names, NAMES_SHOWN)
