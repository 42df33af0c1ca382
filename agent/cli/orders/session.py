"""The one path of every order: find where it goes and who gives it, write it, wait for the agents, and show the result.

An order is the brake for an API server in trouble too. So each look-up before the write gets `LOOK_SECONDS`, and
whatever only serves a warning comes after the write.
"""

import asyncio
import time
from argparse import Namespace
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from agent.cli.failures import describe_failure
from agent.cli.kubectl import connect, console, print_document
from agent.cli.listing import DEFAULT_HOME, Lister, home_of, installs, list_daemon_sets
from agent.cli.orders.flags import is_a_kind, refuse_a_kind
from agent.cli.orders.store import give_order
from agent.insight.orders import Amendment, Progress, progress_of
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.nodes import parse_node, parse_report
from agent.kube.decoding import Shape, decode, read_time
from agent.kube.errors import ApiError
from agent.model.audit import order_fields
from agent.model.control import CONTROL_NAME, AnyOrder, Control, Forget, Order, Pause, Pin
from agent.model.daemon_set import DaemonSet
from agent.model.errors import UserError
from agent.model.pod import Workload
from agent.model.wording import NAMES_SHOWN, count, some

T = TypeVar("T")
AnOrder = TypeVar("AnOrder", Pause, Pin, Forget)

SELF_REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
LOOK_SECONDS = 5
SKEW_SECONDS = 5
"""The API server tells its time in whole seconds, so a clock that is this near to it is the better one."""
POLL_SECONDS = 0.5
PROGRESS_SECONDS = 5
"""This is the time between lines of progress, where there is no terminal to redraw."""


class Session(Struct, frozen=True):
    """One command's dealings with the orders of one installation."""

    client: Client
    target: Workload | None
    """None stands for the whole fleet."""
    home: str
    user: str
    clock_offset: float

    def now(self) -> float:
        """Returns the cluster's time, since the nodes' clocks will end an order."""
        return time.time() + self.clock_offset

    def signed(self, order: AnOrder, seconds: float | None) -> AnOrder:
        """Fills in whom the order is about, who gives it, and from when until when it holds."""
        (namespace, name), now = self.target or ("", ""), self.now()
        until = seconds and now + seconds
        return replace(order, namespace=namespace, daemon_set=name, by=self.user, since=now, until=until)

    async def give(self, order: AnyOrder) -> Amendment:
        if self.target and is_a_kind(self.target):
            await self.find_target(self.target)  # It refuses the name unless there really is such a namespace.
        return await give_order(self.client, self.home, order)

    async def find_target(self, workload: Workload) -> DaemonSet | str:
        """Returns the DaemonSet, or why it was not found."""
        try:
            known = await asyncio.wait_for(list_daemon_sets(Lister(self.client), workload.namespace), LOOK_SECONDS)
        except (ApiError, TimeoutError) as error:
            refuse_a_kind(workload)
            return f"cannot check that {workload} exists: {str(error) or 'no answer'}"
        if found := next((each for each in known if each.workload == workload), None):
            return found
        refuse_a_kind(workload)
        others = f" ({workload.namespace} has {some(each.workload.name for each in known)})" if known else ""
        return f"there is no DaemonSet {workload}{others}"

    async def warn_of_unknown_target(self) -> None:
        if self.target and isinstance(missing := await self.find_target(self.target), str):
            warn(f"{missing}. The pause holds for that name all the same.")

    async def follow(self, change: Amendment, seconds: float, done: str) -> Progress:
        """Waits until nothing is outstanding or the time is up. A failure says what is `done` all the same."""
        if change.given and change.given.until:
            seconds = min(seconds, change.given.until - change.given.since)
        try:
            return await _poll(self.client, change, seconds)
        except ApiError as error:
            raise UserError(f"{done}, but not confirmed: {describe_failure(error)}") from None

    def silence(self, progress: Progress) -> list[str]:
        """Names the nodes that have not acknowledged."""
        lines = []
        if silent := progress.silent:
            remedy = (
                "look at their agents' logs" if progress.acknowledged else f"is daemonfit in namespace {self.home}?"
            )
            lines.append(f"No answer from {count(len(silent), 'node')}: {some(silent)}; {remedy}")
        if progress.not_ready:
            lines.append(f"Not waited for, as not Ready: {some(progress.not_ready)}")
        return lines

    async def confirm_state(self, change: Amendment, state: Control, args: Namespace) -> int:
        """Waits for a pause or a resume, which leaves the target in `state`, and returns the exit code."""
        asked = Control.PAUSED if change.given else Control.RUNNING
        done = f"the state {f'of {self.target} ' if self.target else ''}is set to {asked}"
        progress = await self.follow(change, args.timeout, done)
        subject = f"{self.target}: " if self.target else ""
        summary = f"{subject}{state} on {progress.acknowledged} of {count(progress.nodes, 'node')}."
        if not progress.nodes:
            summary = f"{subject}{state}. No agent has reported yet; each follows this as it starts."
        lines = [summary, *describe_amendment(change), *self.silence(progress)]
        return show(change, progress, lines, {"state": state, "acknowledged": progress.acknowledged}, args.output)


@asynccontextmanager
async def open_session(args: Namespace, command: str) -> AsyncIterator[Session]:
    async with connect(args) as client:
        caller = asyncio.create_task(_identify_caller(client))
        try:
            yield Session(client, args.target, await _find_home(client, args, command), *await caller)
        finally:
            caller.cancel()


async def look_up(answer: Awaitable[T]) -> T | None:
    """Returns None if the API server is too slow or is failing. A refusal is raised."""
    try:
        return await asyncio.wait_for(answer, LOOK_SECONDS)
    except TimeoutError:
        return None
    except ApiError as error:
        if _is_refusal(error):
            raise
        return None


def _is_refusal(error: ApiError) -> bool:
    """Tells whether asking again would give the same answer."""
    return 0 < error.status < 429


async def _find_home(client: Client, args: Namespace, command: str) -> str:
    """Finds or checks daemonfit's namespace, since an order in any other would be followed by nobody."""
    if not args.home and args.possible_home and await _is_home(client, args.possible_home):
        return str(args.possible_home)
    try:
        async with asyncio.timeout(LOOK_SECONDS):
            if not args.home or await installs(client, args.home) != []:
                return await home_of(client, args)
    except (ApiError, TimeoutError):
        return str(args.home or DEFAULT_HOME)  # The brake must work while lists fail.
    elsewhere = await look_up(installs(client))
    raise UserError(
        f"daemonfit is not installed in namespace {args.home}{f' but in {some(elsewhere)}' if elsewhere else ''}; "
        f"-n says where it is installed, and one DaemonSet is named as in "
        f"`daemonfit {command} {args.target or f'{args.home}/NAME'}`"
    )


async def _is_home(client: Client, namespace: str) -> bool:
    """Says whether daemonfit is installed in a namespace or, where that cannot be seen, keeps its orders there."""
    with suppress(ApiError):
        if (found := await look_up(installs(client, namespace))) is not None:
            return bool(found)
        return await look_up(client.get(f"{paths.config_maps(namespace)}/{CONTROL_NAME}")) is not None
    return False


class _User(Shape, frozen=True):
    username: str = ""


class _Status(Shape, frozen=True):
    user_info: _User = _User()


class _Created(Shape, frozen=True):
    creation_timestamp: str | None = None


class _Review(Shape, frozen=True):
    metadata: _Created = _Created()
    status: _Status = _Status()


async def _identify_caller(client: Client) -> tuple[str, float]:
    """Returns the caller's name, and the seconds by which the cluster's clock is ahead of theirs."""
    user, offset, now = "", 0.0, time.time()
    with suppress(ApiError, TimeoutError, ValueError):  # The brake must work for a caller whom the API does not name.
        review = decode(await asyncio.wait_for(client.post(SELF_REVIEWS, {}), LOOK_SECONDS), _Review)
        user = review.status.user_info.username
        offset = (read_time(review.metadata.creation_timestamp, "time") or now) - now
    return user, offset if abs(offset) > SKEW_SECONDS else 0


async def _poll(client: Client, change: Amendment, seconds: float) -> Progress:
    errors, told_at = console(stderr=True), time.monotonic()
    deadline, progress = told_at + seconds, None
    with errors.status("") as spinner:
        while True:
            started = time.monotonic()
            try:
                reports = await client.list(paths.REPORTS, parse_report)
                progress = progress_of(change, reports, await client.list(paths.NODES, parse_node))
                line = _outstanding(progress)
            except ApiError as error:
                if _is_refusal(error) or (progress is None and time.monotonic() >= deadline):
                    raise
                line = f"the API server failed, trying again: {error}"
            now = time.monotonic()
            if progress is not None and (progress.is_final or now >= deadline):
                return progress
            if errors.is_terminal:
                spinner.update(errors.render_str(line))
            elif now - told_at >= PROGRESS_SECONDS:
                errors.print(line, soft_wrap=True)
                told_at = now
            # A large fleet's lists take long, and are not asked for back to back.
            await asyncio.sleep(min(max(POLL_SECONDS, 2 * (now - started)), deadline - now))


def _outstanding(progress: Progress) -> str:
    parts = [f"{count(progress.reached, 'pod')} done, {progress.under_way} under way"] if progress.pods else []
    if progress.silent:
        parts.append(f"waiting for {count(len(progress.silent), 'node')}")
    return ", ".join(parts)


def agrees(question: str) -> bool:
    try:
        return console(stderr=True).input(f"{question} (y/N) ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def warn(text: str) -> None:
    console(stderr=True).print(f"Warning: {text}", soft_wrap=True)


def describe_amendment(change: Amendment) -> list[str]:
    """Says what has begun and ended, and what else bears on the same pods. The fleet's plain pause needs no line."""
    workload, given = change.workload, change.given

    def is_news(order: Order | None) -> bool:
        keeps_rescue = isinstance(order, Pause) and order.keep_rescue
        return order is not None and bool(order.workload or order.until or order.reason or keeps_rescue)

    def standing(order: Order) -> str:
        waits = isinstance(order, Pin) and isinstance(given, Pause) and given.covers(order.workload, order.node)
        return f"{'Waits for the pause to end' if waits else 'Still in force'}: {order}; {order.undoing}."

    lines = [f"Ordered: {given}."] if is_news(given) else []
    ended = [f"No longer in force: {order}." for order in change.ended if is_news(order) or is_news(given)]
    related = [order for order in change.others.all if workload is None or order.workload in (None, workload)]
    for group in (ended, list(map(standing, related))):
        lines += group[:NAMES_SHOWN] + ([f"And {len(group) - NAMES_SHOWN} more."] if group[NAMES_SHOWN:] else [])
    return lines


def show(
    change: Amendment, progress: Progress, lines: Sequence[str], fields: dict[str, Any], output: str | None
) -> int:
    """Prints the lines, or a document with the command's own `fields` first. Returns the exit code."""
    if output:
        groups = {"ordered": [change.given] if change.given else [], "ended": change.ended, "others": change.others.all}
        orders = {name: list(map(_order_document, group)) for name, group in groups.items()}
        print_document(fields | {"silent": progress.silent, "notReady": progress.not_ready} | orders, output)
    else:
        console().print(*lines, sep="\n", soft_wrap=True)
    return 0 if progress.succeeded else 1


def _order_document(order: AnyOrder) -> dict[str, Any]:
    place = {name: value for name, value in (("namespace", order.namespace), ("node", order.node)) if value}
    return {"kind": type(order).__name__} | place | order_fields(order)
