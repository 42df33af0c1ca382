"""What to commit to a DaemonSet's template, and what its reader must know. `report` and `export` both print this."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from agent.insight.savings.tally import DaemonSetTally
from agent.insight.savings.template import Commit, Suggestion, is_too_small, rounded, suggest, to_commit
from agent.model.namespace import LimitRule
from agent.model.pod import WHOLE_POD
from agent.model.policy import Policy
from agent.model.quantity import DAY, MEMORY, format_quantity
from agent.model.size import Change
from agent.sizing.fit import Slot

HASTY = "This lowers requests on less than a day of evidence, so a daily peak may not have been seen."
SHRINK_FAILED = "A shrink of it failed or may have done harm, so no request is advised lower."
COARSE_BITS = 2


class TemplateAdvice(Struct, frozen=True):
    suggestion: Suggestion
    commit: Commit
    is_hasty: bool
    """It lowers a request on less than a day of evidence."""
    caveats: list[str]
    """These sentences are coarse and without dates, so that they seldom make a diff."""


def advise(tally: DaemonSetTally, policy: Policy | None, rules: Sequence[LimitRule]) -> TemplateAdvice | None:
    """Returns None while too few pods are measured. Raises ValueError if no pod of that size could start."""
    if not (suggestion := suggest(tally, policy)):
        return None
    commit = to_commit(tally.stated, suggestion, policy, rules)
    # The original requests are compared, so that the file reads the same once its values are committed.
    is_lower = any(
        size.requests.get(resource, 0) < original
        for name, size in commit.sizes.items()
        for resource, original in commit.authored.get(name, {}).items()
    )
    is_hasty = is_lower and (tally.evidence.seconds or 0) < DAY
    return TemplateAdvice(suggestion, commit, is_hasty, list(_caveats(tally, suggestion, commit)))


def subject(container: str) -> str:
    return "the pod" if container == WHOLE_POD else container


def describe_drift(drift: Sequence[Change]) -> str:
    return ", ".join(str(move._replace(container=subject(move.container))) for move in drift)


def _caveats(tally: DaemonSetTally, suggestion: Suggestion, commit: Commit) -> Iterator[str]:
    if not suggestion.may_lower:
        yield SHRINK_FAILED
    for name, size in commit.sizes.items():
        if (peak := tally.incident_peaks.get(name, 0)) > suggestion.needs.get(Slot(name, MEMORY), peak):
            reached = format_quantity(MEMORY, rounded(MEMORY, peak, COARSE_BITS))
            yield (
                f"An incident is left out: {subject(name)} took up to {reached} of memory in it. "
                "That counts as need only if it lasts or recurs."
            )
        for resource, request in size.requests.items():
            if is_too_small(resource, request, suggestion.needs.get(Slot(name, resource), 0)):
                yield (
                    f"Its policy or a LimitRange holds the {resource} request of {subject(name)} "
                    f"at {format_quantity(resource, request)}, which is less than it needs."
                )
