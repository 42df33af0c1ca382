"""Waits for the agents to follow an order, and names those that do not."""

import asyncio
import time
from collections.abc import Callable

from agent.cli.failures import describe_failure
from agent.cli.kubectl import console
from agent.fleet.status.roll_call import Awaited, Roll
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.nodes import parse_node, parse_report
from agent.kube.errors import ApiError
from agent.model.control import Control
from agent.model.errors import UserError
from agent.model.wording import count, some

POLL_SECONDS = 0.5
PROGRESS_SECONDS = 5
"""Between lines of progress, where there is no terminal to redraw."""


async def call_roll(client: Client) -> Roll:
    reports = await client.list(paths.REPORTS, parse_report)
    nodes = {node.name: node for node in await client.list(paths.NODES, parse_node)}
    return Roll(
        [report for report in reports if report.name in nodes],
        frozenset(name for name, node in nodes.items() if not node.ready),
    )


async def wait(client: Client, seconds: float, outstanding: Callable[[Roll], str | None]) -> Roll:
    """Until `outstanding` has nothing more to say, or the time is up. Returns the last roll."""
    errors, told_at = console(stderr=True), time.monotonic()
    deadline, roll = told_at + seconds, None
    with errors.status("") as spinner:
        while True:
            started = time.monotonic()
            try:
                roll = await call_roll(client)
                progress = outstanding(roll)
            except ApiError as error:
                if 0 < error.status < 429 or (roll is None and time.monotonic() >= deadline):
                    raise
                progress = f"the API server failed, trying again: {error}"
            now = time.monotonic()
            if roll is not None and (progress is None or now >= deadline):
                return roll
            if errors.is_terminal:
                spinner.update(errors.render_str(progress or ""))
            elif now - told_at >= PROGRESS_SECONDS:
                errors.print(progress, soft_wrap=True)
                told_at = now
            # A large fleet's lists take long, and are not asked for back to back.
            await asyncio.sleep(min(max(POLL_SECONDS, 2 * (now - started)), deadline - now))


async def confirm(client: Client, seconds: float, done: str, outstanding: Callable[[Roll], str | None]) -> Roll:
    """A failure says what is `done` all the same."""
    try:
        return await wait(client, seconds, outstanding)
    except ApiError as error:
        raise UserError(f"{done}, but not confirmed: {describe_failure(error)}") from None


def unanswered(roll: Roll, state: Control | Awaited) -> str | None:
    return f"waiting for {count(len(silent), 'node')}" if (silent := roll.silent(state)) else None


def silent_nodes(roll: Roll, state: Control | Awaited) -> dict[str, list[str]]:
    return {"silent": roll.silent(state), "notReady": roll.silent(state, ready=False)}


def silence(roll: Roll, state: Control | Awaited, namespace: str) -> list[str]:
    """Names the nodes that have not acknowledged, or that cannot follow the order as it was given."""
    lines = []
    if silent := roll.silent(state):
        remedy = "look at their agents' logs" if roll.following(state) else f"is daemonfit in namespace {namespace}?"
        lines.append(f"No answer from {count(len(silent), 'node')}: {some(silent)}; {remedy}")
    if down := roll.silent(state, ready=False):
        lines.append(f"Not waited for, as not Ready: {some(down)}")
    if isinstance(state, Awaited) and state.overshoots and roll.outdated:
        lines.append(
            f"Older agents pause every daemon and its rescues instead, until they are upgraded or the last order is "
            f"ended with `daemonfit resume`: {some(roll.outdated)}"
        )
    return lines
