"""Polling, and what a wait that failed has to show."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
E = TypeVar("E", bound=BaseException)

witnesses: list[Callable[[], str]] = []
"""Each describes a cluster that this process has running."""


def wait_for(
    predicate: Callable[[], T | None], timeout: float = 60, what: str = "a condition", interval: float = 0.2
) -> T:
    """The predicate's first truthy value. Its exceptions are not caught."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() >= deadline:
            raise with_evidence(AssertionError(f"waited {timeout:g} s for {what}; the last answer was {value!r}"))
        time.sleep(interval)
    return value


def with_evidence(failure: E) -> E:
    """Notes the clusters' state now: by the time a failure is reported, `with` and `finally` have cleared it away."""
    for describe in witnesses:
        failure.add_note(describe())
    return failure
