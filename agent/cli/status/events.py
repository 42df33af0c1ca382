"""The Events that tell of a rescue or an OOM kill."""

from agent.fleet.overview.mishaps import MishapEvent
from agent.kube.decoding import Metadata, Shape, decode, read_time
from agent.model.reason import Reason, Trait, reasons

RESIZE_EVENTS = "source=daemonfit,reason=Resized"


class _Source(Shape, frozen=True):
    host: str = ""


class _Event(Shape, frozen=True):
    involved_object: Metadata
    message: str = ""
    last_timestamp: str | None = None
    source: _Source = _Source()


def parse_mishap(raw: bytes) -> MishapEvent | None:
    """None for a resize that had another reason."""
    event = decode(raw, _Event)
    reason, pod = event.message.partition(":")[0], event.involved_object
    if reason not in reasons(Trait.RESCUE):
        return None
    time = read_time(event.last_timestamp, "lastTimestamp") or 0
    return MishapEvent(time, Reason(reason), pod.namespace, pod.name, event.source.host)
