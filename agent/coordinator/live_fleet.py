"""The fleet as the coordinator keeps it. It changes on the event loop only; a thread gets a snapshot."""

import asyncio
from collections.abc import Iterable
from copy import copy

from msgspec.structs import asdict, replace

from agent.fleet.birth.recovery import WITHDRAWAL_SECONDS, is_unplaced
from agent.fleet.samples import SampleLog
from agent.fleet.state import Fleet
from agent.model.pod import Pod, Workload
from agent.model.report import DaemonReport, NodeReport


class LiveFleet(Fleet, frozen=True, kw_only=True):
    unplaced: dict[tuple[str | None, Workload | None], float] = {}
    entries: dict[Workload, dict[str, DaemonReport]] = {}

    def index(self, old: NodeReport | None, new: NodeReport | None) -> None:
        """Keeps `entries` in step with a report that has come, changed or gone."""
        kept = {entry.workload: entry for entry in reversed(new.spec.daemons)} if new else {}
        if new:
            for workload, entry in kept.items():
                self.entries.setdefault(workload, {})[new.name] = entry
        if old:
            for workload in {entry.workload for entry in old.spec.daemons} - kept.keys():
                del self.entries[workload][old.name]
                if not self.entries[workload]:
                    del self.entries[workload]

    def note_departure(self, pod: Pod, now: float) -> None:
        """A node without a report has nowhere to keep a withdrawal, so each replica remembers for itself."""
        if is_unplaced(pod):
            for key in [key for key, at in self.unplaced.items() if now - at >= WITHDRAWAL_SECONDS]:
                del self.unplaced[key]
            self.unplaced[pod.node, pod.workload] = now

    def adopt(self, samples: SampleLog) -> None:
        self.samples.lows.clear()
        self.samples.lows.update(samples.lows)

    async def snapshot(self, workloads: Iterable[Workload], breath_seconds: float) -> Fleet:
        """With the `entries` of these DaemonSets, copied one at a time so that no webhook call waits for them all."""
        entries = {}
        for workload in workloads:
            entries[workload] = dict(self.entries.get(workload, {}))
            await asyncio.sleep(breath_seconds)
        # The records in the mappings never change, and so can be shared.
        copies = {name: copy(value) for name, value in asdict(self).items()}
        return replace(Fleet(**copies), entries=entries, samples=SampleLog(dict(self.samples.lows)))
