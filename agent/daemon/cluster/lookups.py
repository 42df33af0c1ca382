"""What the agent fetches when it needs it, instead of watching: templates, LimitRanges and VPAs."""

import asyncio
import logging
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec import Struct

from agent.daemon.tasks import Tasks
from agent.kube import paths
from agent.kube.backoff import jittered_delay
from agent.kube.client import ApiError, Client
from agent.kube.decoders.namespaces import parse_limit_range
from agent.kube.decoders.pods import parse_revision_template
from agent.kube.decoders.policies import parse_vpa
from agent.model.namespace import LimitRule
from agent.model.pod import TEMPLATE_ANNOTATION, Pod, Workload
from agent.model.policy import Vpa
from agent.model.size import Size, Sizes
from agent.model.wire import from_wire
from agent.sizing.state.record import DaemonRecord

log = logging.getLogger(__name__)

T = TypeVar("T")


class NamespaceFacts(Struct, frozen=True):
    rules: tuple[LimitRule, ...]
    vpas: tuple[Vpa, ...]
    fetched: float

    @property
    def age(self) -> float:
        return time.monotonic() - self.fetched


class Lookups:
    def __init__(self, client: Client, tasks: Tasks) -> None:
        self.namespaces: dict[str, NamespaceFacts] = {}
        self._client, self._tasks = client, tasks
        self._failures: dict[Hashable, tuple[int, str]] = {}

    def problem(self, workload: Workload) -> str | None:
        failure = self._failures.get(("template", workload)) or self._failures.get(("namespace", workload.namespace))
        return failure[1] if failure else None

    def fetch_namespace(self, namespace: str) -> None:
        async def fetch() -> None:
            try:
                ranges = await self._list(paths.limit_ranges(namespace), parse_limit_range)
                vpas = await self._list(paths.vpas(namespace), parse_vpa)
            except ApiError as error:
                await self._failed(key, f"cannot list the LimitRanges and VPAs of {namespace}: {error}", error)
                return
            rules = tuple(rule for limit_range in ranges for rule in limit_range.rules)
            self.namespaces[namespace] = NamespaceFacts(rules, tuple(vpas), time.monotonic())
            self._failures.pop(key, None)

        key = ("namespace", namespace)
        self._tasks.start(key, fetch)

    def fetch_template(self, workload: Workload, pod: Pod, record: DaemonRecord) -> None:
        async def fetch() -> None:
            declared: Sizes = {}
            try:
                path = paths.revision(pod.namespace, f"{workload.name}-{pod.revision}")
                declared = parse_revision_template(await self._client.get(path))
            except ValueError as error:
                log.warning("cannot read the template of %s: %s; using its pod's size", workload, error)
            except ApiError as error:
                if error.status != 404:
                    await self._failed(key, f"cannot get the template of {workload}: {error}", error)
                    return
            self._failures.pop(key, None)
            if record.revision == pod.revision:
                record.template = template_of(pod, declared)

        key = ("template", workload)
        if workload.is_daemon_set:
            self._tasks.start(key, fetch)
        else:
            record.template = pod.spec_sizes

    async def _list(self, path: str, parse: Callable[[bytes], T]) -> list[T]:
        try:
            return await self._client.list(path, parse, resourceVersion="0")
        except ApiError as error:
            if error.status == 404:
                return []
            raise

    async def _failed(self, key: Hashable, message: str, error: ApiError) -> None:
        failures = self._failures.get(key, (0, ""))[0] + 1
        self._failures[key] = (failures, message)
        log.warning("%s", message)
        await asyncio.sleep((error.retry_after or 0) + jittered_delay(failures, 1, 60))


def template_of(pod: Pod, declared: Sizes) -> Sizes:
    """What admission added to the declared sizes, such as LimitRange defaults or a sidecar, counts as template."""
    created = pod.spec_sizes
    if pod.generation > 1:
        # A resize may have added requests, but never adds a limit.
        created = {name: Size(limits=size.limits) if name in declared else size for name, size in created.items()}
    with suppress(KeyError, ValueError, RecursionError):
        created |= from_wire(msgspec.json.decode(pod.annotations[TEMPLATE_ANNOTATION]), Sizes)
    sizes: Sizes = {}
    for name in pod.spec_sizes:
        given = declared.get(name, Size())
        sizes[name] = Size(created[name].requests | given.requests, created[name].limits | given.limits)
    return sizes
