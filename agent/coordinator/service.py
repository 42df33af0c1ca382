"""Puts the coordinator together, and runs it until SIGTERM."""

import asyncio
import gc
import logging
import secrets
import signal
import socket
import ssl
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress
from functools import partial

from aiohttp import web
from msgspec import Struct
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from agent import __version__
from agent.coordinator.analysis import FleetAnalysis, SampleTracker
from agent.coordinator.certificate import CertificateSync
from agent.coordinator.leader import Lease, Writer, WriterContext
from agent.coordinator.mirrors import Mirrors
from agent.coordinator.telemetry import Telemetry
from agent.coordinator.webhooks import ReachCheck, Webhooks, look_up_node
from agent.coordinator.writers.config_maps import HistoryWriter, SampleWriter
from agent.coordinator.writers.forgotten_days import ForgottenDayWriter
from agent.coordinator.writers.net import NetWriter
from agent.coordinator.writers.policies import ClusterStatusWriter, GeneratedPolicyWriter, PolicyStatusWriter
from agent.coordinator.writers.reports import ConditionWriter, ReportWriter, StuckPodWriter
from agent.fleet.disruption import gives_way
from agent.fleet.missing import Stranded, stranded_in
from agent.fleet.state import Fleet
from agent.host.output import LineWriter
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.credentials import Credentials
from agent.kube.decoders.pods import parse_pod
from agent.kube.errors import ApiError, jittered_delay
from agent.model.daemon_set import COORDINATOR_SELECTOR
from agent.model.errors import UserError
from agent.model.policy import Autoscaler

log = logging.getLogger(__name__)

DRAIN_CHECK_SECONDS = 3
FREEZE_SECONDS = 1
FREEZES_PER_FULL_PASS = 3600
Address = tuple[str | None, int]
FAILURE_CAP_SECONDS = 10
SHUTDOWN_SECONDS = 3
THREAD_SWITCH_SECONDS = 0.0002
"""After each system call of a webhook's answer, a thread that analyses the fleet may keep the GIL for this long."""


class CoordinatorOptions(Struct, frozen=True, kw_only=True):
    namespace: str
    listen: Address
    webhook_listen: Address
    pending_timeout: float
    max_daemon_share: float | None
    autoscaler: Autoscaler | None
    """None has it detected."""
    node_name: str | None
    history_labels: tuple[str, ...]


async def serve(credentials: Credentials, options: CoordinatorOptions) -> None:
    sys.setswitchinterval(THREAD_SWITCH_SECONDS)
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    with closing(LineWriter(1)) as out:
        telemetry = Telemetry(out.write_json)
        async with Client(credentials, f"daemonfit-coordinator/{__version__}", telemetry.count_request) as client:
            await Coordinator(client, telemetry, options).run(stop)


class Coordinator:
    def __init__(self, client: Client, telemetry: Telemetry, options: CoordinatorOptions) -> None:
        self._telemetry = telemetry
        self._options = options
        self._client = client
        namespace = options.namespace
        self._samples = samples = SampleTracker(time.time())
        self._mirrors = mirrors = Mirrors(client, namespace, samples.note_birth, options.max_daemon_share)
        fleet = mirrors.fleet
        # On the host's network, successive pods share a host name.
        self._lease = Lease(client, namespace, f"{socket.gethostname()}_{secrets.token_hex(4)}")
        self._certificates = CertificateSync(client, namespace, self._lease.is_held)
        self._reach = ReachCheck(client, fleet, self._certificates, telemetry)
        self._drain = DrainWatch(client, fleet, namespace, options.node_name)

        # A budget that is counted from a stale cache could be spent twice.
        context = WriterContext(client, telemetry, lambda: self._lease.is_held() and mirrors.healthy)
        self._analysis = FleetAnalysis(fleet, samples, telemetry, context.may_write)
        self._analysis.autoscaler = options.autoscaler
        self._history = HistoryWriter(context, namespace, fleet, options.history_labels, stranded=self._stranded)
        mirrors.on_node_change, mirrors.on_report_change = self._history.node_changed, self._history.report_changed
        with_webhooks = context.only_if(lambda: self._certificates.ready)
        self._writers: list[Writer] = [
            StuckPodWriter(with_webhooks, fleet, options.pending_timeout, self._reach.would_size),
            ReportWriter(with_webhooks, mirrors, samples, options.pending_timeout, self._reach.serves),
            ConditionWriter(context, mirrors),
            NetWriter(context, mirrors, self._analysis.netted),
            PolicyStatusWriter(context, mirrors, self._analysis),
            generated := GeneratedPolicyWriter(context, mirrors),
            ClusterStatusWriter(context, mirrors, generated),
            SampleWriter(context, namespace, fleet, samples),
            self._history,
            ForgottenDayWriter(context, namespace, fleet),
        ]

    async def run(self, stop: asyncio.Event) -> None:
        mirrors, options, freezer = self._mirrors, self._options, CacheFreezer()
        webhooks = Webhooks(
            lambda: mirrors.fleet if mirrors.synced else None,
            partial(look_up_node, self._client, mirrors.fleet),
            self._telemetry,
        )
        async with (
            _listening(self._probes(), options.listen),
            _listening(webhooks.application(), options.webhook_listen, self._certificates.context),
            asyncio.TaskGroup() as group,
        ):
            loops = [
                *(mirror.run() for mirror in mirrors.all),
                *(self._repeat(writer.step, writer.turn) for writer in self._writers),
                self._repeat("lease", lambda _: self._lease.acquire_or_renew()),
                self._repeat("certificate", self._certificates.reconcile),
                self._repeat("reach", lambda _: self._reach.probe()),
                self._repeat("sampling", self._analysis.survey, after=mirrors.until_synced),
                self._repeat("learning", self._analysis.learn),
                self._repeat("drain", lambda _: self._drain.check()),
                self._repeat("garbage", lambda _: freezer.freeze()),
            ]
            if options.autoscaler is None:
                loops.append(self._repeat("autoscaler", partial(self._analysis.detect, self._client)))
            tasks = [group.create_task(loop) for loop in loops]
            log.info("daemonfit %s coordinates from namespace %s", __version__, options.namespace)
            await stop.wait()
            for task in tasks:
                task.cancel()
        for last_step in self._history.finish, self._lease.release:
            with suppress(ApiError, TimeoutError):
                async with asyncio.timeout(SHUTDOWN_SECONDS):
                    await last_step()
        log.info("stopped")

    async def _repeat(
        self, name: str, step: Callable[[float], Awaitable[float]], after: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """Runs `step` for ever. It is given the time, and returns the seconds until its next turn."""
        if after:
            await after()
        failures = 0
        while True:
            try:
                delay, failures = await step(time.time()), 0
            except Exception as error:
                failures += 1
                delay = jittered_delay(failures, 1, FAILURE_CAP_SECONDS)
                self._telemetry.report_error(name, name, error)
            await asyncio.sleep(delay)

    def _probes(self) -> web.Application:
        async def health(_: web.Request) -> web.Response:
            return web.Response(text="ok\n")

        async def readiness(_: web.Request) -> web.Response:
            if not self._mirrors.synced:
                return web.Response(status=503, text="waiting for the first lists from the API server\n")
            if not self._certificates.ready:
                return web.Response(status=503, text="waiting for the certificate to be published\n")
            if self._drain.gives_way:
                return web.Response(status=503, text="letting a drain pass, since no other replica can be scheduled\n")
            return web.Response(text="ok\n")

        async def metrics(_: web.Request) -> web.Response:
            self._measure()
            body = generate_latest(self._telemetry.registry)
            return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

        application = web.Application()
        application.add_routes(
            [web.get("/healthz", health), web.get("/readyz", readiness), web.get("/metrics", metrics)]
        )
        return application

    def _stranded(self, now: float) -> list[Stranded]:
        return stranded_in(self._mirrors.fleet, now, filter(None, self._mirrors.refused.items.values()))

    def _measure(self) -> None:
        telemetry, reports = self._telemetry, self._mirrors.fleet.reports
        telemetry.leader.set(self._lease.is_held())
        telemetry.current.set(self._mirrors.healthy)
        telemetry.reports.set(len(reports))
        grants = (grant for name in self._mirrors.active_reports for grant in reports[name].status.grants)
        telemetry.slots.set(sum(grant.completed_at is None for grant in grants))
        telemetry.skewed.clear()
        for workload, skew in self._samples.skews.items():
            telemetry.skewed.labels(*workload, skew.cause).set(1)
        telemetry.shrinking_stopped.clear()
        for policy in self._mirrors.fleet.policies.values():
            if policy.target and policy.fleet.shrink_stop:
                telemetry.shrinking_stopped.labels(*policy.target).set(1)
        telemetry.show_stranded(self._stranded(time.time()))
        if served := self._certificates.served:
            telemetry.certificate_expiry.set(served.expires_at)


@asynccontextmanager
async def _listening(
    application: web.Application, address: Address, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    host, port = address
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=SHUTDOWN_SECONDS)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls).start()
        except OSError as error:
            raise UserError(f"cannot listen on {host or ''}:{port}: {error.strerror}; choose another port") from None
        yield
    finally:
        await runner.cleanup()


class DrainWatch:
    """Looks at the other replicas while this one's node is being drained."""

    def __init__(self, client: Client, fleet: Fleet, namespace: str, node_name: str | None) -> None:
        self._client, self._fleet, self._namespace, self._node_name = client, fleet, namespace, node_name
        self.gives_way = False

    async def check(self) -> float:
        """Returns the seconds until its next turn."""
        node, replicas = self._fleet.nodes.get(self._node_name or ""), []
        try:
            if node and node.draining:
                replicas = await self._client.list(
                    paths.pods(self._namespace), parse_pod, labelSelector=COORDINATOR_SELECTOR
                )
        finally:
            self.gives_way = gives_way(replicas, self._fleet.nodes, time.time())
        return DRAIN_CHECK_SECONDS


class CacheFreezer:
    """Keeps Python's cycle collector off the caches: a pass over thousands of reports stalls every webhook call."""

    def __init__(self) -> None:
        self._freezes = 0

    async def freeze(self) -> float:
        """Frozen objects are still freed by reference counting. The rare full pass finds those in cycles."""
        self._freezes += 1
        if self._freezes % FREEZES_PER_FULL_PASS == 0:
            gc.unfreeze()
        gc.collect()
        gc.freeze()
        return FREEZE_SECONDS
