"""What an autoscaler buys beside daemonfit, in the benchmark's simulation."""

import math

import pytest

from agent.model.policy import Autoscaler
from agent.model.quantity import CPU
from benchmarks import autoscalers_daemonfit, autoscalers_world
from benchmarks.autoscalers_daemonfit import Daemonfit, Split, load_of
from benchmarks.autoscalers_fleet import AGENT, DAEMONS, HOUR, LARGE, SMALL, TICK, TYPES, App, Daemon, Load, summed
from benchmarks.autoscalers_models import ClusterAutoscaler, Karpenter
from benchmarks.autoscalers_world import Resizer, Tally, World

FOUR_CORES = TYPES[1]
LOGS, DNS = (next(each for each in DAEMONS if each.name == name) for name in ("logs", "dns"))
BUSY = Daemon("busy", Load(500, 100), share=0.2)


@pytest.fixture(autouse=True)
def calm(monkeypatch):
    """Nothing happens but what a test does."""
    for name in ("NODE_LIFE", "RUNAWAY_PERIOD", "ROLLOUT_SECONDS", "SETTLED_SECONDS", "UPGRADE_AT"):
        monkeypatch.setattr(autoscalers_world, name, 10**12)


class Scene:
    def __init__(self, model, resizer, daemons=(LOGS, DNS)):
        resizer.daemons, self.tally = (*daemons, AGENT), Tally()
        self.templates = summed(each.template for each in resizer.daemons)
        self.world, self.purchases = World(1, model, resizer, self.tally, hours=24), self.tally.attended

    def wait(self, seconds):
        for _ in range(seconds // TICK):
            self.world.tick()

    def buy(self, size, pool=SMALL):
        self.world.pending.append(App(size, pool, math.inf))
        self.wait(TICK)
        return self.world.booting[-1]

    def buy_a_full_node(self):
        return self.buy(self.world.room_in(FOUR_CORES))

    def settled_node(self, app_size=500):
        machine = self.buy(app_size)
        self.wait(600)
        return machine


class Swelling(Resizer):
    """It pays no heed to the autoscaler."""

    def birth(self, machine, owner, world):
        return summed([owner.template, Load(10, 10)])


@pytest.mark.parametrize("model", [Karpenter, ClusterAutoscaler])
def test_a_node_whose_daemons_take_more_than_was_planned_counts_as_too_small(model):
    scene = Scene(model, Swelling())
    scene.buy_a_full_node()
    scene.wait(230)
    assert scene.purchases.too_small == 1


@pytest.mark.parametrize("model", [Karpenter, ClusterAutoscaler])
def test_a_second_node_for_the_same_pods_counts_as_spare(model):
    scene = Scene(model, Resizer())
    sample = scene.settled_node(app_size=3000)
    scene.world.pending += [App(scene.world.room_in(FOUR_CORES) // 2, SMALL, math.inf) for _ in range(2)]
    scene.wait(TICK)
    sample.pods[DNS].requests = Load(40, 1536)
    sample.run(sample.pods[DNS])
    scene.wait(70)
    assert (scene.purchases.bought, scene.purchases.spare) == (3, 1)


def test_a_sample_that_runs_away_is_planned_at_three_templates():
    scene = Scene(Karpenter, Daemonfit(Autoscaler.KARPENTER))
    scene.settled_node().runaway_at = scene.world.now
    scene.wait(300)
    assert scene.buy(2000).planned.mebibytes == scene.templates.mebibytes + 2 * DNS.template.mebibytes


@pytest.mark.parametrize(
    ("model", "autoscaler"), [(Karpenter, Autoscaler.KARPENTER), (ClusterAutoscaler, Autoscaler.CLUSTER_AUTOSCALER)]
)
def test_a_daemon_that_runs_away_while_a_node_starts_buys_no_second_one(model, autoscaler):
    scene = Scene(model, Daemonfit(autoscaler))
    sample = scene.settled_node(app_size=2500)
    scene.world.pending += [App(scene.world.room_in(FOUR_CORES) // 2, SMALL, math.inf) for _ in range(2)]
    scene.wait(2 * TICK)
    sample.runaway_at = scene.world.now
    scene.wait(300)
    assert (scene.purchases.bought, scene.purchases.too_small) == (2, 0)


def learned_fleet(resizer):
    scene = Scene(Karpenter, resizer)
    for _ in range(4):
        scene.buy(3000)
    scene.wait(round(1.5 * HOUR))
    return scene


def test_a_learned_reference_is_what_is_planned():
    resizer = Daemonfit(Autoscaler.KARPENTER, learned=True)
    scene = learned_fleet(resizer)
    references = [load_of(policy.fleet.reference["main"]) for policy in resizer.fleet.policies.values()]
    assert scene.buy_a_full_node().planned == summed([*references, AGENT.template]) < scene.templates


def test_a_split_has_a_small_node_planned_with_less_and_a_large_one_with_the_templates(monkeypatch):
    scene = learned_fleet(Split())
    monkeypatch.setattr(autoscalers_daemonfit, "UPGRADE_AT", scene.world.now)
    scene.wait(TICK)
    small = scene.buy_a_full_node()
    scene.wait(300)
    assert small.planned == small.daemons < scene.templates
    assert scene.buy(20_000, LARGE).planned == scene.templates
    assert scene.purchases.too_small == 0


def test_a_restart_of_cluster_autoscaler_changes_no_policy():
    resizer = Daemonfit(Autoscaler.CLUSTER_AUTOSCALER)
    scene = Scene(ClusterAutoscaler, resizer)
    scene.settled_node()
    while not scene.world.autoscaler_is_restarting:
        scene.wait(TICK)
    scene.wait(TICK)
    assert {policy.fleet.autoscaler for policy in resizer.fleet.policies.values()} == {Autoscaler.CLUSTER_AUTOSCALER}


def after_a_low_sample(is_full, app_size):
    """The newest pod has 111m. A node is then bought every 30 s; returns the CPU that was set aside for it on each."""
    resizer = Daemonfit(Autoscaler.KARPENTER)
    scene = Scene(Karpenter, resizer, daemons=[BUSY])
    old = scene.settled_node(app_size=3000)
    agent = resizer.agents[old]
    agent.resize(BUSY, {"main": agent.daemons[BUSY].pod.spec_sizes["main"].replacing(CPU, 111, None)})
    old.apps += [App(old.free, SMALL, math.inf)] if is_full else []
    agent.daemons[BUSY].due_at = scene.world.now + 60
    scene.wait(50)
    planned = []
    for _ in range(30):
        planned.append(scene.buy(app_size).planned.millicores - AGENT.template.millicores)
        scene.wait(2 * TICK)
    return planned, scene.purchases


@pytest.mark.parametrize("is_full", [False, True], ids=["a passing low", "the newest node is full"])
def test_the_sample_returns_to_the_reference_while_nodes_keep_coming(is_full):
    planned, purchases = after_a_low_sample(is_full, app_size=2500)
    assert (planned[0], set(planned[8:]), purchases.too_small, purchases.spare) == (111, {500}, 0, 0)


def test_a_node_without_slack_still_holds_what_it_was_bought_for():
    planned, purchases = after_a_low_sample(True, app_size=3700)
    assert (planned[0], planned[-1], purchases.too_small, purchases.spare) == (111, 210, 0, 0)
