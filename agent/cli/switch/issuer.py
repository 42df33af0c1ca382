"""Where an order goes, whom it is about, who gives it, and when."""

import asyncio
import time
from argparse import Namespace
from typing import Any

from agent.cli.home import DEFAULT_HOME, home_of, installs
from agent.cli.listing import Lister, list_daemon_sets
from agent.cli.switch.flags import refuse_a_kind
from agent.kube.client import Client
from agent.kube.decoding import Shape, decode, read_time
from agent.kube.errors import ApiError
from agent.model.daemon_set import DaemonSet
from agent.model.errors import UserError
from agent.model.pod import Workload
from agent.model.wording import some

SELF_REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
LOOK_SECONDS = 5
"""A look-up that an order can do without must not hold it up."""
SKEW_SECONDS = 5
"""The API server tells its time in whole seconds, so a clock that is this near to it is the better one."""


class _User(Shape, frozen=True):
    username: str = ""


class _Status(Shape, frozen=True):
    user_info: _User = _User()


class _Created(Shape, frozen=True):
    creation_timestamp: str | None = None


class _Review(Shape, frozen=True):
    metadata: _Created = _Created()
    status: _Status = _Status()


async def checked_home(client: Client, args: Namespace, command: str) -> str:
    """An order in any other namespace would be followed by nobody."""
    try:
        async with asyncio.timeout(LOOK_SECONDS):
            if not args.home or await installs(client, args.home) != []:
                return await home_of(client, args)
    except (ApiError, TimeoutError):
        return str(args.home or DEFAULT_HOME)  # The brake must work while lists fail.
    elsewhere = await installs(client)
    raise UserError(
        f"daemonfit is not installed in namespace {args.home}{f' but in {some(elsewhere)}' if elsewhere else ''}; "
        f"-n says where it is installed, and one DaemonSet is named as in "
        f"`daemonfit {command} {args.target or f'{args.home}/NAME'}`"
    )


async def terms_of(client: Client, args: Namespace) -> dict[str, Any]:
    """The fields that every order has. Its times are the cluster's, since the nodes' clocks will end it."""
    by, now = "", time.time()
    try:
        review = decode(await asyncio.wait_for(client.post(SELF_REVIEWS, {}), LOOK_SECONDS), _Review)
        by, told = review.status.user_info.username, read_time(review.metadata.creation_timestamp, "time")
        now = told if told and abs(told - now) > SKEW_SECONDS else now
    except (ApiError, TimeoutError, ValueError):
        pass  # The brake must work for a caller whom the API does not name.
    namespace, name = args.target or ("", "")
    until = args.seconds and now + args.seconds
    named = {"namespace": namespace, "daemon_set": name, "node": args.node or ""}
    return named | {"reason": args.reason, "by": by, "since": now, "until": until}


async def find_target(client: Client, workload: Workload) -> DaemonSet | str:
    """Or why it was not found."""
    try:
        known = await asyncio.wait_for(list_daemon_sets(Lister(client), workload.namespace), LOOK_SECONDS)
    except (ApiError, TimeoutError) as error:
        refuse_a_kind(workload)
        return f"cannot check that {workload} exists: {str(error) or 'no answer'}"
    if found := next((each for each in known if each.workload == workload), None):
        return found
    refuse_a_kind(workload)
    others = f" ({workload.namespace} has {some(each.workload.name for each in known)})" if known else ""
    return f"there is no DaemonSet {workload}{others}"
