"""What to do with one pod now."""

from msgspec import Struct

from agent.model.reason import Reason
from agent.model.report import DisruptionRequest
from agent.model.size import Sizes


class Resize(Struct, frozen=True):
    reason: Reason
    message: str
    sizes: Sizes
    takes_back: bool = False
    """It undoes a resize that did not work."""
    restarts: bool = False
    """It restarts a container, under a grant."""


class Evict(Struct, frozen=True):
    reason: Reason
    message: str
    sizes: Sizes
    """What the replacement will get."""


class Hold(Struct, frozen=True):
    reason: Reason
    message: str
    request: DisruptionRequest | None = None
    """What to ask of the coordinator meanwhile."""


Decision = Resize | Evict | Hold
