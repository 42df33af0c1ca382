"""Which DaemonSets daemonfit sizes, and why not the others."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from agent.fleet.diagnosis.findings import Finding, Level
from agent.fleet.diagnosis.surroundings import Surroundings
from agent.model.cluster_policy import Omission
from agent.model.decision import Hold
from agent.model.pod import Workload
from agent.model.policy import applying, governing
from agent.model.reason import Alert, reasons
from agent.model.wording import some

SIZED, LEFT_OUT = "Sized", "LeftOut"
_LEFT_OUT_BY_MISTAKE = (Omission.REJECTED, Omission.INVALID_POLICY, Omission.INVALID_ANNOTATION, Omission.UNREADABLE)


class Governance(Struct, frozen=True, kw_only=True, rename="camel"):
    daemon_set: str
    state: str
    """Sized, LeftOut, or the reason for which no policy is followed."""
    message: str = ""
    policy: str | None = None
    update_mode: str | None = None
    cluster_policy: str | None = None
    shrink_stop: str | None = None


def governance_of(workload: Workload, around: Surroundings, owner: str = "") -> Governance:
    policy, rival = governing(workload, around.policies, around.vpas, owner)
    hold = applying(policy, rival)
    state, message = (str(hold.reason), hold.message) if isinstance(hold, Hold) else (SIZED, "")
    if policy is None:
        if left_out := around.left_out.get(str(workload)):
            state, message = LEFT_OUT, f"{left_out.message} ({left_out.reason})"
        return Governance(daemon_set=str(workload), state=state, message=message)
    return Governance(
        daemon_set=str(workload),
        state=state,
        message=message,
        policy=policy.name,
        update_mode=str(policy.mode),
        cluster_policy=policy.generated_by or None,
        shrink_stop=policy.fleet.shrink_stop.message if policy.fleet.shrink_stop else None,
    )


def check_policies(every: Sequence[Governance], around: Surroundings) -> Iterator[Finding]:
    left_out = filter(None, (around.left_out.get(each.daemon_set) for each in every))
    if failed := [f"{each.daemon_set} ({each.reason})" for each in left_out if each.reason in _LEFT_OUT_BY_MISTAKE]:
        yield Finding("Policies", Level.PROBLEM, f"a ClusterSizingPolicy cannot be applied to {some(failed)}")
    if broken := [
        f"{each.daemon_set} ({each.state})" for each in every if each.state in reasons(Alert.POLICY_UNUSABLE)
    ]:
        yield Finding("Policies", Level.PROBLEM, f"not followed for {some(broken)}")
    if stopped := [each.daemon_set for each in every if each.shrink_stop]:
        yield Finding("Policies", Level.WARNING, f"shrinking has stopped, after failures, for {some(stopped)}")
