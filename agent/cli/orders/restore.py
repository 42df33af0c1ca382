"""`daemonfit restore`: has the agents return pods to their templates' sizes, and leaves them paused."""

import asyncio
import signal
import sys
from argparse import ArgumentParser, Namespace

from msgspec.structs import replace

from agent.cli.kubectl import console
from agent.cli.orders.flags import add_order_arguments, add_reason_argument
from agent.cli.orders.session import describe_amendment, look_up, open_session, show
from agent.insight.orders import differs_from_template
from agent.kube import paths
from agent.kube.decoders.nodes import parse_report
from agent.kube.errors import ApiError
from agent.model.control import Control, Pause
from agent.model.errors import UserError
from agent.model.pod import Workload
from agent.model.report import NodeReport
from agent.model.wording import count, some

TERMINATED = 128 + signal.SIGTERM


def add_arguments(parser: ArgumentParser) -> None:
    add_order_arguments(parser, timeout="2m")
    add_reason_argument(parser)
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask first")
    parser.add_argument("--best-effort", action="store_true", help="exit with 0 even if some pods keep their sizes")


def run(args: Namespace) -> int:
    if not args.yes and not sys.stdin.isatty():
        raise UserError("restore asks first, and there is no terminal; pass --yes")
    try:
        if not args.yes and not _confirmed(asyncio.run(_preview(args)), args.target):
            console(stderr=True).print("Nothing was changed.")
            return 1
        code = asyncio.run(_restore(args))
    except asyncio.CancelledError:
        return TERMINATED
    except ApiError as error:
        if error.status != 404 or not args.best_effort:
            raise
        console(stderr=True).print("daemonfit's CRDs are gone, so nothing can be restored.")
        return 0
    return 0 if args.best_effort else code


async def _preview(args: Namespace) -> list[NodeReport] | None:
    """Returns the reports, unless they take so long that the question is better asked without them."""
    async with open_session(args, "restore") as session:
        await session.warn_of_unknown_target()
        return await look_up(session.client.list(paths.REPORTS, parse_report))


def _confirmed(reports: list[NodeReport] | None, target: Workload | None) -> bool:
    entries = (entry for report in reports or () for entry in report.spec.daemons if target in (None, entry.workload))
    differing = list(filter(differs_from_template, entries))
    pods = "the pods that it changed" if reports is None else f"up to {count(len(differing), 'pod')}"
    out = console(stderr=True)
    out.print(
        f"This pauses {target or 'daemonfit'} and resizes {pods} in place, "
        "to their templates' sizes. A pod that needs more than its template gives may be OOM-killed later."
    )
    if unfit := [f"{entry.namespace}/{entry.pod}" for entry in differing if not entry.template_fits]:
        out.print(f"The template's size no longer fits for {some(unfit)}.")
    try:
        return out.input("Restore? (y/N) ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


async def _restore(args: Namespace) -> int:
    if task := asyncio.current_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    paused = f"{args.target or 'The fleet'} is paused"
    async with open_session(args, "restore") as session:
        # A restore that cannot be watched would end at once, so one report is read to learn whether it can be.
        await look_up(session.client.get(paths.REPORTS, limit=1))
        pause = session.signed(Pause(reason=args.reason), None)
        try:
            try:
                change = await session.give(replace(pause, state=Control.RESTORING))
                if args.yes:
                    await session.warn_of_unknown_target()
                progress = await session.follow(
                    change, args.timeout, f"{pause.subject} is paused and the restore began"
                )
            finally:
                left_paused = await session.give(pause)
        except asyncio.CancelledError:  # Ctrl-C arrives in this way too.
            console(stderr=True).print(f"Interrupted. {paused}; run this again to restore the rest.")
            raise
    lines = [f"Restored {progress.reached} of {count(len(progress.pods), 'pod')} that daemonfit had changed."]
    lines += [f"Not restored: {pod.namespace}/{pod.pod} on {pod.node}: {pod.message}" for pod in progress.fallen_short]
    lines += [
        *describe_amendment(replace(change, given=None)),
        *session.silence(progress),
        f"{paused}; {pause.undoing}.",
    ]
    fields = {"state": Control.PAUSED, "pods": progress.pods}
    return show(replace(change, given=left_paused.given), progress, lines, fields, args.output)
