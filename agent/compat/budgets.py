"""A PodDisruptionBudget in the API's own form. It can stand in for today's record."""

import msgspec

from agent.kube.decoders.budgets import BudgetObject, parse_disruption_budget
from agent.kube.decoding import decode


class Budget(BudgetObject, frozen=True):
    def covers(self, namespace: str, labels: dict[str, str]) -> bool:
        return parse_disruption_budget(msgspec.json.encode(self)).covers(namespace, labels)

    def __getattr__(self, name: str) -> object:
        return getattr(parse_disruption_budget(msgspec.json.encode(self)), name)


def parse_budget(raw: bytes) -> Budget:
    return decode(raw, Budget)
