"""`daemonfit restore`: has the agents return pods to their templates' sizes, and leaves them paused."""

import asyncio
import signal
import sys
from argparse import ArgumentParser, Namespace

from msgspec.structs import replace

from agent.cli.kubectl import console
from agent.cli.listing import Lister
from agent.cli.orders.flags import add_order_arguments, add_reason_argument
from agent.cli.orders.session import Session, agrees, describe_amendment, look_up, open_session, show
from agent.cli.orders.store import end_orders
from agent.insight.leaving import Dependent, dependents
from agent.insight.orders import Amendment, Progress, differs_from_template
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.fleet import parse_quota
from agent.kube.decoders.nodes import parse_report
from agent.kube.errors import ApiError
from agent.model.control import AnyOrder, Control, Orders, Pause, Pin
from agent.model.errors import UserError
from agent.model.pod import Workload
from agent.model.report import NodeReport
from agent.model.wording import count, some

TERMINATED = 128 + signal.SIGTERM
_AS_BEFORE = "The orders are as they were"
_STOPPED = (
    "Do not uninstall yet. daemonfit goes on working, with its orders as they were. Make room or lower those "
    "templates, and try again. To go on regardless, pass --best-effort or, for Helm, first run "
    "`kubectl -n {home} create configmap daemonfit-uninstall --from-literal=force=true`."
)


def add_arguments(parser: ArgumentParser) -> None:
    add_order_arguments(parser, timeout="2m")
    add_reason_argument(parser)
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask first")
    parser.add_argument("--best-effort", action="store_true", help="exit with 0 even if some pods keep their sizes")
    parser.add_argument(
        "--for-uninstall",
        action="store_true",
        help="fail only if a daemon could not restart without daemonfit, and then put the orders back as they were",
    )


def run(args: Namespace) -> int:
    if args.for_uninstall and args.target:
        raise UserError(f"--for-uninstall is about the whole fleet; leave out {args.target}")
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
        if error.status != 404 or not (args.best_effort or args.for_uninstall):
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
    return agrees("Restore?")


async def _restore(args: Namespace) -> int:
    if task := asyncio.current_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    paused = f"{args.target or 'The fleet'} is paused"
    # Until it is known that an uninstall may go on, daemonfit is staying, and has to be left working.
    undo = args.for_uninstall and not args.best_effort
    async with open_session(args, "restore") as session:
        # A restore that cannot be watched would end at once, so one report is read to learn whether it can be.
        await look_up(session.client.get(paths.REPORTS, limit=1))
        pause, ended = session.signed(Pause(reason=args.reason), None), None
        try:
            try:
                change = await session.give(replace(pause, state=Control.RESTORING))
                # Too many orders are a pause too, which no `resume` of the fleet would end.
                ended = [*change.ended, *(Pause() for each in change.others.pauses if each.unread)]
                if args.yes:
                    await session.warn_of_unknown_target()
                done = "the restore began" if undo else f"{pause.subject} is paused and the restore began"
                progress = await session.follow(change, args.timeout, done)
                pause = replace(pause, restored=True)
                stuck = await _dependents(session.client, progress, required=undo)
                undo = undo and bool(stuck)
            finally:
                if undo and ended is not None:
                    last = await _put_back(session, ended)
                else:
                    last = await session.give(pause)
        except asyncio.CancelledError:  # Ctrl-C arrives in this way too.
            state = _AS_BEFORE if undo and ended is not None else paused
            console(stderr=True).print(f"Interrupted. {state}; run this again to restore the rest.")
            raise
    lines = [f"Restored {progress.reached} of {count(len(progress.pods), 'pod')} that daemonfit had changed."]
    lines += [f"Not restored: {pod.namespace}/{pod.pod} on {pod.node}: {pod.message}" for pod in progress.fallen_short]
    lines += [f"Cannot restart without daemonfit: {p.namespace}/{p.pod} on {p.node}: {p.message}" for p in stuck]
    if undo:
        change = last
        lines += [*session.silence(progress), _STOPPED.format(home=session.home)]
    else:
        lines += [*describe_amendment(replace(change, given=None)), *session.silence(progress)]
        lines.append(f"{paused}; {pause.undoing}.")
        change = replace(change, given=last.given)
    fields = {"state": last.others.control if undo else Control.PAUSED, "pods": progress.pods, "cannotRestart": stuck}
    code = show(change, progress, lines, fields, args.output)
    return int(undo) if args.for_uninstall else code


async def _dependents(client: Client, progress: Progress, *, required: bool) -> list[Dependent]:
    """The quotas are `required` where an uninstall goes by the answer."""
    if not progress.fallen_short:
        return []
    lister = Lister(client, required=required, optional=not required)
    reports = await lister.list(paths.REPORTS, parse_report)
    return dependents(progress, reports, await lister.list(paths.QUOTAS, parse_quota))


async def _put_back(session: Session, ended: list[AnyOrder]) -> Amendment:
    """Gives again the orders that the restore has ended, and ends its own pause if there was none."""
    earlier = [
        each for each in ended if isinstance(each, Pin) or (isinstance(each, Pause) and each.state == Control.PAUSED)
    ]
    if not any(isinstance(each, Pause) for each in earlier):
        last = await end_orders(session.client, session.home, None, None, session.now(), everything=False)
    for order in earlier:
        last = await session.give(order)
    return Amendment(None, None, [], Orders.of([*last.others.all, *([last.given] if last.given else [])]))
