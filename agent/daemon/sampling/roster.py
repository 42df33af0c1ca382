"""The node's daemons, each with its current pod, its probes and its history."""

import logging
import time

from msgspec.structs import replace

from agent.daemon.clock import Clock
from agent.daemon.daemon_state import Daemon
from agent.daemon.publish.announcer import Announcer
from agent.daemon.sampling.sampler import Sampler
from agent.host.facts import HostReader
from agent.model.node import Host
from agent.model.pod import Pod, Workload
from agent.model.sample import KernelLimits
from agent.sizing.state.record import DaemonRecord
from agent.sizing.usage.history import DAY, HOUR

log = logging.getLogger(__name__)

HISTORY_KEPT = 8 * DAY
ENTRY_KEPT = HOUR
"""How long a DaemonSet without a pod here stays in the report."""


class Roster:
    def __init__(self, sampler: Sampler, host_reader: HostReader, announcer: Announcer) -> None:
        self.daemons: list[Daemon] = []
        """By falling priority, which is the order in which they get room."""
        self.host = Host()
        self.now = time.time()
        """Of the last update. A later reading could lie beyond a jump that the records have not followed yet."""
        self._clock = Clock()
        self._sampler, self._host_reader, self._announcer = sampler, host_reader, announcer

    def restore(self, records: dict[str, DaemonRecord]) -> None:
        self.daemons = [Daemon(Workload(*key.partition("/")[::2]), record) for key, record in records.items()]
        for record in records.values():
            if (ahead := record.seen_at - time.time()) > 0:
                record.shift(-ahead)

    def records(self) -> dict[str, DaemonRecord]:
        return {str(daemon.workload): daemon.record for daemon in self.daemons}

    def update(self, pods: dict[Workload, Pod], running_pods: int, sample: bool) -> None:
        now, jump = self._clock.read()
        self.now = now
        if jump:
            log.warning("the clock was set by %+.0f s", jump)
            for daemon in self.daemons:
                daemon.record.shift(jump)
        if sample:
            self.host = self._host_reader.read()
        known = {daemon.workload: daemon for daemon in self.daemons}
        self.daemons = [known.pop(each) if each in known else Daemon(each, DaemonRecord()) for each in pods]
        for daemon in self.daemons:
            try:
                self._follow(daemon, pods[daemon.workload], running_pods, now, sample)
            except Exception:
                log.exception("cannot sample %s", daemon.workload)
        for daemon in known.values():
            daemon.pod, daemon.probes, daemon.plan, daemon.decision = None, {}, None, None
            absent = now - daemon.record.seen_at
            if absent > ENTRY_KEPT or not (daemon.record.report and daemon.record.report.birth):
                daemon.record.report = None
            if absent < HISTORY_KEPT:
                self.daemons.append(daemon)

    def find_unreported(self, daemon: Daemon) -> None:
        self._sampler.find_unreported(daemon)

    def refresh_available_memory(self) -> None:
        self.host = replace(self.host, memory_available_bytes=self._host_reader.memory_available_bytes())

    def kernel_limits(self, daemon: Daemon, pod: Pod) -> KernelLimits | None:
        return self._sampler.kernel_limits(daemon, pod)

    def _follow(self, daemon: Daemon, pod: Pod, running_pods: int, now: float, sample: bool) -> None:
        if pod.uid != daemon.record.pod_uid:
            daemon.plan = daemon.decision = None
        daemon.pod = pod
        daemon.record.follow(pod, now)
        self._sampler.attach(daemon, pod)
        if sample:
            self._sampler.sample(daemon, pod, self.host, running_pods, now)
        for container, amount in self._sampler.new_kills(daemon, pod, now):
            daemon.kills[container] += 1
            self._announcer.killed(daemon, pod, container, amount)
