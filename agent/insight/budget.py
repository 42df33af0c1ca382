"""A PodDisruptionBudget. It stands apart because the services import its decoder, and need nothing else from here."""

from msgspec import Struct

from agent.model.selector import Requirement, selects


class DisruptionBudget(Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    selector: tuple[Requirement, ...] | None
    """None selects no pod, and an empty one all."""
    min_available: int | str | None
    max_unavailable: int | str | None
    expected_pods: int

    def covers(self, namespace: str, labels: dict[str, str]) -> bool:
        return namespace == self.namespace and self.selector is not None and selects(self.selector, labels)
