"""Gathers what a pass over the node needs, and carries out its commands. Requests to the API go out as tasks."""

import logging
import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from agent.daemon.actuator import Actuator
from agent.daemon.publish.announcer import Announcer
from agent.daemon.sampling.daemon import Daemon
from agent.daemon.sampling.roster import Roster
from agent.daemon.view import ClusterView, Lookups, Tasks
from agent.model.control import Control, Orders
from agent.model.decision import Evict, Hold, Resize
from agent.model.node import Node
from agent.model.pod import Pod
from agent.model.policy import without_net
from agent.model.quantity import Amounts
from agent.model.report import NodeReserve, ReportSpec
from agent.model.sample import KernelLimits
from agent.model.settings import Settings
from agent.sizing.decide.explain import notes
from agent.sizing.node_pass import DaemonView, NodeView, Turn, node_pass
from agent.sizing.room import Vacancies
from agent.sizing.split import Split, split_requests
from agent.sizing.step import Command, Freshness, LookUp, RaisedByOthers, Verified, WentThrough


@dataclass(frozen=True, kw_only=True)
class AgentOptions:
    node_name: str
    cgroup_root: Path
    state_dir: Path
    kubeconfig: str | None = None
    listen: tuple[str | None, int] = ("127.0.0.1", 9642)
    settings: Settings = Settings()  # noqa: RUF009 (frozen)
    dry_run: bool = False
    namespace: str = "daemonfit"
    max_daemon_share: float | None = None
    spend_requested_memory: bool = False
    has_coordinator: bool = True


log = logging.getLogger(__name__)


class Reconciler:
    def __init__(
        self,
        options: AgentOptions,
        view: ClusterView,
        roster: Roster,
        lookups: Lookups,
        tasks: Tasks,
        actuator: Actuator,
        announcer: Announcer,
    ) -> None:
        self._options, self._view, self._roster, self._lookups = options, view, roster, lookups
        self._tasks, self._actuator, self._announcer = tasks, actuator, announcer
        self.free: Amounts = {}
        self.reserve: NodeReserve | None = None
        self._acknowledged = Control.RUNNING
        self._acknowledged_orders: tuple[str, ...] = ()
        self._announced = Orders()
        self._vacancies = Vacancies()

    def run(self, node: Node) -> ReportSpec:
        daemons = self._roster.daemons
        if (orders := self._view.orders) != self._announced:
            self._announcer.orders_changed(self._announced, orders)
            self._announced = orders
        self._lookups.keep_templates_of(daemon.pod for daemon in daemons if daemon.record.template is None)
        self._lookups.keep_answers_about(daemon.workload for daemon in daemons if daemon.pod is None)
        result = node_pass(self._node_view(node), [self._daemon_view(daemon) for daemon in daemons])
        for daemon, turn in zip(daemons, result.turns, strict=True):
            try:
                self._follow(daemon, turn)
            except Exception:
                log.exception("cannot decide about %s", daemon.workload)
        self.free, self._acknowledged = result.free, Control(result.report.control)
        self._acknowledged_orders, self._vacancies = result.report.orders, result.vacancies
        self.reserve = result.report.node.reserve
        return result.report

    def splits(self, daemon: Daemon) -> dict[str, Split]:
        """Returns need and reserve by container. They are worked out when somebody looks, and not in every pass."""
        entry, pod = daemon.record.report, daemon.pod
        if entry is None or pod is None or entry.pod_uid != pod.uid:
            return {}
        facts = self._lookups.namespaces.get(pod.namespace)
        return split_requests(entry, pod, daemon.policy, facts.rules if facts else ())

    def _node_view(self, node: Node) -> NodeView:
        view, options = self._view, self._options
        policies = view.policies.of({daemon.workload for daemon in self._roster.daemons})
        return NodeView(
            now=self._roster.now,
            node=node,
            pods=view.pods.items.values(),
            policies=policies if options.has_coordinator else list(map(without_net, policies)),
            host=self._roster.host,
            quiet_seconds=view.quiet_seconds,
            acknowledged=self._acknowledged,
            orders=view.orders,
            acknowledged_orders=self._acknowledged_orders,
            settings=options.settings,
            dry_run=options.dry_run,
            max_daemon_share=options.max_daemon_share,
            spend_requested_memory=options.spend_requested_memory,
            placed=view.placed,
            vacancies=self._vacancies,
            awaited=next(iter(view.report.status.awaited), None) if view.report else None,
        )

    def _daemon_view(self, daemon: Daemon) -> DaemonView:
        view, lookups, pod, workload = self._view, self._lookups, daemon.pod, daemon.workload
        if pod is None:
            return DaemonView(workload=workload, record=daemon.record, pod=None, wanted=lookups.is_wanted(workload))
        facts, busy = lookups.namespaces.get(pod.namespace), daemon in self._tasks
        return DaemonView(
            workload=workload,
            record=daemon.record,
            pod=pod,
            outgoing=daemon.outgoing,
            kernel=None if busy or pod.terminating or pod.finished else self._kernel_limits(daemon, pod),
            answer=view.answer_for(pod),
            sampled=view.is_sampled(pod),
            planned=view.planned_with(pod, self._roster.now),
            declared=lookups.declared(pod),
            rules=facts.rules if facts else (),
            vpas=facts.vpas if facts else (),
            freshness=Freshness(
                doubt=view.doubt,
                namespace_age=facts.age if facts else math.inf,
                problem=lookups.problem(workload),
                overdue=lookups.is_overdue(workload),
            ),
            busy=busy,
            asking_for=daemon.asking_for,
            last_policy=daemon.policy,
            last_orders=daemon.orders if daemon.decision else None,
        )

    def _kernel_limits(self, daemon: Daemon, pod: Pod) -> KernelLimits | None:
        try:
            return self._roster.kernel_limits(daemon, pod)
        except Exception:
            log.exception("cannot read the limits of %s", daemon.workload)
            return None

    def _follow(self, daemon: Daemon, turn: Turn) -> None:
        daemon.record, situation, decision = turn.record, turn.situation, turn.decision
        if turn.error:
            raise turn.error
        if situation is None:
            if LookUp.DAEMON_SET in turn.commands and (node := self._view.node):
                self._lookups.fetch_wanted(daemon.workload, node)
            return
        daemon.policy = situation.policy
        if decision:
            daemon.plan, daemon.decision = turn.plan, decision
            daemon.orders, daemon.directive = self._view.orders, situation.directive
            daemon.notes = notes(situation, situation.pod.spec_sizes if isinstance(decision, Hold) else decision.sizes)
        for command in turn.commands:
            self._execute(daemon, situation.pod, command)

    def _execute(self, daemon: Daemon, pod: Pod, command: Command) -> None:
        match command:
            case LookUp.TEMPLATE:
                self._lookups.fetch_declared(daemon.workload, pod)
            case LookUp.NAMESPACE:
                self._lookups.fetch_namespace(pod.namespace)
            case WentThrough(resize):
                self._announcer.resized_after_all(daemon, pod, resize)
            case Verified(resize):
                self._announcer.verified(daemon, pod, resize)
            case RaisedByOthers(before, until):
                self._announcer.raised_by_others(daemon, pod, before, until)
            case Hold():
                self._announcer.holding(daemon, pod, command, daemon.plan.recommended if daemon.plan else {})
            case Resize() | Evict() if self._options.dry_run:
                self._announcer.pretending(daemon, pod, command)
            case Resize():
                daemon.asking_for = pod.requests(command.sizes)
                self._tasks.start(daemon, partial(self._actuator.resize, daemon, pod, command))
            case Evict():
                self._tasks.start(daemon, partial(self._actuator.evict, daemon, pod, command))
