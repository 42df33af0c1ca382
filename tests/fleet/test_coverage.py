"""From the API's objects to the changes and the status that follow from them."""

import re
from itertools import permutations

import msgspec
import pytest
from hypothesis import given

from agent.fleet.conditions import of_type
from agent.fleet.coverage import (
    MOST_LISTED,
    ClusterPolicyStatus,
    CoverageFacts,
    Removal,
    changes_for,
    cluster_status,
    generated_names,
    rule,
)
from agent.kube.decoders.daemon_sets import parse_daemon_set
from agent.kube.decoders.fleet import parse_cluster_policy
from agent.kube.decoders.policies import parse_policy
from agent.model.cluster_policy import ClusterPolicy
from agent.model.daemon_set import AGENT_LABELS
from agent.model.pod import Workload
from agent.model.policy import Vpa, governing
from tests.fleet.builders import LOGS, NOW
from tests.fleet.cluster_policies import cluster_policy, daemon_set, generated, labelled, sizing_policy
from tests.kube.objects import encoded
from tests.model.fuzzing import EDITS, STRIDES, VALUES, check_record_or_value_error, seeded

NAMESPACES = {"ns": {"team": "a"}, "vendor": {}}
OFF = {"updatePolicy": {"updateMode": "Off"}}
SEEN = {"observedGeneration": 1}
SPOILT = [
    {"exclude": ["vendor"]},
    {"exclude": "vendor/*"},
    {"exclude": ["Vendor/*"]},
    {"selector": {"app": "logs"}},
    {"namespaceSelector": {"matchExpressions": [{"key": "team", "operator": "Is"}]}},
    {"nodePercentage": 200},
]


class Outcome:
    def __init__(self, *cluster_policies, daemon_sets=None, policies=(), **more):
        self.facts = CoverageFacts(
            cluster_policies=[parse_cluster_policy(encoded(each)) for each in cluster_policies],
            daemon_sets=[
                parse_daemon_set(encoded(each)) for each in ([daemon_set()] if daemon_sets is None else daemon_sets)
            ],
            policies=[parse_policy(encoded(each)) for each in policies],
            **{"namespaces": NAMESPACES} | more,
        )
        self.rulings = rule(self.facts)
        self.changes = list(changes_for(self.rulings, self.facts.policies))

    @property
    def done(self):
        """For each policy that is touched, its new source, or None if it goes."""
        return {
            each.current.name if each.current else each.name: None if isinstance(each, Removal) else each.owners[0].name
            for each in self.changes
        }

    def status(self, name="default", refusals=None):
        [policy] = (each for each in self.facts.cluster_policies if each.name == name)
        return cluster_status(policy, ClusterPolicyStatus(), self.rulings, refusals or {}, NOW)

    def left_out(self, name="default"):
        return {each.daemon_set: each.reason for each in self.status(name).left_out}

    def condition(self, kind, name="default"):
        return of_type(self.status(name).conditions, kind)


def test_an_empty_spec_covers_all_but_the_exceptions():
    daemon_sets = [
        daemon_set(),
        daemon_set("vendor/scanner"),
        daemon_set("ns/agent", AGENT_LABELS),
        daemon_set("ns/shy", mode="Off"),
        daemon_set("ns/kept"),
    ]
    outcome = Outcome(cluster_policy(), daemon_sets=daemon_sets, policies=[sizing_policy(target="kept", **OFF)])
    assert outcome.done == {"logs-generated": "default", "scanner-generated": "default"}
    assert outcome.status().covered == ("ns/logs", "vendor/scanner")
    assert outcome.left_out() == {"ns/agent": "OwnAgent", "ns/shy": "OptedOut", "ns/kept": "OwnPolicy"}
    assert outcome.changes[0].spec == sizing_policy()["spec"]


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"exclude": ["ns/*"]}, "Excluded"),
        ({"exclude": ["x/y", "*/l?gs"]}, "Excluded"),
        ({"exclude": ["n/*", "ns/log", "ns/l.gs"]}, None),
        ({"namespaceSelector": labelled(team="a"), "selector": labelled(app="logs")}, None),
        ({"namespaceSelector": labelled(team="b")}, "NotSelected"),
        ({"selector": labelled(of="pods")}, "NotSelected"),
        ({"selector": {}, "namespaceSelector": None, "exclude": None}, None),
    ],
)
def test_scope_decides_and_is_not_passed_on(spec, reason):
    outcome = Outcome(cluster_policy(**spec), daemon_sets=[daemon_set(labels={"app": "logs"})], policies=[generated()])
    assert outcome.left_out().get("ns/logs") == reason
    assert outcome.done == ({"logs-generated": None} if reason else {})


def test_a_pattern_that_matches_nothing_is_named():
    message = Outcome(cluster_policy(exclude=["ns/*", "vendr/*"])).condition("IgnoredFields").message
    assert "vendr/*" in message
    assert "ns/*" not in message


@pytest.mark.parametrize("place", ["mode", "pod_mode"])
@pytest.mark.parametrize("value", ["Off", "off", "OFF", " Off\n", "false"])
def test_opting_out(place, value):
    outcome = Outcome(cluster_policy(), daemon_sets=[daemon_set(**{place: value})], policies=[generated()])
    assert (outcome.done, outcome.left_out()) == ({"logs-generated": None}, {"ns/logs": "OptedOut"})


@pytest.mark.parametrize("value", ["Of", "InPlace", ""])
def test_another_value_of_the_annotation_starts_nothing_and_restores_nothing(value):
    odd = [daemon_set(mode=value)]
    assert Outcome(cluster_policy(), daemon_sets=odd).done == {}
    outcome = Outcome(cluster_policy(), daemon_sets=odd, policies=[generated()])
    assert [each.spec["updatePolicy"] for each in outcome.changes] == [{"updateMode": "Off"}]
    assert outcome.left_out() == {"ns/logs": "InvalidAnnotation"}


@pytest.mark.parametrize("target", ["logs", "logging.example.com/main"])
def test_an_active_vpa_is_left_alone(target):
    operator = {"apiVersion": "example.com/v1", "kind": "Logging", "name": "main", "controller": True}
    managed = {"daemon_sets": [daemon_set(ownerReferences=[operator])]}
    active, idle = ([Vpa("ns", "v", Workload("ns", target), active)] for active in (True, False))
    outcome = Outcome(cluster_policy(), vpas=active, **managed)
    assert (outcome.done, outcome.left_out()) == ({}, {"ns/logs": "Conflict"})
    assert Outcome(cluster_policy(), vpas=active, policies=[generated()], **managed).done == {}
    assert Outcome(cluster_policy(), vpas=idle, **managed).status().covered == ("ns/logs",)
    assert Outcome(cluster_policy(**OFF), vpas=active, **managed).status().covered == ("ns/logs",)


def test_the_more_specific_policy_wins_and_then_the_first_name():
    ranked = [
        cluster_policy("z", selector=labelled(app="logs")),
        cluster_policy("y", namespaceSelector=labelled(team="a")),
        cluster_policy("a"),
        cluster_policy("b"),
    ]
    for first in range(3):
        names = [each["metadata"]["name"] for each in ranked[first:]]
        for order in permutations(ranked[first:]):
            outcome = Outcome(*order, daemon_sets=[daemon_set(labels={"app": "logs"})])
            assert [owner.name for owner in outcome.changes[0].owners] == names
    assert (outcome.left_out("a"), outcome.left_out("b")) == ({}, {"ns/logs": "Overlap"})
    assert "1 DaemonSet with b, and wins 1" in outcome.condition("Overlapping", "a").message
    assert "1 DaemonSet with a, and wins 0" in outcome.condition("Overlapping", "b").message


@pytest.mark.parametrize("spec", SPOILT, ids=str)
def test_a_spoilt_edit_neither_widens_nor_restores(spec):
    narrowed = {"exclude": ["ns/logs"]} | spec
    both = [daemon_set(), daemon_set("vendor/scanner")]
    outcome = Outcome(cluster_policy(**narrowed), cluster_policy("wide"), daemon_sets=both, policies=[generated()])
    assert outcome.done == {}
    ready = outcome.condition("Ready")
    assert (ready.status, ready.reason) == ("False", "InvalidPolicy")
    assert f"spec.{next(iter(spec))}" in ready.message


def test_a_spoilt_policy_does_not_stop_another():
    spoilt = cluster_policy("a", namespaceSelector=labelled(team="a"), exclude=["bad"])
    daemon_sets = [daemon_set(), daemon_set("ns/new"), daemon_set("vendor/scanner")]
    outcome = Outcome(spoilt, cluster_policy(**OFF), daemon_sets=daemon_sets, policies=[generated()])
    assert outcome.done == {"logs-generated": "default", "scanner-generated": "default"}
    assert outcome.left_out("a")["ns/new"] == "InvalidPolicy"


@pytest.mark.parametrize("unknown", [{"namespaces": {}}, {"daemon_sets": [], "unreadable": {"ns/logs": "spec: bad"}}])
def test_what_cannot_be_read_stays_as_it_is(unknown):
    policy = cluster_policy(namespaceSelector={"matchExpressions": [{"key": "team", "operator": "DoesNotExist"}]})
    assert Outcome(policy, **unknown).done == Outcome(policy, policies=[generated()], **unknown).done == {}
    assert Outcome(policy, **unknown).left_out() == {"ns/logs": "Unreadable"}


@pytest.mark.parametrize("spec", [{}, OFF, {"nodePercentage": 200}])
def test_an_own_policy_wins_at_once_and_the_generated_one_goes_when_it_has_a_status(spec):
    stopped = generated(status={"fleet": {"shrinkStop": {"message": "m", "stoppedAt": "2026-01-01T00:00:00Z"}}})
    outcome = Outcome(cluster_policy(), policies=[stopped, sizing_policy(**spec)])
    policy, rival = governing(LOGS, outcome.facts.policies, ())
    assert (policy.name, rival, policy.fleet.shrink_stop.message, outcome.done) == ("mine", None, "m", {})
    outcome = Outcome(cluster_policy(), policies=[stopped, sizing_policy(status=SEEN, **spec)])
    assert outcome.done == {"logs-generated": None}


def test_a_users_policy_is_never_taken_for_a_generated_one():
    namesake, copy = sizing_policy("logs-generated", target="other"), generated(name="copy", target="third")
    [change] = Outcome(cluster_policy(), policies=[namesake, copy]).changes
    assert (change.current, change.name) == (None, generated_names(LOGS)[1])
    # It keeps that name, and so its status, when the first becomes free.
    assert Outcome(cluster_policy(), policies=[generated(name=change.name)]).done == {}


def test_a_changed_target_is_set_right_in_place():
    both, policies = [daemon_set(), daemon_set("ns/other")], [generated(target="other")]
    outcome = Outcome(cluster_policy(), daemon_sets=both, policies=policies)
    assert [(each.name, bool(each.current), each.spec["targetRef"]["name"]) for each in outcome.changes] == [
        ("logs-generated", True, "logs"),
        ("other-generated", False, "other"),
    ]


def test_the_longest_names_give_valid_and_distinct_ones():
    long = ["a" * cut + separator + "b" * (252 - cut) for cut in range(228, 245) for separator in ".-"] + ["a" * 243]
    names = [name for each in long for name in generated_names(Workload("ns", each))]
    assert len(set(names)) == len(names) >= len(long)
    label = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
    assert [name for name in names if len(name) > 253 or not re.fullmatch(rf"{label}(\.{label})*", name)] == []


def test_the_status_is_bounded_and_puts_trouble_first():
    daemon_sets = [daemon_set(f"{namespace}/{number:x>253}") for namespace in NAMESPACES for number in range(1000)]
    refusals = dict.fromkeys((Workload("vendor", f"{number:x>253}") for number in range(300)), "no " * 5000)
    status = Outcome(cluster_policy(exclude=["ns/*"]), daemon_sets=daemon_sets).status(refusals=refusals)
    assert (status.covered_count, status.left_out_by_reason) == (700, {"Rejected": 300, "Excluded": 1000})
    assert (len(status.covered), {each.reason for each in status.left_out}) == (MOST_LISTED, {"Rejected"})
    assert len(msgspec.json.encode(status)) < 256 * 1024


@seeded(15)
@given(VALUES, STRIDES, EDITS)
def test_any_cluster_policy_is_read_or_refused(value, stride, edits):
    document = cluster_policy(selector=labelled(a="b"), namespaceSelector=labelled(a="b"), exclude=["a/*"], **OFF)
    check_record_or_value_error(parse_cluster_policy, document, ClusterPolicy, value, stride, edits)
