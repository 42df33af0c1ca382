"""A daemon's life as its pods' statuses tell it, and what the agent's journal makes of that."""

import json
import random
import time

import msgspec
import pytest

from agent.daemon.sampling.roster import Roster, Sampler
from agent.host.cgroups import Cgroups
from agent.kube.decoders.pods import parse_pod
from agent.model.harm import MOST_CHANGES, MOST_HARMS, NEW_POD, Harm, HarmRecord, count_harms, describe_harms, harm_day
from agent.model.node import Host
from agent.model.pod import TEMPLATE_ANNOTATION
from agent.model.quantity import DAY, HOUR
from agent.model.reason import Reason
from agent.model.sample import Sample
from agent.model.settings import Settings
from agent.model.size import describe_changes
from agent.model.wire import format_time
from agent.sizing import outcomes
from agent.sizing.harms import Sighting, note_pod
from agent.sizing.state.journal import Journal
from agent.sizing.state.pod_state import SentResize
from agent.sizing.state.record import StoredRecord, load, store
from tests.host.fake_trees import Tree
from tests.kube.objects import encoded
from tests.sizing.builders import size

NOON = 20000.5 * DAY
TEMPLATE = {"requests": {"memory": "200Mi"}, "limits": {"cpu": "1", "memory": "400Mi"}}
LOW_REQUEST = TEMPLATE | {"requests": {"memory": "50Mi"}}
LOW_LIMITS = LOW_REQUEST | {"limits": {"cpu": "100m", "memory": "100Mi"}}
HIGH_LIMIT = TEMPLATE | {"limits": {"cpu": "1", "memory": "1600Mi"}}
PROBED = {"livenessProbe": {"periodSeconds": 10, "failureThreshold": 3}}


class Kubelet:
    """Writes one pod's status."""

    def __init__(self, node, uid, name="logs", born_with=None, **container):
        self.node, self.uid, self.started = node, uid, node.now
        self.status = {"name": "main", "containerID": f"c://{uid}-0", "restartCount": 0, "ready": True}
        self.status["state"] = {"running": {"startedAt": format_time(node.now)}}
        owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": name, "controller": True}
        metadata = {"namespace": "n", "name": uid, "uid": uid, "ownerReferences": [owner]}
        metadata |= {"creationTimestamp": format_time(node.now)}
        if born_with:
            metadata["annotations"] = {TEMPLATE_ANNOTATION: json.dumps({"main": TEMPLATE})}
        self.spec = {"name": "main", "resources": born_with or TEMPLATE, **container}
        self.pod = {"metadata": metadata, "spec": {"containers": [self.spec]}}
        self.pod["status"] = {"phase": "Running", "containerStatuses": [self.status]}
        node.pods.append(self)

    def parsed(self):
        return parse_pod(encoded(self.pod))

    def end(self, code, reason="Error", after=100):
        self.node.now += after
        times = {"startedAt": format_time(self.started), "finishedAt": format_time(self.node.now)}
        end = {"exitCode": code, "reason": reason, "containerID": self.status["containerID"], **times}
        self.status |= {"state": {}, "lastState": {"terminated": end}, "ready": False}

    def restart(self):
        count, self.started = self.status["restartCount"] + 1, self.node.now
        self.status |= {"restartCount": count, "containerID": f"c://{self.uid}-{count}", "ready": True}
        self.status["state"] = {"running": {"startedAt": format_time(self.started)}}

    def evict(self, resource="memory"):
        self.end(137)
        message = f"The node was low on resource: {resource}."
        self.pod["status"] |= {"phase": "Failed", "reason": "Evicted", "message": message}


class Node:
    def __init__(self, root):
        self.now, self.pods, self.told, self.cgroups = NOON, [], [], Cgroups(Tree(root, "v2").root)

    def start_agent(self, records=None):
        self.roster = Roster(Sampler(self.cgroups, Settings()), None, self)
        self.roster.restore({key: load(each) for key, each in (records or {}).items()})

    def restart_agent(self):
        text = msgspec.json.encode({key: store(each) for key, each in self.roster.records().items()})
        self.start_agent(msgspec.json.decode(text, type=dict[str, StoredRecord]))

    def look(self, departed=()):
        self.pods = [each for each in self.pods if each not in departed]
        self.roster.follow([each.parsed() for each in self.pods], 1, False, (), [each.parsed() for each in departed])
        return count_harms(self.record.journal.harms)

    @property
    def daemon(self):
        return next(each for each in self.roster.daemons if each.workload.name == "logs" and not each.outgoing)

    @property
    def record(self):
        return self.daemon.record

    def resize(self, kubelet, resources, reason=Reason.SHRINK, restarts=False):
        before, kubelet.spec["resources"] = kubelet.parsed(), resources
        sent = SentResize(reason, before.spec_sizes, kubelet.parsed().spec_sizes, self.now, restarts=restarts)
        self.record.template = self.record.template or before.spec_sizes
        outcomes.note_resize(self.record, before, sent)

    def killed(self, *_):
        pass

    def harmed(self, daemon, pod, harm):
        self.told.append(harm)


@pytest.fixture
def node(tmp_path, monkeypatch, caplog):
    node = Node(tmp_path)
    monkeypatch.setattr(time, "time", lambda: node.now)
    monkeypatch.setattr(time, "monotonic", lambda: node.now)
    node.start_agent()
    yield node
    assert not [each for each in caplog.get_records("call") if each.exc_info]


@pytest.mark.parametrize(
    ("probes", "end", "kind"),
    [
        (PROBED, (137, "OOMKilled"), Harm.OOM_KILL),
        (PROBED, (137,), Harm.FAILED_PROBE),
        (PROBED, (0, "Completed"), Harm.FAILED_PROBE),
        ({"startupProbe": {}}, (143,), Harm.FAILED_PROBE),
        (PROBED, (134,), Harm.CRASH),
        (PROBED, (2,), Harm.CRASH),
        (PROBED, (0, "Completed", 5), Harm.CRASH),
        ({}, (137,), Harm.CRASH),
        (PROBED, (255, "Unknown"), None),
    ],
)
def test_each_end_counts_once_by_its_cause_through_restarts_of_the_agent(node, probes, end, kind):
    pod = Kubelet(node, "a", **probes)
    node.look()
    for number in (1, 2):
        expected = {kind: number} if kind else {}
        pod.end(*end)
        assert node.look() == expected, "it counts while the kubelet backs off"
        node.restart_agent()
        assert node.look() == expected
        pod.restart()
        assert node.look() == expected
    assert count_harms(node.told) == expected


def test_what_came_before_the_agent_is_left_out_and_what_came_while_it_was_down_is_not(node):
    pod = Kubelet(node, "a")
    pod.end(137, "OOMKilled"), pod.restart()
    node.now += 5
    assert node.look() == {}
    for _ in range(3):
        pod.end(1), pod.restart()
    assert node.look() == {Harm.CRASH: 3}


def test_a_go_program_that_was_unready_before_it_ended_has_failed_its_probe(node):
    pod = Kubelet(node, "a", **PROBED)
    pod.status["ready"] = False
    assert node.look() == {}, "it is only starting"
    for ready in (True, False, False, True, False):
        pod.status["ready"] = ready
        node.look()
    pod.end(2)
    assert node.look() == {Harm.UNREADY: 2, Harm.FAILED_PROBE: 1}


def test_both_pods_of_a_surge_and_their_successor_add_to_one_journal(node):
    old = Kubelet(node, "a")
    node.look()
    old.end(1), old.restart(), node.look()
    new = Kubelet(node, "b")
    node.look(), node.restart_agent()
    old.end(1), new.end(1)
    assert node.look() == {Harm.CRASH: 3}
    Kubelet(node, "c").end(1)
    assert node.look(departed=[old, new]) == {Harm.CRASH: 4}
    node.now += DAY
    assert node.look() == {}


@pytest.mark.parametrize(
    ("sizes", "end", "suspect"),
    [
        (None, (134,), False),
        (LOW_REQUEST, (134,), True),
        (LOW_REQUEST, (137, "OOMKilled"), False),
        (LOW_LIMITS, (137, "OOMKilled"), True),
    ],
)
def test_daemonfit_is_suspected_only_if_what_it_had_cut_bears_on_the_harm(node, sizes, end, suspect):
    pod = Kubelet(node, "a", born_with=sizes)
    node.look()
    pod.end(*end), node.look()
    assert [(each.sized, each.shrunk, each.suspect) for each in node.told] == [(bool(sizes), bool(sizes), suspect)]
    node.record.failed_after_shrink_at = node.now
    node.look()
    assert (node.told[1].kind, node.told[1].suspect) == (Harm.UNDONE_SHRINK, suspect)


@pytest.mark.parametrize(("available", "suspect"), [(5, True), (50, False)])
def test_a_bystander_that_stalls_on_a_node_without_memory_may_be_daemonfits_doing(node, available, suspect):
    pod, _ = Kubelet(node, "a", **PROBED), Kubelet(node, "other", name="other", born_with=LOW_REQUEST)
    node.roster.allocatable_bytes, node.roster.host = 100, Host(memory_available_bytes=available)
    node.look()
    pod.end(137), node.look()
    assert [(each.kind, each.suspect) for each in node.told] == [(Harm.FAILED_PROBE, suspect)]


@pytest.mark.parametrize(
    ("neighbour", "resource", "suspect"),
    [
        (LOW_REQUEST, "memory", True),
        (HIGH_LIMIT, "memory", True),
        (None, "memory", False),
        (LOW_REQUEST, "ephemeral-storage", False),
    ],
)
@pytest.mark.parametrize("seen", [True, False], ids=["seen", "replaced at once"])
def test_a_bystanders_eviction_counts_once_and_not_as_a_kill(node, neighbour, resource, suspect, seen):
    pod, _ = Kubelet(node, "a"), Kubelet(node, "other", name="other", born_with=neighbour)
    node.look()
    pod.evict(resource)
    if seen:
        node.look()
    Kubelet(node, "b")
    assert node.look(departed=[pod]) == {Harm.KUBELET_EVICTION: 1}
    assert [(each.shrunk, each.suspect) for each in node.told] == [(False, suspect)]


@pytest.mark.parametrize("seen", [True, False], ids=["seen", "replaced at once"])
def test_daemonfits_own_restart_and_eviction_are_no_crashes(node, seen):
    pod = Kubelet(node, "a", resizePolicy=[{"resourceName": "memory", "restartPolicy": "RestartContainer"}])
    node.look()
    node.resize(pod, LOW_REQUEST, restarts=True), node.look()
    pod.end(143, after=2), pod.restart()
    assert node.look() == {Harm.DISRUPTION: 1}
    node.daemon.record = outcomes.eviction_accepted(outcomes.eviction_sent(node.record), node.now)
    if seen:
        pod.pod["metadata"]["deletionTimestamp"] = format_time(node.now)
        pod.end(143), node.look()
    node.now += 5
    Kubelet(node, "b")
    assert node.look(departed=[pod]) == {Harm.DISRUPTION: 2}


def test_an_undone_shrink_counts_once_and_every_change_is_kept(node):
    pod = Kubelet(node, "a", born_with=LOW_REQUEST)
    node.look()
    node.now += HOUR
    node.record.failed_after_shrink_at = node.now
    node.resize(pod, TEMPLATE, Reason.GROW), node.look(), node.restart_agent()
    Kubelet(node, "b")
    assert node.look(departed=[pod]) == {Harm.UNDONE_SHRINK: 1}
    assert [(each.reason, describe_changes(each.before, each.after)) for each in node.record.journal.changes] == [
        (NEW_POD, "main memory request 200Mi -> 50Mi"),
        ("Grow", "main memory request 50Mi -> 200Mi"),
    ]
    assert (node.record.journal.watched_at, node.record.journal.sized_at) == (NOON, None)


def test_many_changes_are_merged_and_none_is_lost(node):
    pod = Kubelet(node, "a")
    node.look()
    for step in range(1, 101):
        node.now += 600
        node.resize(pod, TEMPLATE | {"requests": {"memory": f"{200 - step}Mi"}}), node.look()
    changes = node.record.journal.changes
    assert (len(changes), sum(each.count for each in changes)) == (MOST_CHANGES, 100)
    assert (changes[0].before, changes[-1].after) == ({"main": size(memory="200Mi")}, {"main": size(memory="100Mi")})
    assert node.now - changes[-1].first_at < HOUR


@pytest.mark.parametrize(("shares", "minutes"), [([0.9] * 13, 2), ([0.9, 0, 0] * 100, 0)], ids=["lasting", "bursts"])
def test_throttling_counts_in_minutes(node, shares, minutes):
    pod = Kubelet(node, "a", born_with=LOW_LIMITS)
    node.look()
    for share in shares:
        seen = Sighting(node.now, bool, samples=[Sample(time=node.now, seconds=10, throttled_share=share)])
        assert all(each.suspect for each in note_pod(node.record, pod.parsed(), seen))
    assert node.look()[Harm.THROTTLED] == minutes


def test_a_day_of_harms_fits_the_bound_with_each_days_counts_whole():
    journal, chance, every = Journal(), random.Random(1), []
    for now in range(int(NOON), int(NOON + DAY), 300):
        kind = chance.choice([Harm.CRASH, Harm.OOM_KILL, Harm.UNREADY])
        every.append(HarmRecord(kind=kind, first_at=now, last_at=now))
        journal.add_harm(every[-1], now)
    assert len(journal.harms) == MOST_HARMS
    for day in (20000, 20001):
        kept, true = ([each for each in harms if harm_day(each.last_at) == day] for harms in (journal.harms, every))
        assert count_harms(kept) == count_harms(true)
    assert abs(count_harms(journal.harms, now - HOUR).total() - 13) <= 3


def test_counts_are_worded_worst_first():
    counts = {Harm.THROTTLED: 1200, Harm.CRASH: 1, Harm.OOM_KILL: 2, Harm.MISSING: 0}
    assert describe_harms(counts) == "2 OOM kills, 1 crash and 1,200 minutes of CPU throttling"
    assert (describe_harms({Harm.CRASH: 2}), describe_harms({})) == ("2 crashes", "")


def test_a_daemons_own_rescue_is_not_blamed_for_its_eviction(node):
    pod = Kubelet(node, "a", born_with=HIGH_LIMIT)
    node.look()
    pod.evict(), node.look()
    assert [(each.kind, each.suspect) for each in node.told] == [(Harm.KUBELET_EVICTION, False)]


@pytest.mark.parametrize(("was_ready", "times"), [(True, 25), (False, 23)], ids=["turns unready", "is never Ready"])
def test_being_unready_counts_for_as_long_as_it_lasts(node, was_ready, times):
    pod = Kubelet(node, "a", born_with=LOW_REQUEST)
    pod.status["ready"] = was_ready
    node.look()
    pod.status["ready"] = False
    assert node.look()[Harm.UNREADY] == was_ready
    for minute in range(120):
        node.now += 60
        node.look()
        if minute == 61:
            node.restart_agent()
    assert (len(node.told), node.told[-1].last_at, node.told[-1].suspect) == (times, node.now, True)
    pod.status["ready"] = True
    node.now += HOUR
    assert node.look() == {Harm.UNREADY: times}


def test_a_restored_pod_is_no_longer_sized(node):
    pod = Kubelet(node, "a")
    node.look()
    node.resize(pod, LOW_REQUEST), node.look()
    assert node.record.journal.sized_at == NOON
    node.now += HOUR
    node.resize(pod, TEMPLATE, Reason.GROW), node.look()
    pod.end(1), node.look()
    assert (node.record.journal.sized_at, [each.sized for each in node.told]) == (None, [False])
