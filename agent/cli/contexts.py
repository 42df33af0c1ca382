"""Asks several clusters the same thing, side by side."""

import asyncio
from argparse import ArgumentParser, Namespace
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from msgspec import Struct

from agent.cli.failures import describe_failure, one_line
from agent.cli.flags import names
from agent.cli.kubectl import console, kubeconfig_of
from agent.kube.credentials import DEFAULT_KUBECONFIG
from agent.kube.kubeconfig import servers_by_context
from agent.model.errors import UserError
from agent.model.wording import some

T = TypeVar("T")

AT_ONCE = 16


class Answers(Struct, Generic[T]):
    """Each by context, in the order in which they were named."""

    found: dict[str, T]
    failed: dict[str, str]


def add_context_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--contexts", type=names, metavar="A,B", help="several of the kubeconfig's contexts")
    parser.add_argument("--all-contexts", action="store_true", help="every context of the kubeconfig")


def has_contexts(args: Namespace) -> bool:
    # A program's own Namespace may lack them.
    return bool(getattr(args, "contexts", None) or getattr(args, "all_contexts", False))


def ask_each(args: Namespace, ask: Callable[[Namespace], Awaitable[T]]) -> Answers[T]:
    """A cluster that fails does not stop the others. If all do, that is an error."""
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
