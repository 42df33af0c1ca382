"""Which entries the admission net gets. The template requests 10m and 300Mi."""

import random
import re

import msgspec
import pytest
from msgspec.structs import replace

from agent.fleet import net
from agent.fleet.net import PriorityClass, facts_of, has_a_place_for_all, has_injected_containers, held_sizes
from agent.model.control import Orders, Pause
from agent.model.pod import Container, QoS, Role
from agent.model.policy import UpdateMode
from agent.model.quantity import CPU, MEMORY, MI
from agent.model.size import Size, Sizes
from agent.model.wire import from_wire
from agent.sizing.fit import admits
from tests.fleet.builders import daemon_set, entry, fleet, limit_range, memory, pod, policy, quota, report, sizes

URGENT = PriorityClass("urgent", 1000)


def holding(size, **fields):
    held = pod(size).requests()
    return entry(**{"requested": size, "applied": size, "held": held, "once_sized": True} | fields)


def full(size=None, **fields):
    return holding(size or sizes(40), template_fits=False, **fields)


def facts(*entries, template=None, classes=(), of=None, **given):
    reports = [report(each, name=name) for name, each in zip("abc", entries, strict=False)]
    return facts_of(of or daemon_set(template or sizes(300)), fleet(**{"reports": reports} | given), classes)


def listed(*entries, **given):
    return held_sizes(facts(*entries, **given)).nodes


def requesting(amount):
    return {"main": {"requests": {"memory": amount}}}


def guaranteed(mib):
    return {"main": Size({CPU: 10} | memory(mib), {CPU: 10} | memory(mib))}


def test_an_ordinary_daemon_is_listed_only_where_it_was_sized_and_its_template_does_not_fit():
    assert listed(full(), holding(sizes(40)), full(once_sized=False)) == {"a": requesting("40Mi")}
    assert listed(reports=report(full(), dry_run=True)) == {}


@pytest.mark.parametrize(
    ("name", "classes", "nodes"),
    [
        ("urgent", [URGENT], {"a"}),
        ("", [URGENT], set()),
        ("", [replace(URGENT, is_default=True)], {"a"}),
        ("urgent", [replace(URGENT, preempts=False)], set()),
    ],
)
def test_a_daemon_that_may_preempt_is_listed_wherever_it_holds_less(name, classes, nodes):
    entries = holding(sizes(40)), holding(sizes(300)), holding(sizes(400))
    assert listed(*entries, of=daemon_set(sizes(300), priority_class=name), classes=classes).keys() == nodes


@pytest.mark.parametrize("fits", [True, False])
def test_on_a_tight_node_a_pod_that_its_agent_will_grow_back_starts_at_zero(fits):
    tight = holding(sizes(40), tight=(MEMORY,), template_fits=fits)
    assert listed(tight) == {"a": requesting("0")}
    assert listed(tight, limit_ranges=limit_range(min=memory(8))) == {"a": requesting("8Mi")}
    only_memory = {"main": Size(memory(300))}
    assert listed(replace(tight, requested={}, applied={}), template=only_memory) == {"a": requesting("1Mi")}


@pytest.mark.parametrize(
    "given",
    [
        {"policies": None},
        {"policies": policy(mode=UpdateMode.INITIAL)},
        {"policies": policy({"controlled": (CPU,)})},
        {"control": Orders((Pause(),))},
        {"of": replace(daemon_set(), pod=pod(sizes(300), {"reads_memory_request": True}))},
        {"of": replace(daemon_set(), pod=pod(sizes(300), {"restarts_on": frozenset({MEMORY})}))},
    ],
)
def test_a_pod_that_nobody_would_grow_back_gets_what_was_held(given):
    assert listed(full(tight=(MEMORY,)), **given) == {"a": requesting("40Mi")}


def test_a_quota_must_have_room_for_every_node_at_once():
    both = holding(sizes(40)), holding(sizes(40, 100))
    assert listed(*both, quotas=quota(memory(520))) == {}
    assert listed(*both, quotas=quota(memory(519))) == {"a": requesting("40Mi"), "b": requesting("40Mi")}
    assert listed(*both, quotas=quota(limits=memory(399)))["b"]["main"]["limits"] == {"memory": "100Mi"}


@pytest.mark.parametrize(
    ("reported", "limits"),
    [
        (full(guaranteed(40)), {"memory": "40Mi"}),
        (full(guaranteed(40), applied=guaranteed(90)), {"memory": "90Mi"}),
        (full(guaranteed(40), start={"main": memory(70)}), {"memory": "70Mi"}),
        (full(guaranteed(40), applied={}), None),
        (full(sizes(40, 300)), None),
    ],
)
def test_a_guaranteed_pod_gets_no_limit_below_one_that_ran(reported, limits):
    main = listed(reported, template=guaranteed(300))["a"]["main"]
    assert (main["requests"], main.get("limits")) == ({"memory": "40Mi"}, limits)


@pytest.mark.parametrize(
    "rule", [{"min": memory(100)}, {"min": memory(100), "per_pod": True}, {"max_ratio": {MEMORY: 5}}]
)
def test_an_entry_follows_a_limit_range_that_is_newer_than_the_pod(rule):
    [amount] = listed(full(), limit_ranges=limit_range(**rule))["a"]["main"]["requests"].values()
    assert amount in ("100Mi", "101Mi")


def test_a_request_of_zero_is_kept_unless_it_would_make_the_pod_best_effort():
    assert listed(full(sizes(0))) == {"a": requesting("0")}
    assert listed(full({"main": Size(memory(0))}), template={"main": Size(memory(300))}) == {"a": requesting("1Mi")}


def test_an_init_container_that_the_predecessor_did_not_hold_room_for_is_cut_too():
    template = pod(sizes(300))
    template = replace(template, containers=(Container("setup", Size(memory(200)), Role.INIT), *template.containers))
    assert listed(full(), of=daemon_set(pod=template))["a"]["setup"] == {"requests": {"memory": "40Mi"}}
    assert listed(full(held={CPU: 10} | memory(200)), of=daemon_set(pod=template)) == {"a": requesting("40Mi")}


def test_full_nodes_go_first_where_not_all_have_a_place(monkeypatch):
    known = facts(holding(sizes(40)), full(), classes=[replace(URGENT, is_default=True)])
    assert has_a_place_for_all(known)
    monkeypatch.setattr(net, "MAX_BYTES", 60)
    assert (held_sizes(known).nodes.keys(), has_a_place_for_all(known)) == ({"b"}, False)


def test_a_container_that_a_webhook_adds_is_beyond_the_net():
    assert not has_injected_containers(facts(full()))
    assert has_injected_containers(facts(full(template=sizes(300) | {"proxy": Size(memory(50))})))


def test_no_report_leads_to_an_invalid_pod():
    rng = random.Random(1)

    def amounts():
        return {r: rng.choice([0, 1, 7, 40 * MI, 2**63 - 1]) for r in (CPU, MEMORY) if rng.random() < 0.8}

    def lie():
        return {name: Size(amounts(), amounts()) for name in ("main", "other") if rng.random() < 0.8}

    written = 0
    for _ in range(500):
        template = rng.choice([sizes(300), guaranteed(300), {"main": Size(memory(300))}])
        rule = rng.choice([{}, {"min": memory(50)}, {"max_ratio": {MEMORY: 2.5}, "per_pod": rng.random() < 0.5}])
        lying = full(requested=lie(), applied=lie(), held=amounts(), start={"main": amounts()})
        known = facts(lying, template=template, limit_ranges=limit_range(**rule), quotas=quota(limits=amounts()))
        for wire in held_sizes(known).nodes.values():
            written += 1
            assert wire.keys() == {"main"} and not re.search(r'"-|\.', msgspec.json.encode(wire).decode())
            cut = template["main"].overlaid(from_wire(wire, Sizes)["main"])
            born = known.pod.with_specs({"main": cut})
            assert admits(known.rules, born, {}) and born.qos() != QoS.BEST_EFFORT
            assert all(0 < limit >= cut.requests[r] for r, limit in cut.limits.items())
    assert written > 200
