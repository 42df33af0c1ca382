"""Tells people what happens, once per change of state: in audit lines, Kubernetes Events and metrics."""

import asyncio
import logging
import time
from collections import deque
from contextlib import suppress
from typing import Any

from agent.daemon.publish.metrics import Counters
from agent.daemon.sampling.daemon import Daemon
from agent.host.output import LineWriter
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.errors import ApiError
from agent.model.audit import order_lines, policy_fields
from agent.model.control import Orders
from agent.model.decision import Evict, Hold, Resize
from agent.model.harm import Harm, HarmRecord, describe_harms
from agent.model.pod import Pod
from agent.model.quantity import MEMORY, describe_quantity, format_quantity
from agent.model.reason import ROUTINE, Reason
from agent.model.size import Sizes, changes, describe_changes
from agent.model.wire import format_time, to_wire
from agent.sizing.state.pod_state import SentResize

log = logging.getLogger(__name__)

QUEUED_EVENTS = 50
PAUSE_SECONDS = 0.2
MESSAGE_CHARACTERS = 1000
REPEAT_SECONDS = 600


class EventWriter:
    """Best effort: the audit log is the record. What a pod repeats within ten minutes becomes one later Event."""

    def __init__(self, client: Client, node: str) -> None:
        self._client, self._node = client, node
        self._queue: asyncio.Queue[dict[str, Any]] = asyncio.Queue(QUEUED_EVENTS)
        self._repeats: dict[tuple[str, str, str], dict[str, Any] | None] = {}

    def add(self, pod: Pod, kind: str, reason: str, message: str, cause: str = "") -> None:
        now = format_time(time.time())
        subject = {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
        event = {
            "metadata": {"generateName": f"{pod.name}-", "namespace": pod.namespace},
            "involvedObject": subject,
            "type": kind,
            "reason": reason,
            "message": message[:MESSAGE_CHARACTERS],
            "source": {"component": "daemonfit", "host": self._node},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        if (key := (pod.uid, reason, cause)) not in self._repeats:
            self._send(key, event)
        elif held := self._repeats[key]:
            self._repeats[key] = event | {"firstTimestamp": held["firstTimestamp"], "count": held["count"] + 1}
        else:
            self._repeats[key] = event

    def _send(self, key: tuple[str, str, str], event: dict[str, Any] | None) -> None:
        if event is None:
            del self._repeats[key]
            return
        self._repeats[key] = None
        asyncio.get_running_loop().call_later(REPEAT_SECONDS, lambda: self._send(key, self._repeats[key]))
        with suppress(asyncio.QueueFull):
            self._queue.put_nowait(event)

    async def run(self) -> None:
        while True:
            event = await self._queue.get()
            try:
                await self._client.post(paths.events(event["metadata"]["namespace"]), event)
            except ApiError as error:
                log.warning("cannot write the Event %s: %s", event["reason"], error)
            await asyncio.sleep(PAUSE_SECONDS)


RECENT_LINES = 50


class Announcer:
    def __init__(self, node: str, out: LineWriter, events: EventWriter, counters: Counters, dry_run: bool) -> None:
        self.recent: deque[dict[str, Any]] = deque(maxlen=RECENT_LINES)
        self._node, self._out, self._events, self._counters, self._dry_run = node, out, events, counters, dry_run

    def lifecycle(self, event: str, message: str) -> None:
        self._write(event, "", "", event.capitalize(), message, {}, {})

    def orders_changed(self, before: Orders, after: Orders) -> None:
        for line in order_lines(before, after, time.time()):
            if line.order.node in ("", self._node):
                self._write(line.event, line.order.namespace, "", line.reason, line.message, {}, {}, **line.fields)

    def holding(self, daemon: Daemon, pod: Pod, hold: Hold, recommended: Sizes) -> None:
        if hold.reason != Reason.RESIZING and self._is_news(daemon, hold.reason):
            sizes = pod.sizes_in_force
            self._line("hold", daemon, pod, hold.reason, hold.message, sizes, sizes, recommended=to_wire(recommended))
            if hold.reason not in ROUTINE:
                self._event(daemon, pod, "Warning", hold.reason, hold.message)

    def pretending(self, daemon: Daemon, pod: Pod, decision: Resize | Evict) -> None:
        """In a dry run the size never moves, so the same decision comes again and again."""
        moves = [(c.container, c.resource, c.kind, c.after > c.before) for c in changes(pod.spec_sizes, decision.sizes)]
        if self._is_news(daemon, f"{decision.reason} {moves}"):
            event = "would-resize" if isinstance(decision, Resize) else "would-evict"
            self._line(event, daemon, pod, decision.reason, decision.message, pod.spec_sizes, decision.sizes)

    def resizing(self, daemon: Daemon, pod: Pod, resize: Resize, after: Sizes) -> None:
        daemon.record.announced = ""
        event = "take-back" if resize.takes_back else "resize"
        self._line(event, daemon, pod, resize.reason, resize.message, pod.spec_sizes, after, notes=daemon.notes)
        self._counters.resizes.labels(*daemon.workload, resize.reason).inc()
        if resize.takes_back:
            self._event(daemon, pod, "Warning", resize.reason, resize.message)

    def resized_after_all(self, daemon: Daemon, pod: Pod, sent: SentResize) -> None:
        daemon.record.announced = ""
        message = f"a patch that got no answer went through: {describe_changes(sent.before, sent.after)}"
        self._line("take-back" if sent.undoes else "resize", daemon, pod, sent.reason, message, sent.before, sent.after)
        self._counters.resizes.labels(*daemon.workload, sent.reason).inc()

    def raised_by_others(self, daemon: Daemon, pod: Pod, before: Sizes, until: float) -> None:
        daemon.record.announced = ""
        moves = describe_changes(before, pod.spec_sizes)
        message = f"resized by hand or by another tool: {moves}; what was raised stands until {format_time(until)}"
        self._line("manual-resize", daemon, pod, Reason.GROW, message, before, pod.spec_sizes)

    def verified(self, daemon: Daemon, pod: Pod, resize: SentResize) -> None:
        message = describe_changes(resize.before, resize.after)
        seconds = round(time.time() - resize.time, 3)
        self._line("verified", daemon, pod, resize.reason, message, resize.before, resize.after, seconds=seconds)
        self._event(daemon, pod, "Normal", "Resized", f"{resize.reason}: {message}", resize.reason)

    def evicting(self, daemon: Daemon, pod: Pod, evict: Evict) -> None:
        self._line("evict", daemon, pod, evict.reason, evict.message, pod.sizes_in_force, evict.sizes)
        self._counters.evictions.labels(*daemon.workload, evict.reason).inc()
        self._event(daemon, pod, "Normal", "EvictedForResize", evict.message)

    def killed(self, daemon: Daemon, pod: Pod, container: str, amount: int) -> None:
        message = f"{container} ran out of memory at {describe_quantity(MEMORY, amount)}"
        self._line("kill", daemon, pod, Reason.OOM_KILLED, message, pod.sizes_in_force, pod.sizes_in_force)

    def harmed(self, daemon: Daemon, pod: Pod, harm: HarmRecord) -> None:
        """A kill and a disruption have lines of their own, and throttling would fill the log."""
        flags = (str(flag).lower() for flag in (harm.sized, harm.suspect))
        self._counters.harms.labels(*daemon.workload, harm.kind, *flags).inc(harm.count)
        if harm.kind not in (Harm.OOM_KILL, Harm.DISRUPTION, Harm.THROTTLED):
            message, sizes = describe_harms({harm.kind: harm.count}), pod.sizes_in_force
            self._line("harm", daemon, pod, harm.kind, message, sizes, sizes, suspect=harm.suspect)

    def _is_news(self, daemon: Daemon, state: str) -> bool:
        known, daemon.record.announced = daemon.record.announced, state
        return known != state

    def _event(self, daemon: Daemon, pod: Pod, kind: str, reason: str, message: str, cause: str = "") -> None:
        if (daemon.policy or daemon.directive.pin or daemon.record.unpinned) and not self._dry_run:
            self._events.add(pod, kind, reason, message, cause)

    def _line(
        self, event: str, daemon: Daemon, pod: Pod, reason: str, message: str, before: Sizes, after: Sizes, **more: Any
    ) -> None:
        order = daemon.directive.pin or daemon.directive.pause
        more = {"daemonSet": daemon.workload.name, "podUid": pod.uid} | policy_fields(daemon.policy) | more
        more |= {"order": order.id} if order and order.id else {}
        more |= {} if event == "verified" else {"evidence": _evidence(daemon)}
        self._write(event, pod.namespace, pod.name, reason, message, before, after, **more)

    def _write(
        self, event: str, namespace: str, pod: str, reason: str, message: str, before: Sizes, after: Sizes, **more: Any
    ) -> None:
        line = {"time": format_time(time.time()), "event": event, "namespace": namespace, "pod": pod, "reason": reason}
        line |= {"message": message, "before": to_wire(before), "after": to_wire(after), "node": self._node}
        line |= {name: value for name, value in more.items() if value != []}
        self.recent.append(line)
        self._out.write_json(line)


def _evidence(daemon: Daemon) -> dict[str, Any]:
    """Returns the evidence by container and resource. What is not known is left out."""
    evidence: dict[str, Any] = {}
    for name, history in daemon.record.containers.items():
        for resource, advice in (daemon.plan.advice.get(name, {}) if daemon.plan else {}).items():
            amounts = {"seen": advice.seen, "peak": advice.peak}
            if resource == MEMORY:
                amounts |= {"inUse": history.need_bytes, "lastKill": history.kill.amount if history.kill else None}
            rules = {"rule": advice.rule, "limitRule": advice.limit_rule, "observedSeconds": advice.observed_seconds}
            known = {key: format_quantity(resource, amount) for key, amount in amounts.items() if amount}
            evidence.setdefault(name, {})[str(resource)] = rules | known
    return evidence
