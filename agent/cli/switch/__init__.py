"""Pauses or resumes the fleet or one DaemonSet, and waits for the agents to follow."""

from argparse import Namespace
from typing import Any

from agent.cli.kubectl import connect, console, print_document
from agent.cli.switch.book import Amendment, Order, amend, set_state
from agent.cli.switch.flags import add_switch_arguments, refuse_a_kind
from agent.cli.switch.issuer import checked_home, find_target, terms_of
from agent.cli.switch.waiting import (
    POLL_SECONDS,
    PROGRESS_SECONDS,
    call_roll,
    confirm,
    silence,
    silent_nodes,
    unanswered,
    wait,
)
from agent.fleet.status.roll_call import Roll
from agent.kube.client import Client
from agent.model.audit import order_fields
from agent.model.control import Control, Pause, Pin
from agent.model.wording import NAMES_SHOWN, count

__all__ = [
    "POLL_SECONDS",
    "PROGRESS_SECONDS",
    "Roll",
    "add_switch_arguments",
    "call_roll",
    "set_state",
    "silence",
    "wait",
]


async def switch(args: Namespace, state: Control) -> int:
    async with connect(args) as client:
        args.home = await checked_home(client, args, "resume" if state == Control.RUNNING else "pause")
        pause = Pause(**await terms_of(client, args), keep_rescue=args.keep_rescue)
        if state == Control.RUNNING:
            change = await _resume(client, args, pause)
        else:
            await warn_of_unknown(client, args)
            change = await set_state(client, args.home, state, pause)
        awaited, patience = change.awaited, min(args.timeout, args.seconds or args.timeout)
        done = f"the state {f'of {args.target} ' if args.target else ''}is set to {state}"
        roll = await confirm(client, patience, done, lambda roll: unanswered(roll, awaited))
    following = len(roll.following(awaited))
    state = change.others.directive(args.target, pause.node).control if state == Control.RUNNING else state
    if args.output:
        answers = {"state": state, "acknowledged": following} | silent_nodes(roll, awaited)
        print_document(answers | orders_document(change), args.output)
    else:
        subject = f"{args.target}: " if args.target else ""
        summary = f"{subject}{state} on {following} of {count(len(roll.reports), 'node')}."
        if not roll.reports:
            summary = f"{subject}{state}. No agent has reported yet; each follows this as it starts."
        console().print(summary, *told(change), *silence(roll, awaited, args.home), sep="\n", soft_wrap=True)
    return 1 if roll.silent(awaited) else 0


async def _resume(client: Client, args: Namespace, asked: Pause) -> Amendment:
    def ends(order: Order) -> bool:
        return bool(args.all) or (order.workload == args.target and args.node in (None, order.node))

    def nothing(ended: list[Order]) -> None:
        if args.target and not ended:
            refuse_a_kind(args.target)

    change = await amend(client, args.home, args.target, ends, nothing, asked.since, must_read=args.all)
    if args.target and not change.ended:
        console(stderr=True).print(f"Warning: {asked.subject} has no pause or pin of its own.", soft_wrap=True)
    return change


async def warn_of_unknown(client: Client, args: Namespace) -> None:
    if args.target and isinstance(missing := await find_target(client, args.target), str):
        console(stderr=True).print(f"Warning: {missing}. The pause holds for that name all the same.", soft_wrap=True)


def told(change: Amendment) -> list[str]:
    """What has begun and ended, and what else bears on the same pods. The fleet's plain pause needs no line."""
    workload, given = change.awaited.workload, change.given

    def is_news(order: Order) -> bool:
        return bool(order.workload or order.until or order.reason or (isinstance(order, Pause) and order.keep_rescue))

    def standing(order: Order) -> str:
        waits = isinstance(order, Pin) and isinstance(given, Pause) and given.covers(order.workload, order.node)
        return f"{'Waits for the pause to end' if waits else 'Still in force'}: {order}; {order.undoing}."

    lines = [f"Ordered: {given}."] if given and is_news(given) else []
    ended = [f"No longer in force: {order}." for order in change.ended if is_news(order) or (given and is_news(given))]
    related = [order for order in change.others.all if workload is None or order.workload in (None, workload)]
    for group in (ended, list(map(standing, related))):
        lines += group[:NAMES_SHOWN] + ([f"And {len(group) - NAMES_SHOWN} more."] if group[NAMES_SHOWN:] else [])
    return lines


def orders_document(change: Amendment) -> dict[str, Any]:
    def entry(order: Order) -> dict[str, Any]:
        place = {name: value for name, value in (("namespace", order.namespace), ("node", order.node)) if value}
        return {"kind": type(order).__name__} | place | order_fields(order)

    groups = {"ordered": [change.given] if change.given else [], "ended": change.ended, "others": change.others.all}
    return {name: list(map(entry, orders)) for name, orders in groups.items()}
