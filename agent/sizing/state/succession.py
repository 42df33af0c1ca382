"""Which record goes with which pod. In a surge a DaemonSet has two pods on a node, and each needs its own."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import NamedTuple

from msgspec.structs import replace

from agent.model.pod import Pod, Workload
from agent.model.quantity import DAY, HOUR
from agent.sizing.state.record import DaemonRecord

HISTORY_KEPT = 8 * DAY
ENTRY_KEPT = HOUR
"""How long a DaemonSet that wants no pod here stays in the report."""
BIRTH_GRACE = 120
"""How long a pod's replacement is waited for."""


class Pairing(NamedTuple):
    workload: Workload
    record: DaemonRecord
    pod: Pod | None = None
    outgoing: bool = False
    """A newer pod is to replace this one. It is sized for as long as it runs, and has no successor of its own."""


def pair_up(known: Iterable[Pairing], pods: Iterable[Pod], now: float) -> list[Pairing]:
    """Pairs records with pods by falling priority, which is the order in which they get room.

    Each record has followed its pod.
    """
    records: defaultdict[Workload, list[Pairing]] = defaultdict(list)
    present: defaultdict[Workload, list[Pod]] = defaultdict(list)
    for pod in pods:
        if pod.workload:
            present[pod.workload].append(pod)
    owners = {pod.uid: workload for workload, each in present.items() for pod in each}
    for pairing in known:
        if (owner := owners.get(pairing.record.pod_uid, pairing.workload)) == pairing.workload:
            records[owner].append(pairing)
        else:  # Another DaemonSet has adopted the pod, with its history and with what was done to it.
            records[owner].insert(0, pairing._replace(workload=owner, record=replace(pairing.record, report=None)))
    pairings = [each for w in sorted({*records, *present}) for each in _pair(w, records[w], present[w], now)]
    surging = {each.workload for each in pairings if each.outgoing}

    def rank(pairing: Pairing) -> tuple[bool, bool, int]:
        """A pod that cannot start must not take room that those which serve could use."""
        pod = pairing.pod
        return (False, pairing.workload in surging and not _has_run(pod), -pod.priority) if pod else (True, True, 0)

    return sorted(pairings, key=rank)


def _pair(workload: Workload, known: list[Pairing], pods: list[Pod], now: float) -> Iterator[Pairing]:
    running = {pod.uid: pod for pod in pods if not (pod.terminating or pod.finished)}
    main = next((each.record for each in known if not each.outgoing), None) or DaemonRecord()
    outgoing = {e.record.pod_uid: e.record for e in known if e.outgoing and e.record.pod_uid in running}

    def recency(pod: Pod) -> tuple[bool, float, bool]:
        """Creation times are whole seconds."""
        return pod.uid in running, pod.created_at, pod.uid in running and pod.uid != main.pod_uid

    newest = max((pod for pod in pods if pod.uid not in outgoing), key=recency, default=None)
    for uid in [uid for uid, pod in running.items() if pod is not newest and uid not in outgoing]:
        outgoing[uid], main = (main, deepcopy(main)) if uid == main.pod_uid else (deepcopy(main), main)
    if newest is None and outgoing and now - main.seen_at >= BIRTH_GRACE:  # The rollout was undone.
        newest = max((running[uid] for uid in outgoing), key=recency)
        disrupted_at, main = main.disrupted_at, outgoing.pop(newest.uid)
        main.disrupted_at = disrupted_at

    if newest:
        main.follow(newest, now)
    elif not _keeps_entry(workload, main, now):
        main.report = None
    if main.report or now - main.seen_at < HISTORY_KEPT:
        yield Pairing(workload, main, newest)
    for uid, record in outgoing.items():
        record.follow(running[uid], now)
        record.journal = main.journal
        if newest and not _has_run(newest):
            _keep_up_with(record, main)
        yield Pairing(workload, record, running[uid], outgoing=True)


def _keeps_entry(workload: Workload, record: DaemonRecord, now: float) -> bool:
    """The entry sizes the next pod, so it stays for as long as one is due. It also tells of a recent harm."""
    entry = record.report
    is_of_use = entry is not None and bool(entry.birth or entry.sized or entry.once_sized or record.governed)
    is_of_use |= any(now - each.last_at < ENTRY_KEPT for each in record.journal.harms)
    return is_of_use and ((workload.is_daemon_set and not record.unwanted) or now - record.seen_at <= ENTRY_KEPT)


def _has_run(pod: Pod) -> bool:
    return any(container.id for container in pod.sized_containers)


def _keep_up_with(predecessor: DaemonRecord, waiting: DaemonRecord) -> None:
    """A rollout can stall for days, and the new pod should then start from what the old one has been through."""
    for name, own in waiting.containers.items():
        theirs = predecessor.containers.get(name)
        is_ahead = theirs and (theirs.sampled_at, theirs.kill) != (own.sampled_at, own.kill)
        if theirs and is_ahead and not own.kill_is_of_this_revision:
            history = waiting.containers[name] = deepcopy(theirs)
            history.start_revision()
            # The kernel shows a climb before the status shows the container.
            history.climb = max(filter(None, (own.climb, theirs.climb)), key=lambda climb: climb.time, default=None)
    waiting.rescues = max(waiting.rescues, predecessor.rescues)
