"""The node agent: its parts, its loop, and its life as a process."""

import asyncio
import logging
import random
import signal
import sys
import time
from asyncio.sslproto import SSLProtocol
from contextlib import closing, suppress
from typing import Any

from prometheus_client import disable_created_metrics

from agent import __version__
from agent.daemon.actuator import Actuator
from agent.daemon.own_pods import OwnPods
from agent.daemon.publish.announcer import Announcer, EventWriter
from agent.daemon.publish.metrics import Counters, NodeCollector
from agent.daemon.publish.reporter import Reporter
from agent.daemon.reconciler import AgentOptions, Reconciler
from agent.daemon.sampling.roster import Roster, Sampler, is_calm, watch_limits
from agent.daemon.view import ClusterView, Lookups, Tasks
from agent.daemon.web.page import render_page
from agent.daemon.web.server import serving
from agent.daemon.web.status import STATUS_FORMAT, daemon_status, node_status
from agent.host.cgroups import Cgroups
from agent.host.facts import HostReader
from agent.host.output import LineWriter
from agent.host.state import Checkpoints, StateFile
from agent.kube.client import Client, load_credentials
from agent.model.control import Control
from agent.model.quantity import MEMORY
from agent.model.wire import format_time
from agent.sizing.settled import samples_per_pass
from agent.sizing.state.pod_state import AwaitingKernel
from agent.sizing.state.record import STATE_FORMAT, StoredRecord, load, store

log = logging.getLogger(__name__)

CHECKPOINT_SAMPLES = 30
SETTLING_SECONDS = 10
SETTLING_INTERVAL = 0.25
"""The kernel sends no event, so it is read this often just after a resize."""
PASS_PAUSE = 0.02
STALLED_SECONDS = 120
STOP_GRACE = 3
START_SPREAD = 10


class Agent:
    def __init__(self, options: AgentOptions, client: Client, counters: Counters, out: LineWriter) -> None:
        self._options = options
        self._wake = asyncio.Event()
        self._last_pass = time.monotonic()
        self._acting = self._sampled = False
        settings, name = options.settings, options.node_name

        self._cgroups = Cgroups(options.cgroup_root)
        self._state = StateFile(options.state_dir, StoredRecord, STATE_FORMAT)
        self._view = ClusterView(client, name, self._wake.set, options.namespace)
        self._tasks = Tasks(self._wake.set)
        self._events = EventWriter(client, name)
        self._announcer = Announcer(name, out, self._events, counters, options.dry_run)
        self._roster = Roster(Sampler(self._cgroups, settings), HostReader(self._cgroups), self._announcer)
        self._reporter = Reporter(client, self._view, settings)
        self._own_pods = OwnPods(client, self._view, options.namespace, settings.quiet_period)
        self._checkpoints = Checkpoints(self._state, self._stored_records, counters.checkpoint_failures.inc)
        actuator = Actuator(client, self._view, self._announcer, self._checkpoints)
        lookups = Lookups(client, self._tasks)
        self._reconciler = reconciler = Reconciler(
            options, self._view, self._roster, lookups, self._tasks, actuator, self._announcer
        )
        counters.registry.register(
            NodeCollector(
                lambda: self._roster.daemons, lambda: reconciler.free, lambda: reconciler.reserve, lambda: out.dropped
            )
        )

    async def run(self) -> None:
        """Runs until it is cancelled."""
        while not self._state.lock():  # noqa: ASYNC110 (the lock is another process's)
            await asyncio.sleep(1)
        self._acting = True
        self._roster.restore({key: load(stored) for key, stored in self._state.load().items()})
        for problem in self._state.problems:
            log.warning("state: %s", problem)
        mode = ", as a dry run" if self._options.dry_run else ""
        self._announcer.lifecycle("start", f"daemonfit {__version__} on cgroup v{self._cgroups.version}{mode}")
        try:
            # A whole fleet of agents may be starting at this moment.
            await asyncio.sleep(random.uniform(0, min(self._options.settings.sample_interval, START_SPREAD)))
            async with asyncio.TaskGroup() as group:
                for mirror in self._view.mirrors:
                    group.create_task(mirror.run())
                group.create_task(self._checkpoints.run())
                group.create_task(self._events.run())
                group.create_task(self._reporter.run())
                group.create_task(watch_limits(self._roster, self._alarm))
                if not self._options.dry_run:
                    group.create_task(self._own_pods.run())
                await self._view.synced()
                await self._loop()
        finally:
            await self._tasks.finish(STOP_GRACE)
            await self._checkpoints.save()
            self._announcer.lifecycle("stop", "pods keep their sizes")

    def why_not_alive(self) -> str | None:
        """Never depends on the API server: restarting the agent would not bring that back."""
        silent = time.monotonic() - self._last_pass
        if self._sampled and silent > STALLED_SECONDS + self._options.settings.sample_interval:
            return f"the loop has not run for {silent:.0f} s"
        return None

    def why_not_ready(self) -> str | None:
        # A new agent that fails only once it acts has been Ready before, and so does not halt the rollout.
        if not self._acting:
            return None  # A surge rollout ends the old agent only once this one is Ready.
        if not self._sampled:
            return "waiting for the first lists from the API server"
        return None if self._view.node else f"there is no Node named {self._options.node_name}; check --node-name"

    def status(self) -> dict[str, Any]:
        node, running, now = self._view.node, self._view.running_pods, time.time()
        reconciler, settings, daemons = self._reconciler, self._options.settings, self._roster.daemons
        return {
            "format": STATUS_FORMAT,
            "version": __version__,
            "time": format_time(now),
            "dryRun": self._options.dry_run,
            "control": self._view.orders.control,
            "problem": self._problem(),
            "cgroupVersion": self._cgroups.version,
            "node": node and node_status(node, self._roster.host, reconciler.free, reconciler.reserve, running),
            "daemons": [daemon_status(d, d.pod, reconciler.splits(d), settings, now) for d in daemons if d.pod],
            "recent": list(self._announcer.recent),
        }

    def page(self) -> str:
        control = self._view.orders.control
        notices = [self._problem(), self._options.dry_run and "a dry run", control != Control.RUNNING and control]
        notice = "; ".join(str(each) for each in notices if each)
        view, recent, reconciler, daemons = self._view, self._announcer.recent, self._reconciler, self._roster.daemons
        pods, reserve = view.pods.items.values(), reconciler.reserve
        return render_page(
            view.node_name, view.node, pods, reserve, daemons, reconciler.splits, recent, notice, time.time()
        )

    def _stored_records(self) -> dict[str, StoredRecord]:
        return {key: store(record) for key, record in self._roster.records().items()}

    def _problem(self) -> str | None:
        return (self.why_not_ready() or self._view.doubt) if self._acting else "another agent runs on this node"

    async def _loop(self) -> None:
        settings, roster = self._options.settings, self._roster
        interval, next_sample, samples = settings.sample_interval, time.monotonic(), 0
        while True:
            woken = self._wake.is_set() or not self._sampled
            self._wake.clear()
            self._last_pass = time.monotonic()
            if sample := self._last_pass >= next_sample:
                next_sample, samples = max(next_sample, self._last_pass - interval / 2) + interval, samples + 1
            forgets = [each for each in self._view.orders.forgets if each.node in ("", self._options.node_name)]
            roster.follow(
                self._view.pods.items.values(), self._view.running_pods, sample, forgets, self._view.take_departed()
            )
            if node := self._view.node:
                roster.allocatable_bytes = node.allocatable[MEMORY]
                may_wait = sample and not woken and samples % samples_per_pass(settings)
                if not (may_wait and is_calm(roster.daemons, node, roster.host, roster.now, settings)):
                    self._reporter.publish(self._reconciler.run(node))
            elif samples % CHECKPOINT_SAMPLES == 1 and sample:
                log.warning("there is no Node named %s; check --node-name", self._options.node_name)
            self._sampled = True
            if roster.has_news or (sample and samples % CHECKPOINT_SAMPLES == 0):
                self._checkpoints.save_soon()
            await asyncio.sleep(PASS_PAUSE)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(next_sample - time.monotonic(), self._next_look())):
                    await self._wake.wait()

    def _next_look(self) -> float:
        """Seconds until a pass is due for a reason that brings no event."""
        now, waits = time.time(), [self._options.settings.sample_interval]
        for daemon in self._roster.daemons:
            waiting = daemon.record.state.within(AwaitingKernel)
            if daemon.pod and waiting and now - waiting.since < SETTLING_SECONDS:
                waits.append(SETTLING_INTERVAL)
            waits += [backoff.until - now for backoff in daemon.record.backoffs.values() if backoff.until > now]
        return min(waits)

    def _alarm(self) -> None:
        self._roster.refresh_available_memory()
        self._wake.set()


MAX_LOOKUPS = 2
"""Each takes a connection, and the heap keeps the size that a burst of connections gave it."""
TLS_BUFFER_BYTES = 2**14
"""One TLS record. asyncio's default is 256 KiB for each connection, and every watch has its own."""


async def run_agent(options: AgentOptions) -> None:
    """Returns after SIGTERM or SIGINT, with the history saved."""
    disable_created_metrics()  # type: ignore[no-untyped-call]
    SSLProtocol.max_size = TLS_BUFFER_BYTES
    counters, credentials = Counters(), load_credentials(options.kubeconfig)
    with closing(LineWriter(sys.stdout.fileno())) as out:
        async with Client(credentials, f"daemonfit-agent/{__version__}", counters.count_request, MAX_LOOKUPS) as client:
            agent = Agent(options, client, counters, out)
            async with serving(agent, counters.registry, *options.listen):
                running = asyncio.create_task(agent.run())
                for number in (signal.SIGTERM, signal.SIGINT):
                    asyncio.get_running_loop().add_signal_handler(number, _stop, running)
                with suppress(asyncio.CancelledError):
                    await running


def _stop(running: asyncio.Task[None]) -> None:
    """A second signal must not cut the last checkpoint short."""
    if not running.cancelling():
        running.cancel()
