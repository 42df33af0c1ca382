"""`daemonfit pause`: stop resizes and evictions, of one DaemonSet or of all, without a rollout."""

import asyncio
from argparse import ArgumentParser, Namespace

from agent.cli.orders.flags import add_order_arguments, add_reason_argument, add_time_argument
from agent.cli.orders.session import open_session
from agent.model.control import Control, Pause


def add_arguments(parser: ArgumentParser) -> None:
    add_order_arguments(parser, timeout="30s")
    add_time_argument(parser, required=False)
    add_reason_argument(parser)
    parser.add_argument("--keep-rescue", action="store_true", help="still raise a memory limit to prevent a kill")


def run(args: Namespace) -> int:
    return asyncio.run(_pause(args))


async def _pause(args: Namespace) -> int:
    async with open_session(args, "pause") as session:
        change = await session.give(
            session.signed(Pause(reason=args.reason, keep_rescue=args.keep_rescue), args.seconds)
        )
        await session.warn_of_unknown_target()
        return await session.confirm_state(change, Control.PAUSED, args)
