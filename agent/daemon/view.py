"""The agent's view of the cluster.

It watches its Node, that node's pods, the policies, its own report and the orders. Templates, LimitRanges, VPAs and the
DaemonSet of a pod that has gone it fetches when it needs them, in tasks that no decision waits for.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from agent.daemon.policies import PolicyMirror
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.nodes import parse_node, parse_report
from agent.kube.decoders.pods import parse_current_template, parse_placement, parse_pod, parse_revision_template
from agent.kube.decoders.policies import parse_limit_range, parse_vpa
from agent.kube.errors import ApiError, jittered_delay
from agent.kube.orders import OrdersMirror
from agent.kube.watch import Mirror
from agent.model.control import Orders
from agent.model.namespace import LimitRule
from agent.model.node import Node
from agent.model.pod import Pod, Workload
from agent.model.policy import Vpa
from agent.model.quantity import RESOURCES, Amounts
from agent.model.report import Grant, NodeReport, Refusal, Sampled
from agent.model.size import Sizes
from agent.sizing.state.template import is_sized_at_birth

PLACED_LIST_SECONDS = 1
PLACED_SECONDS = 30
"""Placed pods count for this long after they were listed, and are listed again before the next growth."""


class ClusterView:
    def __init__(self, client: Client, node_name: str, on_change: Callable[[], None], namespace: str) -> None:
        self.node_name = node_name
        self._client, self._on_change = client, on_change
        self._placed: tuple[float, list[Pod]] = (-math.inf, [])
        self._last_arrival = time.monotonic()
        self._departed: list[Pod] = []
        self._granted: dict[tuple[str, float], float] = {}
        """When each grant arrived, if the agent saw that."""
        named, bound = {"fieldSelector": f"metadata.name={node_name}"}, {"fieldSelector": f"spec.nodeName={node_name}"}
        self.nodes = Mirror(client, paths.NODES, parse_node, params=named, on_change=self._node_changed)
        self.pods = Mirror(client, paths.pods(), parse_pod, params=bound, on_change=self._pod_changed)
        self.policies = PolicyMirror(client, on_change)
        self.reports = Mirror(
            client, paths.REPORTS, parse_report, params=named, on_change=self._answered, optional=True
        )
        self._orders = OrdersMirror(client, namespace, self._changed)
        self.mirrors: tuple[Mirror[Any], ...] = (self.nodes, self.pods, self.policies, self.reports, self._orders)

    async def synced(self) -> None:
        await asyncio.gather(*(mirror.synced.wait() for mirror in self.mirrors))

    @property
    def doubt(self) -> str | None:
        """Says why the free room, or a policy, may not be what this view says."""
        if not all(mirror.healthy for mirror in (self.nodes, self.pods, self.policies, self._orders)):
            return "the API server cannot be followed just now"
        if self.pods.unreadable:
            return f"the node's free room is unknown, because pod {min(self.pods.unreadable)} cannot be read"
        return None

    @property
    def node(self) -> Node | None:
        """Returns None also until its kubelet has said how large it is."""
        node = self.nodes.items.get(self.node_name)
        return node if node and len(node.allocatable) == len(RESOURCES) else None

    @property
    def orders(self) -> Orders:
        return self._orders.orders

    @property
    def report(self) -> NodeReport | None:
        return self.reports.items.get(self.node_name)

    @property
    def running_pods(self) -> int:
        return sum(not pod.finished for pod in self.pods.items.values())

    @property
    def quiet_seconds(self) -> float:
        return time.monotonic() - self._last_arrival

    @property
    def placed(self) -> list[Pod]:
        """Returns the pods that the scheduler had lately chosen this node for, and had yet to bind."""
        listed_at, pods = self._placed
        return pods if time.monotonic() - listed_at < PLACED_SECONDS else []

    async def list_placed(self) -> list[Pod]:
        """Lists the placed pods, just before a daemon grows. A rescue may be waiting, so a slow list is done without.

        The API server has no index for them, and a watch from every node would cost it dearly.
        """
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(PLACED_LIST_SECONDS):
                pods = await self._list_pods(f"status.nominatedNodeName={self.node_name},spec.nodeName=")
                self._placed = time.monotonic(), pods
        return self.placed

    def take_departed(self) -> list[Pod]:
        """Returns the daemons' pods that were deleted since the last call."""
        departed, self._departed = self._departed, []
        return departed

    async def list_bound(self) -> list[Pod]:
        return await self._list_pods(f"spec.nodeName={self.node_name}")

    async def _list_pods(self, selector: str) -> list[Pod]:
        return await self._client.list(paths.pods(), parse_pod, queued=False, fieldSelector=selector)

    def is_sampled(self, pod: Pod) -> bool:
        """Until a coordinator has answered the node's report, nobody can say that the pod is not."""
        return not (self.report and self.report.answered) or self._mark(pod) is not None

    def planned_with(self, pod: Pod, now: float) -> dict[str, Amounts]:
        mark = self._mark(pod)
        return mark.planned if mark and now < mark.until else {}

    def _mark(self, pod: Pod) -> Sampled | None:
        marks = self.report.status.sampled if self.report else ()
        return next((mark for mark in marks if mark.pod_uid == pod.uid), None)

    def answer_for(self, pod: Pod) -> Grant | Refusal | None:
        if self.report is None:
            return None
        answers: list[Grant | Refusal] = [*self.report.status.refusals, *reversed(self.report.status.grants)]
        answer = next((answer for answer in answers if answer.pod_uid == pod.uid), None)
        if isinstance(answer, Grant) and (arrived := self._granted.get(_identity(answer))):
            # The coordinator's clock is not this node's, so a grant's life is counted from its arrival.
            granted_at = time.time() - (time.monotonic() - arrived)
            return replace(answer, expires_at=granted_at + answer.expires_at - answer.granted_at)
        return answer

    def _answered(self, old: NodeReport | None, new: NodeReport | None) -> None:
        before, after = ({_identity(grant) for grant in each.status.grants} if each else set() for each in (old, new))
        self._granted = {grant: arrived for grant, arrived in self._granted.items() if grant in after}
        if old:
            self._granted |= dict.fromkeys(after - before, time.monotonic())
        self._on_change()

    def _changed(self, old: object, new: object) -> None:
        self._on_change()

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and new and old.taints - new.taints:
            self._last_arrival = time.monotonic()  # Pods that the taint kept off are about to come.
        self._on_change()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and old.workload and new is None:
            self._departed.append(old)
        if old is None:
            self._last_arrival = time.monotonic()
        if (
            old is None
            or new is None
            or new.workload
            or (old.finished, old.reserved()) != (new.finished, new.reserved())
        ):
            self._on_change()


def _identity(grant: Grant) -> tuple[str, float]:
    return grant.pod_uid, grant.granted_at


log = logging.getLogger(__name__)


class Tasks:
    """At most one task for each key, so that one slow request delays nothing else."""

    def __init__(self, on_done: Callable[[], None]) -> None:
        self._running: dict[Hashable, asyncio.Task[None]] = {}
        self.wake = on_done
        """Called when a task ends, and by one that has news before that."""

    def __contains__(self, key: Hashable) -> bool:
        return key in self._running

    def start(self, key: Hashable, work: Callable[[], Coroutine[None, None, None]]) -> None:
        if key not in self._running:
            self._running[key] = asyncio.create_task(self._run(key, work))

    async def finish(self, grace: float) -> None:
        if tasks := list(self._running.values()):
            _, late = await asyncio.wait(tasks, timeout=grace)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)

    async def _run(self, key: Hashable, work: Callable[[], Coroutine[None, None, None]]) -> None:
        try:
            await work()
        except Exception:
            log.exception("%s failed", key)
            await asyncio.sleep(5)  # or the next pass would start it again at once
        finally:
            del self._running[key]
        self.wake()


T = TypeVar("T")

OVERDUE_SECONDS = 1
WANTED_SECONDS = 600
"""A DaemonSet without a pod here is looked up again after this long."""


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
        self._wanted: dict[Workload, tuple[bool, float]] = {}
        """Whether each DaemonSet wants a pod here, and when that was looked up."""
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

    def is_wanted(self, workload: Workload) -> bool | None:
        wanted, fetched = self._wanted.get(workload, (False, -math.inf))
        return wanted if time.monotonic() - fetched < WANTED_SECONDS else None

    def keep_answers_about(self, absent: Iterable[Workload]) -> None:
        self._wanted = {workload: self._wanted[workload] for workload in absent if workload in self._wanted}

    def fetch_wanted(self, workload: Workload, node: Node) -> None:
        async def fetch() -> None:
            try:
                wanted = parse_placement(await self._client.get(paths.daemon_set(*workload))).selects(node)
            except ValueError:
                wanted = True
            except ApiError as error:
                if error.status != 404:
                    raise
                wanted = False
            self._wanted[workload] = wanted, time.monotonic()

        self._start(("daemon set", workload), fetch, f"get the DaemonSet {workload}")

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
            for path, parse in _template_sources(workload, pod):
                try:
                    declared = parse(await self._client.get(path))
                    break
                except ValueError as error:
                    log.warning("cannot read the template of %s: %s", workload, error)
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


def _template_sources(workload: Workload, pod: Pod) -> Iterator[tuple[str, Callable[[bytes], Sizes]]]:
    """A DaemonSet adopts revisions along with pods, and they keep the name of the one that made them.

    If none is found, the DaemonSet tells more than a pod that has been resized and has no record of its first size.
    """
    for name in filter(None, (pod.adopted_from, workload.name)):
        yield paths.revision(pod.namespace, f"{name}-{pod.revision}"), parse_revision_template
    if pod.generation > 1 and not is_sized_at_birth(pod):
        yield paths.daemon_set(*workload), parse_current_template


def _keys(workload: Workload) -> tuple[Hashable, Hashable]:
    return ("template", workload), ("namespace", workload.namespace)
