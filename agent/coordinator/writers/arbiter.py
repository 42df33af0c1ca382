"""Works out the next status of one NodeReport, asking the API server only what it must."""

from collections.abc import Awaitable, Callable, Collection

from msgspec import Struct
from msgspec.structs import replace

from agent.fleet.birth import recovery
from agent.fleet.disruption import Ask, Inspection, advance, asks_in, screen, verify
from agent.fleet.state import Fleet, find, without
from agent.kube import paths
from agent.kube.client import Client
from agent.kube.decoders.nodes import parse_node
from agent.kube.decoders.pods import parse_pod
from agent.kube.errors import ApiError
from agent.model.decision import Hold
from agent.model.pod import Pod, Workload
from agent.model.reason import Reason
from agent.model.report import NodeReport, Refusal, ReportStatus

Holders = Callable[[Workload], Collection[str]]

LAPSE_REST_SECONDS = 60
LAPSE_REST_CAP_SECONDS = 3600


class _Lapse(Struct, frozen=True):
    """A grant ran out while its request stood. A dead agent's request must not keep the slot from the others."""

    rest: float
    until: float


class Arbiter:
    def __init__(
        self,
        client: Client,
        fleet: Fleet,
        holders: Holders,
        webhooks_work: Callable[[], Awaitable[bool]],
        webhooks_miss: Callable[[Workload], Awaitable[bool]] | None = None,
    ) -> None:
        self._client = client
        self._fleet = fleet
        self._holders = holders
        self._webhooks_work = webhooks_work
        self._webhooks_miss = webhooks_miss
        self._lapses: dict[str, dict[str, _Lapse]] = {}
        """By node and pod UID."""

    async def next_status(self, report: NodeReport, stuck: Collection[Pod], now: float) -> ReportStatus:
        status, asks = report.status, asks_in(report)
        unfinished = status.withdrawals or any(grant.completed_at is None for grant in status.grants)
        pods = await self._pods_on(report.name) if unfinished else ()
        advanced = (advance(grant, report.name, pods, self._fleet, now) for grant in status.grants)
        grants = tuple(grant for grant in advanced if grant)

        withdrawals = tuple(w for w in status.withdrawals if recovery.still_stands(w, report, pods, now))
        report = replace(report, status=ReportStatus(grants=grants, withdrawals=withdrawals))
        for pod in stuck:
            withdrawal = recovery.withdraw(pod, report, now)
            # Without the webhook the replacement gets the template's size, which helps only an enlarged pod.
            if withdrawal and (recovery.is_unplaced(pod) or await self._webhooks_serve(withdrawal.workload)):
                withdrawals = (*without(withdrawals, withdrawal.workload), withdrawal)

        lapses = self._note_lapses(report, asks, now)
        refusals: list[Refusal] = []
        for ask in asks:
            entry, earlier = ask.entry, find(grants, ask.entry.workload)
            if ask.is_answered_by(earlier):
                continue
            if (lapse := lapses.get(entry.pod_uid)) and now < lapse.until:
                hold: Hold | None = Hold(Reason.AWAITING_GRANT, "the last grant ran out unused, so others go first")
            else:
                hold = await self._objection(replace(ask, report=report), now)
            if hold is None:
                grants = (*without(grants, entry.workload), ask.grant(now))
            elif not (earlier and earlier.used_at is None and earlier.pod_uid == entry.pod_uid):
                refusals.append(_refusal(ask, hold))
        return ReportStatus(grants=grants, refusals=tuple(refusals), withdrawals=withdrawals)

    def forget_all_but(self, nodes: Collection[str]) -> None:
        self._lapses = {node: lapses for node, lapses in self._lapses.items() if node in nodes}

    def _note_lapses(self, advanced: NodeReport, asks: list[Ask], now: float) -> dict[str, _Lapse]:
        known, lapses = self._lapses.get(advanced.name, {}), {}
        for ask in asks:
            uid, workload = ask.entry.pod_uid, ask.entry.workload
            before, after = find(ask.report.status.grants, workload), find(advanced.status.grants, workload)
            if before and before.used_at is None and after is None and ask.is_answered_by(before):
                rest = min(known[uid].rest * 2, LAPSE_REST_CAP_SECONDS) if uid in known else LAPSE_REST_SECONDS
                lapses[uid] = _Lapse(rest, now + rest)
            elif uid in known:
                lapses[uid] = known[uid]
        self._lapses[advanced.name] = lapses
        return lapses

    async def _objection(self, ask: Ask, now: float) -> Hold | None:
        def screened() -> Hold | None:
            return screen(ask, self._fleet, self._holders(ask.entry.workload), now)

        if hold := screened():
            return hold
        try:
            node = parse_node(await self._client.get(paths.node(ask.report.name)))
        except ApiError as error:
            if error.status != 404:
                raise
            return Hold(Reason.NODE_DRAINING, "the node is gone")
        inspection = Inspection(node, await self._pods_on(node.name), await self._webhooks_serve(ask.entry.workload))
        # The fleet has moved on during those requests.
        return screened() or verify(ask, self._fleet, inspection)

    async def _webhooks_serve(self, workload: Workload) -> bool:
        return await self._webhooks_work() and not (self._webhooks_miss and await self._webhooks_miss(workload))

    async def _pods_on(self, node: str) -> tuple[Pod, ...]:
        return tuple(await self._client.list(paths.pods(), parse_pod, fieldSelector=f"spec.nodeName={node}"))


def _refusal(ask: Ask, hold: Hold) -> Refusal:
    return Refusal(
        namespace=ask.entry.namespace,
        daemon_set=ask.entry.daemon_set,
        pod_uid=ask.entry.pod_uid,
        reason=hold.reason.value,
        message=hold.message[:1000],
    )
