"""Gives the commands kubectl's habits: its flags, its ways to connect to one cluster or several, and its output."""

import asyncio
import math
import os
import sys
from argparse import Action, ArgumentParser, Namespace
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment

from agent import __version__
from agent.cli.failures import describe_failure, one_line, printable
from agent.cli.flags import duration, names, namespace_name
from agent.insight.yaml_text import to_yaml
from agent.kube.client import Client
from agent.kube.credentials import Credentials, from_service_account, has_service_account, own_namespace
from agent.kube.exec_plugin import PluginTerms, TerminalWantedError
from agent.kube.kubeconfig import (
    DEFAULT_KUBECONFIG,
    context_namespace,
    find_kubeconfig,
    from_kubeconfig,
    proxy_from_environment,
    servers_by_context,
)
from agent.kube.retrying_client import RetryingClient
from agent.model.errors import UserError
from agent.model.wording import some

T = TypeVar("T")

FORMAT_VERSION = 1
"""The `format` of JSON and YAML output. It rises when a field is removed or changes its meaning."""

PIPED_WIDTH = 120

AT_ONCE = 16
"""This many contexts are asked side by side."""

PLUGIN_SECONDS = 30.0
"""One of several contexts may take this long to log in, unless it has the terminal."""


def add_cluster_arguments(
    parser: ArgumentParser, *, namespaced: bool = True, default: str = "the context's namespace"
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
    parser.set_defaults(terminal=None)  # `ask_each` puts a lock here, by which the contexts take turns to log in.
    if namespaced:
        add("-n", "--namespace", type=namespace_name, metavar="NAME", help=f"default: {default}")
        add("-A", "--all-namespaces", action="store_true", help="look in every namespace")


def _request_seconds(text: str) -> float:
    return duration(f"{text}s" if text.isdecimal() else text) or math.inf


def add_context_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--contexts", type=names, metavar="A,B", help="several of the kubeconfig's contexts")
    parser.add_argument("--all-contexts", action="store_true", help="every context of the kubeconfig")


def add_output_argument(parser: ArgumentParser, *extra_formats: str) -> None:
    """`args.output` is None for text that people read."""
    parser.add_argument("-o", "--output", choices=("json", "yaml", *extra_formats), help="default: text for people")


def add_home_argument(parser: ArgumentParser) -> None:
    """`args.home` is the namespace that daemonfit is installed in, if stated; see `home_of`."""
    parser.add_argument(
        "--daemonfit-namespace",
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
    """Adds a flag whose value is a list, also when it comes from the environment, which the flag then replaces."""
    parser.add_argument(*flags, type=lambda text: [parse(text)], action=_Repeat, default=[], **options)


@asynccontextmanager
async def connect(args: Namespace) -> AsyncIterator[Client]:
    credentials = await _log_in(args)
    flags = {"user": args.as_user, "uid": args.as_uid, "groups": args.as_group}
    given = {field: value for field, value in flags.items() if value}
    credentials.impersonation = msgspec.structs.replace(credentials.impersonation, **given)
    credentials.impersonation.headers()  # Its error is about the flags, not about the network.
    async with RetryingClient(credentials, f"daemonfit-cli/{__version__}", args.request_timeout) as client:
        yield client


async def _log_in(args: Namespace) -> Credentials:
    """Several contexts log in side by side. Those that need the terminal then take turns, by `args.terminal`."""
    if _uses_service_account(args):
        credentials = from_service_account()
        credentials.proxy = proxy_from_environment(credentials.server)
        return credentials
    load = partial(from_kubeconfig, find_kubeconfig(kubeconfig_of(args)), args.context)
    if args.terminal is None:
        return await asyncio.to_thread(load, PluginTerms())
    seconds = args.request_timeout or PLUGIN_SECONDS
    unattended = PluginTerms(may_prompt=False, seconds=seconds if math.isfinite(seconds) else None)
    with suppress(TerminalWantedError):
        return await asyncio.to_thread(load, unattended)
    async with args.terminal:
        console(stderr=True).print(one_line(f"daemonfit: logging in to {args.context}"), soft_wrap=True)
        return await asyncio.to_thread(load, PluginTerms())


def _uses_service_account(args: Namespace) -> bool:
    """As in kubectl, a kubeconfig's context comes first: a CI job's pod is rarely in the cluster that it manages."""
    if args.kubeconfig or args.context or not has_service_account():
        return False
    return context_namespace(kubeconfig_of(args) or DEFAULT_KUBECONFIG, None) is None


def namespace_of(args: Namespace) -> str | None:
    """Returns the namespace to look in, or None for all."""
    if args.all_namespaces:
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


class Answers(Struct, Generic[T]):
    """Holds the answers and the failures by context, in the order in which the contexts were named."""

    found: dict[str, T]
    failed: dict[str, str]


def has_contexts(args: Namespace) -> bool:
    return bool(args.contexts or args.all_contexts)


def ask_each(args: Namespace, ask: Callable[[Namespace], Awaitable[T]]) -> Answers[T]:
    """Asks every context the same. One that fails does not stop the others, but if all do, that is an error."""
    answers = asyncio.run(_ask_each(args, _contexts(args), ask))
    if not answers.found:
        raise UserError(f"no cluster could be read: {'; '.join(failure_lines(answers.failed))}")
    return answers


def failure_lines(failed: dict[str, str]) -> list[str]:
    return [one_line(f"{context}: {why}") for context, why in failed.items()]


def _contexts(args: Namespace) -> Sequence[str]:
    if sum(map(bool, (args.context, args.contexts, args.all_contexts))) > 1:
        raise UserError("give only one of --context, --contexts and --all-contexts")
    servers = servers_by_context(kubeconfig_of(args) or DEFAULT_KUBECONFIG)
    contexts = args.contexts or list(servers)
    for server in dict.fromkeys(filter(None, map(servers.get, contexts))):
        if len(same := [context for context in contexts if servers.get(context) == server]) > 1:
            line = f"daemonfit: {some(same)} have the same server, which counts once for each"
            console(stderr=True).print(one_line(line), soft_wrap=True)
    return contexts


async def _ask_each(args: Namespace, contexts: Sequence[str], ask: Callable[[Namespace], Awaitable[T]]) -> Answers[T]:
    slots, terminal = asyncio.Semaphore(AT_ONCE), asyncio.Lock()
    # Each login holds a thread, and the few of the default pool also resolve names.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2 * AT_ONCE))

    async def ask_one(context: str) -> T:
        async with slots:
            return await ask(Namespace(**vars(args) | {"context": context, "terminal": terminal}))

    answers: Answers[T] = Answers({}, {})
    results = await asyncio.gather(*map(ask_one, contexts), return_exceptions=True)
    for context, result in zip(contexts, results, strict=True):
        if isinstance(result, BaseException):
            answers.failed[context] = describe_failure(result)
        else:
            answers.found[context] = result
    return answers


class _Console(Console):
    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            yield segment if segment.control else Segment(printable(segment.text), segment.style)

    def on_broken_pipe(self) -> None:
        self.quiet = True
        raise BrokenPipeError


def console(*, stderr: bool = False) -> Console:
    """Strings are shown as they are, less their control characters. Style them with rich.text.Text."""
    piped = not (sys.stderr if stderr else sys.stdout).isatty() and "COLUMNS" not in os.environ
    return _Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=PIPED_WIDTH if piped else None)


def print_document(data: Mapping[str, Any], format: str) -> None:
    """`data` holds plain values or msgspec Structs, and gains the key `format` unless it has one."""
    sys.stdout.write(dump({"format": FORMAT_VERSION, **data}, format))


def dump(data: object, format: str) -> str:
    if format == "yaml":
        return to_yaml(msgspec.json.decode(msgspec.json.encode(data)), allow_unicode=True)
    return msgspec.json.format(msgspec.json.encode(data), indent=2).decode() + "\n"
