"""kubectl's habits, shared by the commands that people run against a cluster."""

import asyncio
import math
import os
import sys
from argparse import Action, ArgumentParser, Namespace
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import msgspec
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment

from agent import __version__
from agent.cli.failures import one_line, printable
from agent.cli.flags import duration, namespace_name
from agent.kube.client import Client
from agent.kube.credentials import (
    DEFAULT_KUBECONFIG,
    Credentials,
    find_kubeconfig,
    from_service_account,
    has_service_account,
    own_namespace,
)
from agent.kube.exec_plugin import PluginTerms, TerminalWantedError
from agent.kube.kubeconfig import context_namespace, from_kubeconfig, proxy_from_environment
from agent.kube.retrying_client import RetryingClient
from agent.model.errors import UserError

FORMAT_VERSION = 1
"""The `format` of JSON and YAML output. It rises when a field is removed or changes its meaning."""

PIPED_WIDTH = 120

PLUGIN_SECONDS = 30.0
"""How long one of several contexts may take to log in, unless it has the terminal."""


def add_cluster_arguments(
    parser: ArgumentParser, namespaced: bool = True, default: str = "the context's namespace"
) -> None:
    add = parser.add_argument
    add("--kubeconfig", metavar="FILE", help="default: $KUBECONFIG or ~/.kube/config")
    add("--context", metavar="NAME", help="the kubeconfig's context to use")
    # `export --as` is a format, and so is DAEMONFIT_AS.
    as_in_kubectl = [] if "--as" in parser._option_string_actions else ["--as"]
    add("--as-user", *as_in_kubectl, metavar="USER", help="act as this user or service account")
    add_repeatable_argument(parser, "--as-group", parse=str, metavar="GROUP", help="and in this group; repeatable")
    add("--as-uid", metavar="UID", help="and with this UID")
    add("--request-timeout", type=_request_seconds, metavar="TIME", help="for each request, or 0 for no limit")
    if namespaced:
        add("-n", "--namespace", type=namespace_name, metavar="NAME", help=f"default: {default}")
        add("-A", "--all-namespaces", action="store_true", help="look in every namespace")


def _request_seconds(text: str) -> float:
    return duration(f"{text}s" if text.isdecimal() else text) or math.inf


def add_output_argument(parser: ArgumentParser, *extra_formats: str) -> None:
    """`args.output` is None for text that people read."""
    parser.add_argument("-o", "--output", choices=("json", "yaml", *extra_formats), help="default: text for people")


def add_home_argument(parser: ArgumentParser, *flags: str) -> None:
    """`args.home` is the namespace that daemonfit is installed in, if stated; see `home_of`."""
    parser.add_argument(
        *(flags or ["--daemonfit-namespace"]),
        dest="home",
        type=namespace_name,
        metavar="NAME",
        help="where daemonfit is installed (default: it is looked for)",
    )


class _Repeat(Action):
    def __call__(self, parser: ArgumentParser, args: Namespace, values: Any, flag: str | None = None) -> None:
        earlier = getattr(args, self.dest)
        setattr(args, self.dest, values if earlier is self.default else earlier + values)


def add_repeatable_argument(
    parser: ArgumentParser, *flags: str, parse: Callable[[str], object], **options: Any
) -> None:
    """Its value is a list, also when it comes from the environment, which the flag then replaces."""
    parser.add_argument(*flags, type=lambda text: [parse(text)], action=_Repeat, default=[], **options)


@asynccontextmanager
async def connect(args: Namespace) -> AsyncIterator[Client]:
    credentials = await _log_in(args)
    # A program's own Namespace may lack these flags.
    flags = {"user": "as_user", "uid": "as_uid", "groups": "as_group"}
    given = {field: value for field, flag in flags.items() if (value := getattr(args, flag, None))}
    credentials.impersonation = msgspec.structs.replace(credentials.impersonation, **given)
    credentials.impersonation.headers()  # Its error is about the flags, not about the network.
    seconds = getattr(args, "request_timeout", None)
    async with RetryingClient(credentials, f"daemonfit-cli/{__version__}", seconds) as client:
        yield client


async def _log_in(args: Namespace) -> Credentials:
    """Several contexts log in side by side. Those that need the terminal then take turns, by `args.terminal`."""
    if _uses_service_account(args):
        credentials = from_service_account()
        credentials.proxy = proxy_from_environment(credentials.server)
        return credentials
    load = partial(from_kubeconfig, find_kubeconfig(kubeconfig_of(args)), args.context)
    if (terminal := getattr(args, "terminal", None)) is None:
        return await asyncio.to_thread(load, PluginTerms())
    seconds = getattr(args, "request_timeout", None) or PLUGIN_SECONDS
    unattended = PluginTerms(may_prompt=False, seconds=seconds if math.isfinite(seconds) else None)
    with suppress(TerminalWantedError):
        return await asyncio.to_thread(load, unattended)
    async with terminal:
        console(stderr=True).print(one_line(f"daemonfit: logging in to {args.context}"), soft_wrap=True)
        return await asyncio.to_thread(load, PluginTerms())


def _uses_service_account(args: Namespace) -> bool:
    """As in kubectl, only where no kubeconfig chooses a context: a CI job's pod is rarely in the cluster it manages."""
    if args.kubeconfig or args.context or not has_service_account():
        return False
    return context_namespace(kubeconfig_of(args) or DEFAULT_KUBECONFIG, None) is None


def namespace_of(args: Namespace) -> str | None:
    """None stands for every namespace."""
    if getattr(args, "all_namespaces", False):
        return None
    given: str | None = args.namespace
    return given or _default_namespace(args) or "default"


def kubeconfig_of(args: Namespace) -> str | None:
    return args.kubeconfig or os.environ.get("KUBECONFIG") or None


def _default_namespace(args: Namespace) -> str | None:
    try:
        if _uses_service_account(args):
            return own_namespace()
        return context_namespace(kubeconfig_of(args) or DEFAULT_KUBECONFIG, args.context)
    except UserError:  # `connect` explains what is wrong with the file.
        return None


class _Console(Console):
    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            yield segment if segment.control else Segment(printable(segment.text), segment.style)

    def on_broken_pipe(self) -> None:
        self.quiet = True
        raise BrokenPipeError


def console(stderr: bool = False) -> Console:
    """Strings are shown as they are, less their control characters. Style them with rich.text.Text."""
    piped = not (sys.stderr if stderr else sys.stdout).isatty() and "COLUMNS" not in os.environ
    return _Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=PIPED_WIDTH if piped else None)


def print_document(data: Mapping[str, Any], format: str) -> None:
    """`data` holds plain values or msgspec Structs, and gains the key `format` unless it has one."""
    sys.stdout.write(dump({"format": FORMAT_VERSION, **data}, format))


def dump(data: object, format: str) -> str:
    if format == "yaml":
        return msgspec.yaml.encode(msgspec.json.decode(msgspec.json.encode(data))).decode()
    return msgspec.json.format(msgspec.json.encode(data), indent=2).decode() + "\n"
