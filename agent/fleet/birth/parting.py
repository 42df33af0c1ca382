"""A daemon that daemonfit has shrunk keeps its node when its policy goes, although others have taken the room."""

from msgspec.structs import replace

from agent.fleet.birth.wish import given_away
from agent.model.decision import Hold
from agent.model.pod import Pod
from agent.model.policy import ContainerPolicy, Policy
from agent.model.reason import Trait, reasons
from agent.model.report import DaemonReport
from agent.model.size import Size, Sizes
from agent.sizing.advice.recommend import MIN_REQUEST

PARTING_POLICY = Policy(
    namespace="",
    name="",
    target=None,
    containers={"*": ContainerPolicy(min_allowed=MIN_REQUEST, allow_limits_below_template=True)},
)
"""It allows whatever the policy that is gone may have allowed."""


def is_owed_a_place(pod: Pod, entry: DaemonReport, hold: Hold) -> bool:
    """`hold` is why no policy applies."""
    return hold.reason in reasons(Trait.UNGOVERNED) and entry.sized and bool(given_away(pod, entry))


def parting_entry(entry: DaemonReport, template: Sizes) -> DaemonReport:
    return replace(entry, birth=without_growth(entry.applied, template, limits=False))


def without_growth(ran: Sizes, template: Sizes, limits: bool = True) -> Sizes:
    return {
        name: Size(
            {r: min(amount, template.get(name, size).requests.get(r, amount)) for r, amount in size.requests.items()},
            size.limits if limits else {},
        )
        for name, size in ran.items()
    }
