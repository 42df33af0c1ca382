import json
import math
import random

import pytest
from msgspec.structs import replace

from agent.model.policy import FleetStatus
from agent.model.quantity import CPU, MEMORY, MI
from agent.model.rule import NodeShape, SizeRule
from agent.model.wire import from_wire, to_wire
from agent.sizing.rules.learning import MAX_GROUPS, Lesson, describe_rule, differs, learn
from agent.sizing.usage.demand import MARGIN

TERMS = ("per_pod", "per_max_pod", "per_core", "per_gibibyte")
DAEMONS = {
    (): lambda node: 120,
    ("per_pod",): lambda node: 90 + 2.1 * node.pods,
    ("per_max_pod",): lambda node: 40 + node.max_pods,
    ("per_core",): lambda node: 60 + 10 * node.cores,
    ("per_gibibyte",): lambda node: 80 + 2.5 * node.gibibytes,
    ("per_pod", "per_core"): lambda node: 30 + 3 * node.pods + 6 * node.cores,
}
BY_CORES = DAEMONS["per_core",]


def shape(cores, pods=10, group=""):
    return NodeShape(cores=cores, gibibytes=4 * cores, max_pods=110, pods=pods, group=group)


def taught(*mebibytes_by_cores):
    return [Lesson(shape(cores), round(mebibytes * MI)) for cores, mebibytes in mebibytes_by_cores]


def fleet(mebibytes, count=300, seed=1, spread=0.1, sizes=(2, 4, 8, 16, 32, 64)):
    rng, lessons = random.Random(seed), []
    for _ in range(count):
        cores, per_core = rng.choice(sizes), rng.choice((2, 4, 8))
        facts = {"cores": cores, "gibibytes": cores * per_core, "max_pods": rng.choice((30, 110, 250))}
        node = NodeShape(**facts, pods=rng.randint(5, 100), group=f"{cores}x{per_core}")
        lessons.append(Lesson(node, round(mebibytes(node) * rng.lognormvariate(0, spread) * MI)))
    return lessons


def learned(lessons, previous=None):
    return learn(MEMORY, lessons, previous)


def with_gpus(node):
    return BY_CORES(node) * (3 if node.group == "8x4" else 1)


@pytest.mark.parametrize("count", [60, 3000])
@pytest.mark.parametrize("terms", DAEMONS)
def test_finds_just_the_facts_that_matter_and_covers_unseen_nodes(terms, count):
    rule = learned(fleet(DAEMONS[terms], count))
    assert tuple(term for term in TERMS if getattr(rule, term)) == terms
    assert not rule.groups
    unseen = fleet(DAEMONS[terms], seed=2)
    assert sum(each.need / (1 + MARGIN) > rule.predict(each.shape) for each in unseen) < 0.2 * len(unseen)
    assert sum(rule.predict(each.shape) for each in unseen) < 1.15 * sum(each.need for each in unseen)


def test_the_margin_follows_the_errors():
    none, some, more = (learned(fleet(BY_CORES, spread=spread)).margin for spread in (0, 0.2, 0.4))
    assert none == 0 < some < more / 2


@pytest.mark.parametrize(
    "lessons",
    [
        pytest.param(taught((1, 50), (2, 60), (4, 80)), id="three exact"),
        pytest.param(taught((1, 51), (2, 58), (3, 72), (4, 79)), id="four noisy"),
        pytest.param(taught((1, 50), (1, 51), (2, 60), (2, 60)), id="two sizes twice"),
        *(
            pytest.param(taught((1, 50), (2, 60), (3, 70), (4, 80), wild), id=f"one wild {wild}")
            for wild in [(2, 5000), (4, 1), (1, 900), (5000, 60), (5000, 900000)]
        ),
    ],
)
def test_a_few_small_nodes_size_one_twice_as_large(lessons):
    cores = 2 * max(each.shape.cores for each in lessons[:4])
    assert learned(lessons).predict(shape(cores)) == pytest.approx((40 + 10 * cores) * MI, rel=0.08)


@pytest.mark.parametrize(
    "lessons", [[], taught((1, 50), (2, 60)), taught((1, 90), (2, 40), (4, 70)), taught((2, 50), (2, 50), (8, 400))]
)
def test_too_little_is_known(lessons):
    assert learned(lessons) is None


@pytest.mark.parametrize("lessons", [taught(*[(4, 50)] * 9), taught((1, 50), (2, 50), (4, 50))])
def test_small_nodes_that_need_the_same_say_nothing_of_a_much_larger_one(lessons):
    assert [learned(lessons).is_outgrown_by(shape(cores)) for cores in (8, 9)] == [False, True]


def test_a_rule_reaches_to_half_and_twice_what_was_seen():
    rule = learned(taught((8, 80), (16, 160), (32, 320)))
    assert [rule.predict(shape(cores)) / MI for cores in (0.1, 1e5)] == pytest.approx([40, 640], rel=0.01)


def test_it_survives_a_restart_after_which_its_few_teachers_no_longer_line_up():
    restarted = taught((1, 75), (2, 72), (4, 140))
    assert learned(restarted) is None
    rule = learned(restarted, learned(taught((1, 50), (2, 60), (4, 80))))
    assert [rule.predict(shape(cores)) / MI for cores in (1, 4)] == pytest.approx([75, 120], rel=0.02)
    assert not differs(rule, learned(restarted, rule))


def test_an_empty_node_is_sized_as_the_least_busy_one():
    rule = learned([Lesson(shape(4, pods), 5 * pods * MI) for pods in (20, 40, 60, 80)])
    assert rule.predict(shape(4, pods=0)) == pytest.approx(100 * MI, rel=0.01)


def huge(node):
    return replace(node, cores=9000, gibibytes=90000, max_pods=9000, pods=9000)


LIES = {
    "much more": lambda each: Lesson(each.shape, each.need * 1000),
    "a little more": lambda each: Lesson(each.shape, round(each.need * 1.45)),
    "nothing": lambda each: Lesson(each.shape, 1),
    "huge node": lambda each: Lesson(huge(each.shape), each.need),
    "huge node and need": lambda each: Lesson(huge(each.shape), 2**50),
    "tiny node": lambda each: Lesson(replace(each.shape, cores=0.01, gibibytes=0.01, pods=0), each.need * 20),
    "own group": lambda each: Lesson(replace(each.shape, group="made-up"), 500 * MI),
}


@pytest.mark.parametrize("lie", LIES)
@pytest.mark.parametrize("terms", [(), ("per_pod",), ("per_core",)])
def test_a_few_liars_barely_move_it(terms, lie):
    honest = fleet(DAEMONS[terms])
    rule = learned(honest)
    for previous in (None, rule):
        moved = learned(honest + [LIES[lie](each) for each in honest[:12]], previous)
        for node in (shape(2), shape(16, 50), shape(192, 200)):
            assert moved.predict(node) == pytest.approx(rule.predict(node), rel=0.1)


@pytest.mark.parametrize("fact", ["cores", "gibibytes", "max_pods", "pods"])
def test_impossible_lessons_are_left_out(fact):
    lessons = taught((1, 50), (2, 60), (4, 80))
    bad = [Lesson(replace(shape(2), **{fact: value}), MI) for value in (math.nan, math.inf, -1, 1e-300, 10**400)]
    assert learned([*lessons, *bad, Lesson(shape(2), -1), Lesson(shape(2), 10**400)]) == learned(lessons)


def test_arbitrary_lessons_give_a_rule_that_can_be_stored_or_none():
    rng, rule, rules = random.Random(1), None, 0
    for _ in range(400):
        values = [rng.choice((0, 0.001, 1, 2, 64, 999999)) for _ in range(3)]
        needs = [rng.choice((1, MI, 100 * MI, 2**61)) for _ in range(2)]
        lessons = []
        for _ in range(rng.choice((3, 4, 6, 30))):
            facts = {name: rng.choice(values) for name in ("cores", "gibibytes", "max_pods", "pods")}
            lessons.append(Lesson(NodeShape(**facts, group=rng.choice("ab")), rng.choice(needs)))
        previous, rule = rule, learned(lessons, rule)
        assert differs(previous, rule) or (previous is None) == (rule is None)
        if rule:
            rules += 1
            assert from_wire(json.loads(json.dumps(to_wire(rule), allow_nan=False)), SizeRule) == rule
            assert (rule.predict(shape(4)) or 1) > 0
    assert rules > 50


def test_many_heavy_nodes_are_covered_rather_than_called_wild():
    lessons = fleet(DAEMONS[()], spread=0.02)
    rule = learned([Lesson(each.shape, each.need * (1 if n % 4 else 2)) for n, each in enumerate(lessons)])
    assert rule.predict(shape(4)) > 240 * MI / (1 + MARGIN) * 0.98


def test_a_group_that_stands_out_gets_its_own_size():
    rule = learned(fleet(with_gpus))
    sizes = [rule.predict(shape(8, group=group)) / MI for group in ("8x4", "8x2", "never seen")]
    assert sizes == pytest.approx([420, 140, 140], rel=0.15)


def test_a_group_never_seen_gets_the_margin_of_the_whole_fleet():
    needs = {"a": 100, "b": 130, "c": 170, "d": 220}
    rule = learned([Lesson(shape(4, group=group), need * MI) for group, need in needs.items()] * 10)
    assert {group: rule.predict(shape(4, group=group)) / MI for group in needs} == pytest.approx(needs, rel=0.02)
    assert rule.predict(shape(4, group="e")) >= 195 * MI


def test_the_stored_rule_is_small_and_reads_back():
    groups = ["cpu", "memory", "endsAt", *(f"{n:063}" for n in range(100))]
    rule = learned([Lesson(shape(4, group=group), (100 + n) * MI) for n, group in enumerate(groups)] * 4)
    status = FleetStatus(rules={"main": {MEMORY: rule}})
    text = json.dumps(to_wire(status))
    assert len(rule.groups) == MAX_GROUPS and len(text) < 4096
    assert from_wire(json.loads(text), FleetStatus) == status


def test_order_makes_no_difference():
    lessons = fleet(BY_CORES, 2000)
    assert learned(lessons) == learned(lessons[::-1])


@pytest.mark.parametrize(
    "left",
    [
        pytest.param([], id="none"),
        pytest.param(fleet(with_gpus, 5, seed=3), id="few"),
        pytest.param(fleet(with_gpus, 600, seed=3, sizes=(4,)), id="one size"),
        pytest.param([each for each in fleet(with_gpus, seed=3) if each.shape.group != "8x4"], id="a group is gone"),
        pytest.param(taught((2, 9000), (4, 9000)), id="two liars"),
    ],
)
def test_it_survives_the_loss_of_its_teachers(left):
    rule = learned(fleet(with_gpus))
    assert learned(left, rule) == rule


def test_a_fleet_that_dwindles_does_not_wear_it_away():
    lessons = sorted(fleet(BY_CORES, 600, sizes=range(2, 65)), key=lambda each: each.shape.cores)
    rule = None
    while lessons:
        rule, lessons = learned(lessons, rule), lessons[: len(lessons) * 4 // 5]
    assert rule.predict(shape(64)) == pytest.approx(700 * MI, rel=0.15)


@pytest.mark.parametrize("factor", [0.5, 2])
def test_fewer_nodes_that_contradict_it_replace_it(factor):
    rule = learned(fleet(lambda node: BY_CORES(node) * factor, 12, spread=0.03), learned(fleet(BY_CORES)))
    assert rule.predict(shape(8)) == pytest.approx(140 * factor * MI, rel=0.1)


def test_larger_nodes_correct_a_rule_from_small_ones():
    small = learned(fleet(BY_CORES, sizes=(2,)))
    rule = learned(fleet(BY_CORES, 40, sizes=(2,)) + fleet(BY_CORES, 4, sizes=(32, 64)), small)
    assert rule.predict(shape(48)) == pytest.approx(540 * MI, rel=0.25)


def test_only_a_change_that_matters_is_written():
    rule = learned(fleet(BY_CORES, 500))
    assert not any(differs(rule, learned(fleet(BY_CORES, 500, seed), rule)) for seed in range(2, 6))
    assert not differs(None, None)
    assert differs(None, rule) and differs(rule, None)
    assert differs(rule, replace(rule, per_core=rule.per_core * 1.2))
    assert differs(rule, replace(rule, base=rule.base / 2))
    assert differs(rule, learned(fleet(with_gpus, 500), rule))


def test_wider_experience_is_written_although_the_line_is_the_same():
    rule = learned(taught((1, 50), (2, 60), (4, 80)))
    assert differs(rule, learned(taught((1, 50), (2, 60), (4, 80), (16, 200)), rule))


@pytest.mark.parametrize(
    ("resource", "rule", "text"),
    [
        (MEMORY, SizeRule(base=90 * MI, per_pod=2.1 * MI), "90Mi + 2.1Mi per pod"),
        (MEMORY, SizeRule(base=100 * MI, per_gibibyte=MI / 20, margin=0.2), "120Mi + 0.06Mi per GiB"),
        (CPU, SizeRule(per_max_pod=0.25, per_core=9.99), "0.25m per pod slot + 10m per core"),
        (CPU, SizeRule(), "0"),
    ],
)
def test_describe(resource, rule, text):
    assert describe_rule(resource, rule) == text
