"""Parts of the node agent that decided for themselves, or knew one pod for each DaemonSet."""

from collections.abc import Iterable

from msgspec.structs import asdict, replace

from agent.compat import record
from agent.daemon.cluster import lookups, view
from agent.daemon.daemon_state import Daemon
from agent.daemon.sampling import roster
from agent.model.decision import Decision
from agent.model.pod import Pod, Workload
from agent.model.report import DaemonReport
from agent.sizing import entries
from agent.sizing.constraints.room import Ledger
from agent.sizing.decide import Plan
from agent.sizing.situation import Situation
from agent.sizing.state.record import DaemonRecord
from agent.sizing.state.stored import store
from agent.sizing.state.succession import pair_up
from agent.sizing.state.template import template_of


class ClusterView(view.ClusterView):
    def daemon_pods(self) -> dict[Workload, Pod]:
        pairings = pair_up((), self.pods.items.values(), 0)
        return {each.workload: each.pod for each in pairings if each.pod and not each.outgoing}


class Roster(roster.Roster):
    def update(self, pods: dict[Workload, Pod], running_pods: int, sample: bool) -> None:
        self.follow(pods.values(), running_pods, sample)
        for daemon in self.daemons:
            if isinstance(daemon.record, DaemonRecord):
                daemon.record = record.DaemonRecord(**asdict(store(daemon.record)))  # type: ignore[assignment]


class Lookups(lookups.Lookups):
    def fetch_template(self, workload: Workload, pod: Pod, record: DaemonRecord) -> None:
        def take(_: object) -> None:
            if (declared := self.declared(pod)) is not None and record.revision == pod.revision:
                record.template = template_of(pod, declared)

        if workload.is_daemon_set:
            self.fetch_declared(workload, pod)
            self._tasks._running["template", workload].add_done_callback(take)
        else:
            record.template = pod.spec_sizes


def entry_for(daemon: Daemon, situation: Situation, plan: Plan, decision: Decision, dry_run: bool) -> DaemonReport:
    return entries.entry_of(daemon.workload, replace(situation, dry_run=dry_run), plan, decision)


def share_out_rest(daemons: Iterable[Daemon], ledger: Ledger) -> None:
    for daemon in daemons:
        daemon.record.report = entries.with_room_for_a_surge(daemon.record, ledger)


def keep_room(daemon: Daemon, ledger: Ledger) -> None:
    daemon.record.report = entries.with_room_kept(daemon.record, daemon.pod, ledger)
