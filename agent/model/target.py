"""The DaemonSets that a command is asked about."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from agent.model.errors import UserError
from agent.model.pod import Workload
from agent.model.wording import some


class Target(NamedTuple):
    """A DaemonSet as somebody has named it. Without a namespace, it stands for all of that name."""

    namespace: str | None
    name: str

    def matches(self, workload: Workload) -> bool:
        """Another controller's daemon also answers to its name without the kind."""
        names = workload.name, workload.name.rpartition("/")[2]
        return self.namespace in (None, workload.namespace) and self.name in names

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


def is_targeted(workload: Workload, targets: Collection[Target]) -> bool:
    """To name none is to name all."""
    return not targets or any(each.matches(workload) for each in targets)


def refuse_unknown(targets: Iterable[Target], known: Collection[Workload]) -> None:
    if unknown := {str(each) for each in targets if not any(map(each.matches, known))}:
        raise UserError(f"there is no DaemonSet named {some(unknown)}; check the name and its namespace")
