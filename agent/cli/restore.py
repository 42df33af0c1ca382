"""`daemonfit restore`: has the agents return pods to their templates' sizes, and leaves them paused."""

import asyncio
import signal
import sys
from argparse import ArgumentParser, Namespace
from functools import partial

from msgspec.structs import replace

from agent.cli.kubectl import connect, console, print_document
from agent.cli.switch import orders_document, told, warn_of_unknown
from agent.cli.switch.book import Amendment, set_state
from agent.cli.switch.flags import add_reason_argument, add_switch_arguments
from agent.cli.switch.issuer import checked_home, terms_of
from agent.cli.switch.waiting import call_roll, silence, silent_nodes, unanswered, wait
from agent.fleet.status.roll_call import Awaited, Outcome, Roll, is_changed, results
from agent.kube.errors import ApiError
from agent.model.control import Control, Pause
from agent.model.errors import UserError
from agent.model.pod import Workload
from agent.model.wording import count, some

TERMINATED = 128 + signal.SIGTERM


def add_arguments(parser: ArgumentParser) -> None:
    add_switch_arguments(parser, timeout="2m")
    add_reason_argument(parser)
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask first")
    parser.add_argument("--best-effort", action="store_true", help="exit with 0 even if some pods keep their sizes")


def run(args: Namespace) -> int:
    if not args.yes and not sys.stdin.isatty():
        raise UserError("restore asks first, and there is no terminal; pass --yes")
    try:
        before = asyncio.run(_look(args))
    except ApiError as error:
        if error.status != 404 or not args.best_effort:
            raise
        console(stderr=True).print("daemonfit's CRDs are gone, so nothing can be restored.")
        return 0
    if not args.yes and not _confirmed(before, args.target):
        console(stderr=True).print("Nothing was changed.")
        return 1
    try:
        roll, change = asyncio.run(_restore(args))
    except (KeyboardInterrupt, asyncio.CancelledError) as stop:
        console(stderr=True).print(
            f"Interrupted. {args.target or 'The fleet'} is paused; run this again to restore the rest."
        )
        if isinstance(stop, KeyboardInterrupt):
            raise
        return TERMINATED
    return 0 if _show(roll, change, args) or args.best_effort else 1


async def _look(args: Namespace) -> Roll:
    async with connect(args) as client:
        roll = await call_roll(client)
        args.home = await checked_home(client, args, "restore")
        await warn_of_unknown(client, args)
        return roll


def _confirmed(roll: Roll, target: Workload | None) -> bool:
    entries = (entry for report in roll.reports for entry in report.spec.daemons if target in (None, entry.workload))
    differing = list(filter(is_changed, entries))
    out = console(stderr=True)
    out.print(
        f"This pauses {target or 'daemonfit'} and resizes up to {count(len(differing), 'pod')} in place, "
        "to their templates' sizes. A pod that needs more than its template gives may be OOM-killed later."
    )
    if unfit := [f"{entry.namespace}/{entry.pod}" for entry in differing if not entry.template_fits]:
        out.print(f"The template's size no longer fits for {some(unfit)}.")
    try:
        return out.input("Restore? (y/N) ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def _outstanding(awaited: Awaited, roll: Roll) -> str | None:
    outcomes = [result.outcome for result in results(roll, awaited)]
    progress = f"{outcomes.count(Outcome.RESTORED)} restored, {outcomes.count(Outcome.UNFINISHED)} under way"
    if silent := unanswered(roll, awaited):
        return f"{progress}, {silent}"
    return progress if Outcome.UNFINISHED in outcomes else None


async def _restore(args: Namespace) -> tuple[Roll, Amendment]:
    if task := asyncio.current_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    async with connect(args) as client:
        pause = Pause(**await terms_of(client, args))
        try:
            change = await set_state(client, args.home, Control.RESTORING, pause)
            roll = await wait(client, args.timeout, partial(_outstanding, change.awaited))
        finally:
            left_paused = await set_state(client, args.home, Control.PAUSED, pause)
    return roll, replace(change, given=left_paused.given)


def _show(roll: Roll, change: Amendment, args: Namespace) -> bool:
    """Whether everything is restored."""
    awaited, undoing = change.awaited, (change.given or Pause()).undoing
    touched = [result for result in results(roll, awaited) if result.outcome != Outcome.UNTOUCHED]
    left = [result for result in touched if result.outcome != Outcome.RESTORED]
    if args.output:
        answers = {"state": Control.PAUSED, "pods": touched} | silent_nodes(roll, awaited)
        print_document(answers | orders_document(change), args.output)
    else:
        lines = [f"Restored {len(touched) - len(left)} of {count(len(touched), 'pod')} that daemonfit had changed."]
        lines += [f"Not restored: {each.namespace}/{each.pod} on {each.node}: {each.message}" for each in left]
        lines += [*told(replace(change, given=None)), *silence(roll, awaited, args.home)]
        lines.append(f"{args.target or 'The fleet'} is paused; {undoing}.")
        console().print(*lines, sep="\n", soft_wrap=True)
    return not left and not roll.silent(awaited)
