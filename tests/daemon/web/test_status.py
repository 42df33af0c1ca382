import pytest

from agent.daemon.sampling.daemon import Daemon
from agent.daemon.web.status import daemon_status, outlook
from agent.model.decision import Hold
from agent.model.reason import Reason
from agent.model.settings import Settings
from agent.sizing.state.record import Attempt, Backoff, DaemonRecord

NOW, RETRY_AT = 100, 160


def held(pod, reason, message, attempt=Attempt.RESIZE):
    record = DaemonRecord(backoffs={attempt: Backoff(Reason.QUOTA, "exceeded quota", RETRY_AT, 1)})
    record.follow(pod, 0)
    return Daemon(pod.workload, record, pod, decision=Hold(reason, message))


@pytest.mark.parametrize(
    ("reason", "message", "attempt", "at"),
    [
        (Reason.QUOTA, "exceeded quota", Attempt.RESIZE, RETRY_AT),
        (Reason.QUOTA, "the same cause in other words", Attempt.EVICTION, RETRY_AT),
        (Reason.NOT_RESTORED, "exceeded quota", Attempt.RESIZE, RETRY_AT),
        (Reason.NOT_RESTORED, "it has no room", Attempt.EVICTION, None),
        (Reason.PAUSED, "by alice: exceeded quota", Attempt.RESIZE, None),
    ],
)
def test_a_retry_is_foreseen_by_the_reason_and_not_by_the_words(pod, reason, message, attempt, at):
    daemon = held(pod, reason, message, attempt)
    assert outlook(daemon, Settings(), NOW)[1] == at
    assert outlook(daemon, Settings(), RETRY_AT)[1] is None


def test_a_decision_has_the_kind_of_its_reason(pod):
    decision = daemon_status(held(pod, Reason.QUOTA, "exceeded quota"), pod, {}, Settings(), NOW)["decision"]
    assert decision == {"action": "Hold", "reason": "Quota", "kind": "Failing", "message": "exceeded quota"}
