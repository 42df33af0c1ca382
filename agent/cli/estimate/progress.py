"""A bar on standard error or, where that is no terminal, a line now and then."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from agent.cli.failures import one_line
from agent.cli.kubectl import console
from agent.replay.output import LOG_SECONDS


@contextmanager
def showing_progress(quiet: bool) -> Iterator[Callable[[str, float], None]]:
    """Yields a function that takes what is being done, and the share of the whole that is."""
    out, logged_at, started = console(stderr=True), -math.inf, time.monotonic()

    def log(doing: str, share: float) -> None:
        nonlocal logged_at
        # Not at the start, so that an early failure is the only line.
        under_way = share or time.monotonic() - started >= LOG_SECONDS
        if not quiet and under_way and (share == 1 or time.monotonic() - logged_at >= LOG_SECONDS):
            logged_at = time.monotonic()
            out.print(f"{share:4.0%} {one_line(doing)}", soft_wrap=True)

    if quiet or not out.is_terminal:
        yield log
        return
    columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=out, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=1)
        yield lambda doing, share: bar.update(task, description=one_line(doing), completed=share)
