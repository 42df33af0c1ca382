"""How every command takes a DaemonSet: as NAMESPACE/NAME, or by its name where the namespace can be left out."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from agent.cli.flags import namespace_name
from agent.cli.listing import DAEMON_SET, workload_name
from agent.model.errors import UserError
from agent.model.pod import Workload
from agent.model.target import Target

_NAME = r"[a-z0-9]+(?:(?:-+|\.)[a-z0-9]+)*"


def target(text: str) -> Workload:
    """Parses NAMESPACE/NAME. The name of another daemon controller is `kind.group/name`."""
    namespace, _, rest = text.strip().partition("/")
    name = _name(rest, text)
    return Workload(namespace_name(namespace), name)


def loose_target(text: str) -> Target:
    """Also takes NAME and kubectl's ds/NAME. As in kubectl, a word that names a kind is a kind, not a namespace."""
    first, slash, _ = text.strip().partition("/")
    if slash and not is_kind(first):
        return Target(*target(text))
    return Target(None, _name(text.strip(), text))


def is_kind(word: str) -> bool:
    """No namespace has a dot in its name."""
    return bool(DAEMON_SET.fullmatch(word)) or "." in word


def node_name(text: str) -> str:
    if not re.fullmatch(_NAME, text):
        raise ArgumentTypeError(f"{text[:80]!r} is not the name of a node")
    return text


def add_targets_argument(parser: ArgumentParser) -> None:
    """Adds `args.targets`. The command must also have -n and -A."""
    help = "DaemonSets, also as NAME alone; default: all, in every namespace unless -n"
    parser.add_argument("targets", nargs="*", type=loose_target, metavar="NAMESPACE/NAME", help=help)


def namespace_to_read(args: Namespace) -> str | None:
    """Returns the one namespace that has all the targets, since the caller may be allowed to read no other."""
    given: str | None = None if args.all_namespaces else args.namespace
    for each in args.targets:
        if given and each.namespace not in (None, given):
            raise UserError(f"{each} is not in namespace {given}; leave out -n")
    namespaces = {each.namespace for each in args.targets}
    return given or (namespaces.pop() if len(namespaces) == 1 else None)


def _name(qualified: str, text: str) -> str:
    kind, _, name = qualified.rpartition("/")
    name = workload_name(kind, name)
    if not re.fullmatch(f"(?:{_NAME}\\.[a-z0-9]+/|podtemplate/)?{_NAME}", name[:600]):
        raise ArgumentTypeError(f"{text[:80]!r} is not NAMESPACE/NAME, such as logging/fluent-bit")
    return name
