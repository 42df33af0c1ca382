"""What the agent fetches when it needs it, instead of watching: templates, LimitRanges and VPAs."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from agent.daemon.tasks import Tasks
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.pods import parse_revision_template
from agent.kube.decoders.policies import parse_limit_range, parse_vpa
from agent.kube.errors import ApiError, jittered_delay
from agent.model.namespace import LimitRule
from agent.model.pod import Pod, Workload
from agent.model.policy import Vpa
from agent.model.size import Sizes

log = logging.getLogger(__name__)

T = TypeVar("T")

OVERDUE_SECONDS = 1


class NamespaceFacts(Struct, frozen=True):
    rules: tuple[LimitRule, ...]
    vpas: tuple[Vpa, ...]
    fetched: float
    """When both were last listed."""

    @property
    def age(self) -> float:
        return time.monotonic() - self.fetched


_UNKNOWN = NamespaceFacts((), (), -math.inf)


class Lookups:
    def __init__(self, client: Client, tasks: Tasks) -> None:
        self.namespaces: dict[str, NamespaceFacts] = {}
        self._client, self._tasks = client, tasks
        self._declared: dict[str, Sizes] = {}
        """By pod UID."""
        self._failures: dict[Hashable, tuple[int, str]] = {}
        self._overdue: set[Hashable] = set()

    def problem(self, workload: Workload) -> str | None:
        return next((self._failures[key][1] for key in _keys(workload) if key in self._failures), None)

    def is_overdue(self, workload: Workload) -> bool:
        return not self._overdue.isdisjoint(_keys(workload))

    def declared(self, pod: Pod) -> Sizes | None:
        """Other daemon controllers keep no revisions."""
        return self._declared.get(pod.uid) if pod.workload and pod.workload.is_daemon_set else {}

    def keep_templates_of(self, pods: Iterable[Pod | None]) -> None:
        self._declared = {pod.uid: self._declared[pod.uid] for pod in pods if pod and pod.uid in self._declared}

    def fetch_namespace(self, namespace: str) -> None:
        async def fetch() -> None:
            ranges = await self._list(paths.limit_ranges(namespace), parse_limit_range)
            rules = tuple(rule for limit_range in ranges for rule in limit_range.rules)
            # A rescue can use these even if the VPAs' API is down.
            self.namespaces[namespace] = replace(self.namespaces.get(namespace, _UNKNOWN), rules=rules)
            vpas = await self._list(paths.vpas(namespace), parse_vpa)
            self.namespaces[namespace] = NamespaceFacts(rules, tuple(vpas), time.monotonic())

        self._start(("namespace", namespace), fetch, f"list the LimitRanges and VPAs of {namespace}")

    def fetch_declared(self, workload: Workload, pod: Pod) -> None:
        async def fetch() -> None:
            declared: Sizes = {}
            try:
                path = paths.revision(pod.namespace, f"{workload.name}-{pod.revision}")
                declared = parse_revision_template(await self._client.get(path))
            except ValueError as error:
                log.warning("cannot read the template of %s: %s; using its pod's size", workload, error)
            except ApiError as error:
                if error.status != 404:
                    raise
            self._declared[pod.uid] = declared

        self._start(("template", workload), fetch, f"get the template of {workload}")

    def _start(self, key: Hashable, fetch: Callable[[], Awaitable[None]], purpose: str) -> None:
        def tell_overdue() -> None:
            self._overdue.add(key)
            self._tasks.wake()

        async def attempt() -> None:
            timer = asyncio.get_running_loop().call_later(OVERDUE_SECONDS, tell_overdue)
            try:
                await fetch()
            except ApiError as error:
                await self._failed(key, f"cannot {purpose}: {error}", error)
            else:
                self._failures.pop(key, None)
            finally:
                timer.cancel()
                self._overdue.discard(key)

        self._tasks.start(key, attempt)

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
        self._tasks.wake()
        await asyncio.sleep((error.retry_after or 0) + jittered_delay(failures, 1, 60))


def _keys(workload: Workload) -> tuple[Hashable, Hashable]:
    return ("template", workload), ("namespace", workload.namespace)
