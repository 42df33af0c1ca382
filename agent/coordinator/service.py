"""Puts the coordinator together, and runs it until SIGTERM."""

import asyncio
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
from agent.coordinator.analysis import FleetAnalysis
from agent.coordinator.autoscaler import detect_autoscaler
from agent.coordinator.cache_freezer import CacheFreezer
from agent.coordinator.drain_watch import DrainWatch
from agent.coordinator.lease import Lease
from agent.coordinator.mirrors import Mirrors
from agent.coordinator.surveyor import Sampling
from agent.coordinator.telemetry import Telemetry
from agent.coordinator.webhook.certificate_sync import CertificateSync
from agent.coordinator.webhook.node_lookup import look_up_node
from agent.coordinator.webhook.reach import ReachCheck
from agent.coordinator.webhook.server import Webhooks
from agent.coordinator.writers.cluster_policy_writer import ClusterPolicyWriter
from agent.coordinator.writers.condition_writer import ConditionWriter
from agent.coordinator.writers.history_writer import HistoryWriter
from agent.coordinator.writers.policy_writer import PolicyWriter
from agent.coordinator.writers.report_writer import ReportWriter
from agent.coordinator.writers.sample_writer import SampleWriter
from agent.fleet.birth.recovery import stranded_pods
from agent.host.output import LineWriter
from agent.kube.client import Client
from agent.kube.credentials import Credentials
from agent.kube.errors import ApiError, jittered_delay
from agent.model.errors import UserError
from agent.model.policy import Autoscaler

log = logging.getLogger(__name__)

Address = tuple[str | None, int]

LEASE_SECONDS = 3
CERTIFICATE_SECONDS = 10
UNSETTLED_CERTIFICATE_SECONDS = 1
REPORT_SECONDS = 0.5
POLICY_SECONDS = 1
DETECTION_SECONDS = 60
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
    node_name: str | None = None
    history_labels: tuple[str, ...] = ()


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
        self._sampling = Sampling(time.time())
        self._mirrors = Mirrors(client, options.namespace, self._sampling.note_birth, options.max_daemon_share)
        # On the host's network, successive pods share a host name.
        self._lease = Lease(client, options.namespace, f"{socket.gethostname()}_{secrets.token_hex(4)}")
        self._certificates = CertificateSync(client, options.namespace, self._lease.is_held)
        self._reach = ReachCheck(client, self._mirrors.fleet, self._certificates, telemetry)
        self._analysis = FleetAnalysis(self._mirrors.fleet, self._sampling, telemetry, self._may_write)
        self._analysis.autoscaler = options.autoscaler
        self._policies = PolicyWriter(client, self._mirrors, self._analysis, telemetry, self._may_write)
        self._cluster_policies = ClusterPolicyWriter(client, self._mirrors, telemetry, self._may_write)
        self._drain = DrainWatch(client, self._mirrors.fleet, options.namespace, options.node_name)
        self._conditions = ConditionWriter(client, self._mirrors, telemetry, self._may_write)
        self._samples = SampleWriter(client, options.namespace, self._mirrors.fleet, self._sampling, self._may_write)
        self._history = HistoryWriter(
            client, options.namespace, self._mirrors.fleet, self._may_write, options.history_labels
        )
        self._mirrors.on_node_change = self._history.node_changed
        self._mirrors.on_report_change = self._history.report_changed
        self._reports = ReportWriter(
            client,
            self._mirrors,
            self._sampling,
            telemetry,
            may_write=self._may_write,
            webhooks_work=self._certificates.webhooks_work,
            pending_timeout=options.pending_timeout,
            webhooks_miss=self._reach.is_missed,
        )

    async def run(self, stop: asyncio.Event) -> None:
        mirrors, options = self._mirrors, self._options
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
                self._repeat("lease", self._keep_lease),
                self._repeat("certificate", self._keep_certificate),
                self._repeat("reach", self._reach.step),
                self._repeat("report", self._write_reports),
                self._repeat("policy", self._write_policies),
                self._repeat("cluster-policy", self._write_cluster_policies),
                self._repeat("conditions", self._write_conditions),
                self._repeat("sampling", self._survey),
                self._repeat("samples", self._samples.step),
                self._repeat("history", self._history.step),
                self._repeat("learning", self._learn),
                self._repeat("drain", self._drain.check),
                self._repeat("garbage", CacheFreezer().step),
            ]
            if options.autoscaler is None:
                loops.append(self._repeat("autoscaler", self._detect_autoscaler))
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

    def _may_write(self) -> bool:
        """A budget that is counted from a stale cache could be spent twice."""
        return self._lease.is_held() and self._mirrors.healthy

    async def _repeat(self, name: str, step: Callable[[], Awaitable[float]]) -> None:
        """`step` returns the seconds until its next turn."""
        failures = 0
        while True:
            try:
                delay, failures = await step(), 0
            except Exception as error:
                failures += 1
                delay = jittered_delay(failures, 1, FAILURE_CAP_SECONDS)
                log.warning("%s: %s", name, error, exc_info=not isinstance(error, ApiError))
                self._telemetry.errors.labels(name).inc()
            await asyncio.sleep(delay)

    async def _keep_lease(self) -> float:
        await self._lease.acquire_or_renew()
        return LEASE_SECONDS

    async def _keep_certificate(self) -> float:
        await self._certificates.reconcile(time.time())
        return CERTIFICATE_SECONDS if self._certificates.settled else UNSETTLED_CERTIFICATE_SECONDS

    async def _write_reports(self) -> float:
        if self._may_write() and self._certificates.ready:
            await self._reports.reconcile(time.time())
        return REPORT_SECONDS

    async def _write_policies(self) -> float:
        if self._may_write():
            await self._policies.reconcile(time.time())
        return POLICY_SECONDS

    async def _write_cluster_policies(self) -> float:
        await self._cluster_policies.reconcile(time.time())
        return POLICY_SECONDS

    async def _write_conditions(self) -> float:
        await self._conditions.reconcile(time.time())
        return POLICY_SECONDS

    async def _learn(self) -> float:
        await self._analysis.learn(time.time())
        return POLICY_SECONDS

    async def _survey(self) -> float:
        return await self._analysis.survey(time.time()) if self._mirrors.synced else REPORT_SECONDS

    async def _detect_autoscaler(self) -> float:
        if (found := await detect_autoscaler(self._client)) != self._analysis.autoscaler:
            log.info("node autoscaler: %s; --autoscaler overrides that", found)
        self._analysis.autoscaler = found
        return DETECTION_SECONDS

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

    def _measure(self) -> None:
        telemetry, reports = self._telemetry, self._mirrors.fleet.reports
        telemetry.leader.set(self._lease.is_held())
        telemetry.current.set(self._mirrors.healthy)
        telemetry.reports.set(len(reports))
        grants = (grant for name in self._mirrors.active_reports for grant in reports[name].status.grants)
        telemetry.slots.set(sum(grant.completed_at is None for grant in grants))
        telemetry.skewed.clear()
        for workload, skew in self._sampling.skews.items():
            telemetry.skewed.labels(*workload, skew.cause).set(1)
        telemetry.shrinking_stopped.clear()
        for policy in self._mirrors.fleet.policies.values():
            if policy.target and policy.fleet.shrink_stop:
                telemetry.shrinking_stopped.labels(*policy.target).set(1)
        telemetry.stranded.clear()
        for pod in stranded_pods(self._mirrors.fleet):
            if pod.workload:
                telemetry.stranded.labels(*pod.workload, pod.name, pod.node).set(1)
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
