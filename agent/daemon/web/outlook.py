"""What happens next to a daemon's pod, and when."""

from agent.daemon.daemon_state import Daemon
from agent.model.decision import Hold
from agent.model.quantity import DAY
from agent.model.reason import Reason
from agent.model.settings import Settings
from agent.sizing.state.pod_state import AwaitingKernel


def outlook(daemon: Daemon, settings: Settings, now: float) -> tuple[str, float | None]:
    """The time is None for what waits on usage or on a person."""
    record, decision = daemon.record, daemon.decision
    if decision is None:
        return "the first decision follows once the pod's template is known", None
    if not isinstance(decision, Hold):
        return "the change is being made", now
    reason = decision.reason
    if retries := [b.until for b in record.backoffs.values() if b.until > now and b.message in decision.message]:
        return "the change is tried again", min(retries)
    if reason == Reason.WARMING_UP:
        watched = min(
            (s for history in record.containers.values() for s in history.evidence_seconds.values()), default=0
        )
        return "the warm-up ends, and the size follows usage", now + max(settings.warmup - watched, 0)
    if reason == Reason.COOLDOWN and record.resize:
        return "the cooldown ends, and the change is made", record.resize.time + settings.cooldown
    if reason in (Reason.RESIZING, Reason.DEFERRED) and (waiting := record.state.within(AwaitingKernel)):
        return "the resize is given up if it has not finished", waiting.since + settings.resize_timeout
    if reason == Reason.EVICTED_RECENTLY and record.disrupted_at is not None:
        return "the pod may be evicted again", record.disrupted_at + DAY
    if decision.request:
        return "the pod restarts at the new size as soon as the coordinator grants that", None
    order = daemon.directive.pin or daemon.directive.pause
    if reason in (Reason.PAUSED, Reason.PINNED) and order and order.until:
        return f"the {'pin' if daemon.directive.pin else 'pause'} ends", order.until
    if reason == Reason.RIGHT_SIZED:
        return "nothing, until usage leaves the band around the request", None
    return "nothing, until the reason given no longer holds; it is checked with every sample", None
