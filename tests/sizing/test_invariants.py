"""Random daemons, policies, usage and faults on a model node: the promises hold, and the agent comes to rest."""

import random
from itertools import pairwise

import pytest
from msgspec.structs import replace

from agent.kube.errors import ApiError
from agent.model.control import Control, Orders, Pause, Pin
from agent.model.decision import Evict
from agent.model.node import Host
from agent.model.quantity import CPU, DAY, GI, HOUR, MEMORY, MI, RESOURCES
from agent.model.size import Size
from agent.sizing.room import free_room
from tests.sizing import builders, promises
from tests.sizing.model_node import Use
from tests.sizing.random_pods import random_pod, random_policy, random_rules, random_use
from tests.sizing.world import World

STORIES, STORIES_WITH_ORDERS, STEPS = 80, 20, 12
MOST_PATCHES_AT_REST = 8
"""In an hour. Each of two resizes that the kubelet keeps refusing can be tried, and taken back, every half hour."""


class Story:
    """One node, and the things that can happen to it."""

    def __init__(self, rng):
        version = rng.choice([(1, 33), (1, 34), (1, 36)])
        node = builders.node(cpu=rng.choice(["6", "16"]), memory=rng.choice(["6Gi", "16Gi"]), kubelet_version=version)
        static = rng.choice([(), (), (CPU,), RESOURCES])
        self.world = World(node=node, static=static, max_share=rng.choice([None] * 4 + [0.3]), check=promises.check)
        self.world.slow, self.may_kill_neighbours = rng.random() < 0.5, False
        self.world.applications_use = rng.choice([None, 0.3, 0.95, 0.95])
        self.filling = False
        """Applications take whatever room frees up."""
        for index in range(rng.randint(1, 3)):
            pod = random_pod(rng, f"daemon-{index}")
            if min(free_room(node, [*self.world.pods, pod]).values()) >= 0:
                daemon = self.world.add(pod, policy=random_policy(rng))
                daemon.uses = {name: random_use(rng, size) for name, size in pod.spec_sizes.items()}
                daemon.rules = random_rules(rng) if rng.random() < 0.25 else ()
        if rng.random() < 0.5 and free_room(node, self.world.pods)[MEMORY] > 2 * GI:
            self.world.applications.append(builders.pod(memory="2Gi", name="shop", workload=None))

    def change_a_daemon(self, rng):
        if not self.world.daemons:
            return
        chosen = rng.choice(self.world.daemons)
        pods = (each for each in self.world.daemons if each.pod.workload == chosen.pod.workload)
        daemon, *outgoing = sorted(pods, key=lambda each: each.outgoing)
        if outgoing and rng.random() < 0.5:
            self.world.delete(outgoing[0])
        match rng.choice(
            ["use"] * 4
            + ["policy", "rules", "sampled", "readable", "rollout", "adopt blind", "climb", "climb", "surge", "idle"]
        ):
            case "use":
                name = rng.choice(list(daemon.uses))
                daemon.uses[name] = random_use(rng, daemon.pod.spec_sizes[name])
            case "policy":
                self.govern(daemon, random_policy(rng) if rng.random() < 0.7 else None)
            case "rules":
                daemon.rules = () if daemon.rules else random_rules(rng)
            case "sampled":
                daemon.sampled = not daemon.sampled
            case "readable":
                daemon.readable = not daemon.readable
            case "rollout":
                self.world.recreate(daemon, revision=str(rng.random()), robbed=self.filling)
            case "climb":
                daemon = chosen if chosen in self.world.daemons else daemon
                name = rng.choice(list(daemon.uses))
                limit = daemon.pod.spec_sizes[name].limits.get(MEMORY) or 100 * MI
                daemon.uses[name].memory = limit // 2
                self.world.climb(daemon, round(limit * rng.choice([0.95, 1.5, 3])), limit * rng.choice([0.2, 1]), name)
            case "idle":
                self.govern(daemon, builders.policy(reserve_percent=50))
                daemon.uses = {name: Use(1, 5 * MI) for name in daemon.uses}
                self.wait(2 * DAY)
            case "surge":
                self.world.surge(daemon, starts=rng.random() < 0.5)
            case "adopt blind":
                self.govern(daemon, None)
                daemon.readable = True
                daemon.uses = {name: Use() for name in daemon.uses}
                self.world.recreate(daemon)
                self.wait(3 * HOUR)
                daemon.readable = False
                self.wait(40)
                self.govern(daemon, builders.policy())

    def give_an_order(self, rng):
        world = self.world
        if not world.daemons:
            return
        pod = rng.choice(world.daemons).pod
        until = world.now + rng.choice([30, HOUR, 3 * DAY])
        terms = {"since": world.now, "until": until, "id": str(rng.random())}
        named = terms | {"namespace": pod.workload.namespace, "daemon_set": pod.workload.name}
        pauses, pins = (
            [o for o in each if o.workload != pod.workload] for each in (world.orders.pauses, world.orders.pins)
        )
        if rng.random() < 0.4:
            pause = Pause(**rng.choice([named, named, terms]), keep_rescue=rng.random() < 0.6)
            world.orders = Orders((*pauses, pause), world.orders.pins)
            return
        amounts = {CPU: rng.choice([20, 500, 3000]), MEMORY: rng.choice([32 * MI, 700 * MI, 5 * GI])}
        amounts = {resource: amounts[resource] for resource in rng.sample(RESOURCES, rng.randint(1, 2))}
        size = rng.choice([Size(amounts), Size(amounts), Size({}, amounts), Size(amounts, amounts)])
        pin = Pin(**named, sizes={rng.choice(list(pod.spec_sizes)): size})
        world.orders = Orders(world.orders.pauses, (*pins, pin))

    def govern(self, daemon, policy):
        for each in self.world.daemons:
            each.policy = policy if each.pod.workload == daemon.pod.workload else each.policy

    def change_the_node(self, rng):
        world, flip = self.world, rng.random() < 0.6
        match rng.randrange(16):
            case 0 | 1:
                world.fill({CPU: rng.choice([0, 150, 900]), MEMORY: rng.choice([0, 100 * MI, GI])})
            case 2:
                world.applications = []
            case 3:
                world.unseen = dict(world.node.allocatable) if flip else {}
            case 4:
                world.stuck = flip
            case 5:
                world.stale_pod_cgroups = flip
            case 6:
                world.coordinator_up = not flip
            case 7:
                world.quiet, world.node = not flip, replace(world.node, cordoned=rng.random() < 0.3)
            case 8:
                available = rng.choice([None, 50 * MI, 8 * GI])
                world.host = Host(memory_available_bytes=available, cpu_busy_share=rng.choice([0.1, 1.0]))
            case 9:
                world.control = rng.choice(list(Control)) if flip else Control.RUNNING
            case 10:
                world.api_error = ApiError(rng.choice([403, 429, 500]), "refused") if rng.random() < 0.4 else None
            case 11 | 12:
                world.restart_agent(killed=flip)
            case 13:
                world.answers_lost = flip
            case 14:
                world.lookups_down = flip
            case 15:
                self.filling = flip

    def wait(self, seconds):
        world = self.world
        displacing = any(daemon.policy and daemon.policy.allow_displacement for daemon in world.daemons)
        self.may_kill_neighbours |= displacing or bool(world.unseen)
        world.run(20)
        for _ in range(4):
            if self.filling and any(amount > 0 for amount in free_room(world.node, world.pods).values()):
                world.fill({CPU: 0, MEMORY: 0})
            world.run(seconds / 4, every=seconds / 4)

    def check_totals(self):
        assert self.may_kill_neighbours or not self.world.neighbours_killed, "room: a neighbour was killed"
        for daemon in self.world.daemons:
            evicted_at = [time for time, decision in daemon.acts if isinstance(decision, Evict)]
            assert all(later - earlier >= DAY for earlier, later in pairwise(evicted_at)), "evictions: twice in a day"

    def check_rest(self):
        """Once nothing changes any more, neither do the sizes."""
        world = self.world
        world.api_error, world.answers_lost = None, False
        world.run(3 * HOUR, every=600)
        before = [len(daemon.acts) for daemon in world.daemons]
        world.run(HOUR, every=240)
        for daemon, count in zip(world.daemons, before, strict=True):
            assert len(daemon.acts) - count <= MOST_PATCHES_AT_REST, daemon.acts[count:]


def tell(seed, orders=False):
    rng = random.Random(seed)
    story = Story(rng)
    for _ in range(STEPS):
        if rng.random() < 0.5:
            story.change_the_node(rng)
        if orders and rng.random() < 0.5:
            story.give_an_order(rng)
        story.change_a_daemon(rng)
        story.wait(rng.choice([40, 400, 2 * HOUR, DAY + HOUR]))
        story.check_totals()
    story.check_rest()


@pytest.mark.parametrize("seed", range(STORIES))
def test_the_promises_hold(seed):
    tell(seed)


@pytest.mark.parametrize("seed", range(STORIES_WITH_ORDERS))
def test_the_promises_hold_under_pauses_and_pins(seed):
    tell(STORIES + seed, orders=True)
