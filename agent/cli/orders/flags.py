"""The arguments that the commands for the person on call share."""

import os
from argparse import ArgumentParser, ArgumentTypeError

from agent.cli.failures import one_line
from agent.cli.flags import ENV_PREFIX, WithoutVariable, duration, namespace_name
from agent.cli.kubectl import add_cluster_arguments, add_home_argument
from agent.cli.listing import DAEMON_SET
from agent.cli.targets import target
from agent.model.control import MAX_REASON_CHARACTERS
from agent.model.errors import UserError
from agent.model.pod import Workload
from agent.model.quantity import DAY

LONGEST_DAYS = 365
_FORMATS = ("json", "yaml")


def add_order_arguments(parser: ArgumentParser, timeout: str, *, fleet: bool = True) -> None:
    add = parser.add_argument
    whole = "; default: the whole fleet" if fleet else ""
    add("target", nargs="?" if fleet else None, type=target, metavar="NAMESPACE/NAME", help=f"a DaemonSet{whole}")
    add_cluster_arguments(parser, namespaced=False)
    add_home_argument(parser)
    same = "the same; this is not the DaemonSet's namespace"
    add("-n", "--namespace", dest="home", action=WithoutVariable, type=namespace_name, metavar="NAME", help=same)
    add("-o", "--output", action=WithoutVariable, choices=_FORMATS, help="default: text for people")
    add("--timeout", type=duration, default=timeout, metavar="TIME", help="how long to wait (default: %(default)s)")
    # These two variables may be meant for other commands, so they are only suggestions and never an error.
    output = os.environ.get(f"{ENV_PREFIX}OUTPUT")
    parser.set_defaults(output=output if output in _FORMATS else None, possible_home=_possible_home())


def _possible_home() -> str | None:
    """Returns the namespace in the variable, which counts only if daemonfit is found there."""
    try:
        return namespace_name(os.environ.get(f"{ENV_PREFIX}NAMESPACE", ""))
    except ArgumentTypeError:
        return None


def add_time_argument(parser: ArgumentParser, *, required: bool) -> None:
    default = "" if required else " (default: until `daemonfit resume`)"
    parser.add_argument(
        "--for", dest="seconds", type=lifetime, required=required, metavar="TIME", help=f"such as 30m or 2h{default}"
    )


def add_reason_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--reason", type=_reason, default="", metavar="TEXT", help="for `daemonfit status` and the audit log"
    )


def is_a_kind(workload: Workload) -> bool:
    """Tells whether this may be kubectl's `ds/NAME`, which is also a valid NAMESPACE/NAME."""
    return bool(DAEMON_SET.fullmatch(workload.namespace))


def refuse_a_kind(workload: Workload) -> None:
    """Refuses a name under which nothing was found, if its namespace looks like a kind."""
    if is_a_kind(workload):
        raise UserError(f"name the DaemonSet's namespace, not its kind: NAMESPACE/{workload.name}")


def lifetime(text: str) -> float:
    if not 1 <= (seconds := duration(text)) <= LONGEST_DAYS * DAY:
        raise ArgumentTypeError(f"{text!r} is not between 1s and {LONGEST_DAYS}d")
    return seconds


def _reason(text: str) -> str:
    # An argument that is not UTF-8 arrives with surrogates, which JSON cannot hold.
    if len(reason := one_line(text.encode(errors="replace").decode())) > MAX_REASON_CHARACTERS:
        raise ArgumentTypeError(f"it has {len(reason)} characters, and the most is {MAX_REASON_CHARACTERS}")
    return reason
