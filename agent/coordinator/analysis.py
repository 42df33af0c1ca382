"""What the coordinator works out about the whole fleet: its autoscaler, its samples, its counts and its rules.

That work runs in slices, a thread or a child, so that no webhook call waits.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import msgspec

from agent.coordinator.learner import Job, fit_models
from agent.coordinator.mirrors import LiveFleet
from agent.coordinator.telemetry import Subject, Telemetry
from agent.fleet.autoscaler import SampleSurvey, Skew, survey_samples, under_autoscaler
from agent.fleet.forgetting import teachers
from agent.fleet.learning import Model, readings_of
from agent.fleet.policy_status import Census, Findings, take_census
from agent.fleet.samples import PURCHASE_SECONDS
from agent.fleet.state import Fleet
from agent.kube import paths
from agent.kube.client import Client, Param
from agent.kube.decoding import Metadata, Shape, decode
from agent.kube.errors import ApiError
from agent.model.control import Forget
from agent.model.pod import Pod, Workload
from agent.model.policy import Autoscaler, Policy, by_target, governing, inheriting
from agent.model.report import Sampled
from agent.sizing.forgetting import without_lessons

NODE_POOLS = tuple(f"/apis/karpenter.sh/{version}/nodepools" for version in ("v1", "v1beta1"))
STATUS_NAME = "cluster-autoscaler-status"
STATUS_MAP = f"{paths.config_maps('kube-system')}/{STATUS_NAME}"
_BY_PRECEDENCE = (Autoscaler.KARPENTER, Autoscaler.CLUSTER_AUTOSCALER, Autoscaler.NONE)
ALL_MAPS = paths.collection("/api/v1", None, "configmaps")


class Detection(NamedTuple):
    autoscaler: Autoscaler
    elsewhere: str | None = None
    """The `namespace/name` of a status ConfigMap outside kube-system."""


class _Item(Shape, frozen=True):
    metadata: Metadata = Metadata()


class _List(Shape, frozen=True):
    items: tuple[_Item, ...] | None = None


async def detect_autoscaler(client: Client) -> Autoscaler:
    return (await look_for_autoscaler(client)).autoscaler


async def look_for_autoscaler(client: Client) -> Detection:
    """Raises ApiError when it cannot tell. Karpenter's CRDs alone buy no node, so it takes a NodePool."""
    for path in NODE_POOLS:
        if await _items(client, path, limit=1):
            return Detection(Autoscaler.KARPENTER)
    # A role from an older chart allows only this look.
    if await _get(client, STATUS_MAP):
        return Detection(Autoscaler.CLUSTER_AUTOSCALER)
    # From the API server's cache: etcd would have to read every ConfigMap.
    found = await _items(client, ALL_MAPS, fieldSelector=f"metadata.name={STATUS_NAME}", resourceVersion="0")
    if not found:
        return Detection(Autoscaler.NONE)
    return Detection(Autoscaler.CLUSTER_AUTOSCALER, f"{found[0].metadata.namespace}/{STATUS_NAME}")


async def _items(client: Client, path: str, **params: Param) -> tuple[_Item, ...]:
    found = await _get(client, path, **params)
    return (decode(found, _List).items or ()) if found else ()


async def _get(client: Client, path: str, **params: Param) -> bytes | None:
    try:
        return await client.get(path, **params)
    except ApiError as error:
        if error.status != 404:
            raise
        return None


log = logging.getLogger(__name__)

NODES_PER_SLICE = 100
PAUSE_SECONDS = 0.003
"""The pause between slices. A webhook's answer takes several turns of the event loop."""
CENSUS_SECONDS = 5
DETECTION_SECONDS = 60
ABSENCE_SECONDS = 30 * 60
"""An autoscaler counts as gone only after this long. Cluster Autoscaler deletes its status whenever it stops."""
LEARNING_CHECK_SECONDS = 1
SURVEY_SECONDS = (1.0, 8.0)
LEARNING_SECONDS = (5.0, 300.0)
REST_PER_CPU_SECOND = 50


class SampleTracker:
    """Keeps the latest survey of a node autoscaler's samples. Only the event loop touches it."""

    def __init__(self, started_at: float) -> None:
        self.held: dict[str, tuple[Sampled, ...]] | None = None
        """By node. None until the first survey."""
        self.skews: dict[Workload, Skew] = {}
        self._last = SampleSurvey(started_at=started_at, taken_at=started_at - PURCHASE_SECONDS)
        self._newborns: list[Pod] = []

    def note_birth(self, pod: Pod) -> None:
        self._newborns.append(pod)

    def prepare(self, fleet: Fleet, watched: Mapping[Workload, Policy], now: float) -> Callable[[], SampleSurvey]:
        """Returns the next survey as a function. Given a snapshot, that may run in a thread."""
        newborns, self._newborns = self._newborns, []
        return partial(survey_samples, self._last, fleet, watched, newborns, now)

    def adopt(self, survey: SampleSurvey, fleet: LiveFleet) -> None:
        self._last, self.held, self.skews = survey, survey.held, survey.skews
        fleet.adopt(survey.log)


class FleetAnalysis:
    """`detect`, `survey` and `learn` each return the seconds until their next turn."""

    def __init__(
        self, fleet: LiveFleet, samples: SampleTracker, telemetry: Telemetry, leads: Callable[[], bool]
    ) -> None:
        self.autoscaler: Autoscaler | None = None
        self.netted: dict[Workload, bool] = {}
        """Whether the admission net covers each DaemonSet, once its writer has found out."""
        self._missed_since = math.inf
        self._fleet = fleet
        self._samples = samples
        self._telemetry = telemetry
        self._leads = leads
        self._census: dict[Workload, Census] = {}
        self._counted_at = -math.inf
        self._counted_after: Sequence[Forget] = ()
        self._learned_after: Sequence[Forget] = ()
        self._models: dict[tuple[str, str], tuple[Workload | None, Model | None]] = {}
        self._fitted: list[object] = []
        self._last_fit = 0.0
        self._learned_for: set[tuple[str, str, int]] = set()
        self._learning_due = 0.0
        self._audited: dict[Workload, Skew] = {}

    def findings(self, policy: Policy) -> Findings | None:
        """Returns None for a policy that has not been counted yet."""
        if policy.target is None:
            return Findings(autoscaler=self.autoscaler)
        if policy.target not in self._census or self._is_outdated(self._counted_after, policy):
            return None
        target, model = self._models.get((policy.namespace, policy.name), (None, None))
        return Findings(
            census=self._census[policy.target],
            model=model if target == policy.target and not self._is_outdated(self._learned_after, policy) else None,
            autoscaler=self.autoscaler,
            skew=self._samples.skews.get(policy.target),
            net=self.netted.get(policy.target),
        )

    def _is_outdated(self, followed: Sequence[Forget], policy: Policy) -> bool:
        return any(each.workload == policy.target and each not in followed for each in self._fleet.orders.forgets)

    async def count(self, now: float) -> None:
        targets = {policy.target for policy in self._fleet.policies.values() if policy.target}
        forgets, is_old = self._fleet.orders.forgets, abs(now - self._counted_at) >= CENSUS_SECONDS
        if targets != self._census.keys() or forgets != self._counted_after or is_old:
            census = {}
            for target in targets:
                snapshot = await self._fleet.snapshot([target], PAUSE_SECONDS)
                census[target] = await asyncio.to_thread(take_census, snapshot, target, now)
            self._census, self._counted_at, self._counted_after = census, now, forgets

    async def detect(self, client: Client, now: float) -> float:
        found = await detect_autoscaler(client)
        published = {policy.fleet.autoscaler for policy in self._fleet.policies.values()}
        known = self.autoscaler or next((each for each in _BY_PRECEDENCE if each in published), Autoscaler.NONE)
        if _BY_PRECEDENCE.index(found) <= _BY_PRECEDENCE.index(known):
            self._missed_since = math.inf
        else:
            self._missed_since = min(self._missed_since, now)
            found = found if now - self._missed_since >= ABSENCE_SECONDS else known
        if found != self.autoscaler:
            log.info("node autoscaler: %s; --autoscaler overrides that", found)
        self.autoscaler = found
        return DETECTION_SECONDS

    async def survey(self, now: float) -> float:
        fleet = self._fleet
        peers = by_target(fleet.policies.values())
        # Under updateMode Off too, so that the sample is marked before an agent first acts.
        firsts = (governing(each, peers[each], ())[0] for each in peers if each and each.is_daemon_set)
        watched = under_autoscaler(policy for policy in firsts if policy and not policy.error)
        snapshot = await fleet.snapshot(watched, PAUSE_SECONDS) if watched else Fleet()
        survey, spent = await asyncio.to_thread(_timed, self._samples.prepare(snapshot, watched, now))
        self._samples.adopt(survey, fleet)
        if self._leads():
            self._audit_skews()
        return _rest(spent, SURVEY_SECONDS)

    async def learn(self, now: float) -> float:
        """Refits when a policy has changed or the rest is over."""
        every, forgets = self._fleet.policies.values(), self._fleet.orders.forgets
        policies = [inheriting(policy, every) for policy in every if not policy.error] if self._leads() else []
        specs = {(policy.namespace, policy.name, policy.generation) for policy in policies}
        is_current = (specs, forgets) == (self._learned_for, self._learned_after)
        if is_current and 0 < self._learning_due - now <= LEARNING_SECONDS[1]:
            return LEARNING_CHECK_SECONDS

        with self._telemetry.learning.track_inprogress():
            jobs = [await self._job(without_lessons(p, forgets), p.target) for p in policies if p.target]
            spent = 0.0
            if (digests := [job.digest() for job in jobs]) != self._fitted:
                models, spent = await fit_models(jobs)
                self._telemetry.errors.labels("learning").inc(models.count(None))
                fitted = zip((job.policy for job in jobs), models, strict=True)
                self._models = {(p.namespace, p.name): (p.target, model) for p, model in fitted}
                self._fitted = digests
        self._telemetry.learning_seconds.inc(spent)
        self._last_fit, self._learned_after = spent or self._last_fit, forgets
        self._learned_for, self._learning_due = specs, now + _rest(self._last_fit, LEARNING_SECONDS)
        return LEARNING_CHECK_SECONDS

    async def _job(self, policy: Policy, target: Workload) -> Job:
        fleet, parts = self._fleet, []
        daemon_set, entries = fleet.daemon_set(target), teachers(fleet, target)
        for start in range(0, len(entries), NODES_PER_SLICE):
            if readings := readings_of(policy, fleet.members(entries[start : start + NODES_PER_SLICE])):
                parts.append(msgspec.msgpack.encode(readings))
            await asyncio.sleep(PAUSE_SECONDS)
        return Job(policy, list(daemon_set.template if daemon_set else policy.fleet.rules), parts)

    def _audit_skews(self) -> None:
        skews = self._samples.skews
        for workload, skew in skews.items():
            known = self._audited.get(workload)
            if known is None or (known.pod, known.cause) != (skew.pod, skew.cause):
                policy = self._fleet.governing_policy(workload)
                subject = Subject(workload.namespace, skew.node, skew.pod, skew.pod_uid, policy)
                sizes = skew.sizes, skew.reference
                self._telemetry.audit("sample-skewed", skew.cause, subject, skew.message, sizes=sizes)
        self._audited = skews


def _timed(work: Callable[[], SampleSurvey]) -> tuple[SampleSurvey, float]:
    """Returns the survey, and the CPU seconds that it took."""
    started = time.thread_time()
    return work(), time.thread_time() - started


def _rest(spent: float, bounds: tuple[float, float]) -> float:
    return min(max(REST_PER_CPU_SECOND * spent, bounds[0]), bounds[1])
