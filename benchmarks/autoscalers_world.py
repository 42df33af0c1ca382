"""A simulated cluster with one DaemonSet, in Mi of memory: applications, spot losses, rollouts and an autoscaler.

No room is reserved against a daemon: the pods that an autoscaler planned for a node find what is left when they arrive.
"""

import math
import random
from dataclasses import dataclass, field

TICK = 10
HOUR = 3600
START = 1_800_000_000
TEMPLATE = 500
TYPES = (3500, 7300, 15000, 30500)
APP_SIZES = (100, 3300)
APP_LIFE = 3 * HOUR
BURST_SECONDS = 120
NODE_LIFE = 8 * HOUR
BOOT_SECONDS = 90
TAINT_SECONDS = (0, 120)
"""How long a new node is closed to applications."""
ARRIVAL_SECONDS = (0, 60)
"""How long a pod then takes to land, or to come back after its eviction."""
EMPTY_SECONDS = 300
CONSOLIDATION_SECONDS = 60
CANDIDATES = 3
SETTLED_SECONDS = 300
"""A node is consolidated only if no pod has come to it for this long."""
ROLLOUT_SECONDS = 6 * HOUR
SHORT = 0.9
"""A daemon with less than this share of its need, and no room for more, counts as short."""


@dataclass(eq=False)
class Consolidation:
    useless: bool = False


@dataclass(eq=False)
class App:
    size: int
    ends_at: float
    arrives_at: float = 0
    moved_by: Consolidation | None = None
    """Until it runs again."""


@dataclass(eq=False)
class Machine:
    name: str
    size: int
    registered_at: float
    lost_at: float
    appetite: float
    apps: list[App] = field(default_factory=list)
    expected: list[App] = field(default_factory=list)
    """Those that the autoscaler has planned for it."""
    bought_for: list[App] = field(default_factory=list)
    overhead: int = TEMPLATE
    """What the autoscaler set aside."""
    opens_at: float = 0
    request: int = 0
    pod_created_at: float = 0
    used_at: float = 0
    arrival_at: float = 0
    draining: bool = False
    too_small: bool = False

    @property
    def need(self) -> int:
        return round((80 + 9 * len(self.apps)) * self.appetite)

    @property
    def free(self) -> int:
        return self.size - self.request - _total(self.apps)

    @property
    def unplanned(self) -> int:
        return self.free - _total(self.expected)

    def takes_pods(self, now: float) -> bool:
        return now >= self.opens_at and not self.draining


class Resizer:
    """This one leaves every pod at the template's size."""

    def birth(self, machine: Machine, now: float) -> int:
        return TEMPLATE

    def step(self, world: "World", now: float) -> None:
        pass


class Karpenter:
    """The newest pod in the cluster, looked at once a minute."""

    def __init__(self, rng: random.Random) -> None:
        self._sample = TEMPLATE

    def overheads(self, machines: list[Machine], now: float) -> dict[int, int]:
        if machines and now % 60 == 0:
            self._sample = max(machines, key=lambda machine: machine.pod_created_at).request
        return dict.fromkeys(TYPES, self._sample)

    def room_on(self, machine: Machine) -> int:
        """It keeps room for a daemon that is below the sample."""
        return machine.unplanned - max(self._sample - machine.request, 0)

    def replacements(self, machine: Machine) -> list[int] | None:
        """The types that may take its place. None if it is to stay."""
        return [size for size in TYPES if size < machine.size]


class ClusterAutoscaler:
    """For each group, the first node listed that is over a minute old, or else the last such sample."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._samples = dict.fromkeys(TYPES, TEMPLATE)

    def first(self, group: list[Machine]) -> Machine:
        return min(group, key=lambda machine: machine.name)

    def overheads(self, machines: list[Machine], now: float) -> dict[int, int]:
        for size in TYPES:
            if group := [each for each in machines if each.size == size and now - each.registered_at > 60]:
                self._samples[size] = self.first(group).request
        return self._samples

    def room_on(self, machine: Machine) -> int:
        return machine.unplanned

    def replacements(self, machine: Machine) -> list[int] | None:
        """It only removes nodes, and only those that are under half full."""
        return [] if 2 * machine.free > machine.size else None


class UnorderedClusterAutoscaler(ClusterAutoscaler):
    def first(self, group: list[Machine]) -> Machine:
        return self._rng.choice(group)


@dataclass
class Tally:
    bought: int = 0
    too_small: int = 0
    consolidations: int = 0
    useless: int = 0
    planned_overhead: int = 0
    daemon_ticks: int = 0
    short_ticks: int = 0
    requested: int = 0
    capacity: int = 0


class World:
    def __init__(self, seed: int, autoscaler: type, resizer: Resizer, tally: Tally) -> None:
        # Applications have a generator of their own, so that every method meets the same ones.
        self._demand, self._chance = random.Random(seed), random.Random(-seed)
        self._autoscaler, self._resizer, self._tally = autoscaler(random.Random(seed + 1000)), resizer, tally
        self.machines: list[Machine] = []
        self.outdated: list[Machine] = []
        self.booting: list[Machine] = []
        self.pending: list[App] = []

    def run(self, hours: float) -> None:
        for now in range(START, START + round(hours * HOUR), TICK):
            self._add_demand(now)
            self.tick(now)

    def tick(self, now: float) -> None:
        self._churn(now)
        self._register(now)
        self._roll_out(now)
        self._land(now)
        self._schedule(now)
        self._resizer.step(self, now)
        overheads = self._autoscaler.overheads(self.machines, now)
        self._buy(overheads, now)
        if now % CONSOLIDATION_SECONDS == 0:
            self._consolidate(overheads, now)
        self._count()

    def _add_demand(self, now: float) -> None:
        demand = self._demand
        if demand.random() < TICK / BURST_SECONDS:
            size = round(math.exp(demand.uniform(*map(math.log, APP_SIZES))))
            replicas = math.ceil(demand.expovariate(1 / 8))
            self.pending += [App(size, now + demand.expovariate(1 / APP_LIFE)) for _ in range(replicas)]

    def _churn(self, now: float) -> None:
        for machine in list(self.machines):
            machine.apps = [app for app in machine.apps if app.ends_at > now]
            machine.used_at = now if machine.apps or machine.expected else machine.used_at
            if now >= machine.lost_at or now - machine.used_at >= EMPTY_SECONDS:
                self.machines.remove(machine)
                self.pending += [] if machine.draining else machine.apps
                self.pending += [App(app.size, app.ends_at) for app in machine.expected]

    def _register(self, now: float) -> None:
        for machine in [each for each in self.booting if each.registered_at <= now]:
            self.booting.remove(machine)
            self.machines.append(machine)
            machine.used_at = now
            self._start_daemon(machine, now)

    def _roll_out(self, now: float) -> None:
        if (now - START) % ROLLOUT_SECONDS == ROLLOUT_SECONDS // 2:
            self.outdated = list(self.machines)
        if self.outdated and (machine := self.outdated.pop()) in self.machines:
            self._start_daemon(machine, now)

    def _start_daemon(self, machine: Machine, now: float) -> None:
        """The daemon outranks applications."""
        machine.request = self._resizer.birth(machine, now)
        machine.pod_created_at = machine.arrival_at = now
        while machine.free < 0:
            displaced = machine.apps.pop()
            self.pending += [] if machine.draining else [displaced]

    def _land(self, now: float) -> None:
        for machine in self.machines:
            for app in [each for each in machine.expected if each.arrives_at <= now]:
                machine.expected.remove(app)
                if app.size <= machine.free:
                    _place(app, machine, now)
                    continue
                self.pending.append(app)
                if app in machine.bought_for and not machine.too_small:
                    machine.too_small = True
                    self._tally.too_small += 1

    def _schedule(self, now: float) -> None:
        if not self.pending:
            return
        free, waiting = {machine: machine.unplanned for machine in self.machines if machine.takes_pods(now)}, []
        for app in self.pending:
            if machine := _best_fit(app, free):
                _place(app, machine, now)
            else:
                waiting.append(app)
        self.pending = waiting

    def _buy(self, overheads: dict[int, int], now: float) -> None:
        """Each time, the type that the pending pods fill best."""
        for app in self.pending:
            if app.moved_by and not app.moved_by.useless:
                app.moved_by.useless = True
                self._tally.useless += 1
        self.pending.sort(key=lambda app: -app.size)
        while self.pending:
            plans = {size: _pack(self.pending, size - overheads[size]) for size in TYPES}
            size = max(TYPES, key=lambda each: _total(plans[each]) / each)
            self._order(size, overheads[size], plans[size], now)
            self.pending = [app for app in self.pending if app not in plans[size]]

    def _order(self, size: int, overhead: int, apps: list[App], now: float) -> Machine:
        chance = self._chance
        name, registered_at = f"{chance.getrandbits(32):08x}", now + BOOT_SECONDS
        appetite = chance.lognormvariate(0, 0.25) * (4 if chance.random() < 0.03 else 1)
        lost_at, opens_at = (
            registered_at + s for s in (chance.expovariate(1 / NODE_LIFE), chance.uniform(*TAINT_SECONDS))
        )
        machine = Machine(
            name, size, registered_at, lost_at, appetite, bought_for=apps, overhead=overhead, opens_at=opens_at
        )
        for app in apps:
            self._send(app, machine, opens_at)
        self.booting.append(machine)
        self._tally.bought += 1
        self._tally.planned_overhead += overhead
        return machine

    def _send(self, app: App, machine: Machine, leaves_at: float) -> None:
        app.arrives_at = leaves_at + self._chance.uniform(*ARRIVAL_SECONDS)
        machine.expected.append(app)

    def _consolidate(self, overheads: dict[int, int], now: float) -> None:
        """Moves one node's pods to the others, and what is left to a smaller node. It goes by requests alone."""
        taking = [machine for machine in self.machines if machine.takes_pods(now)]
        settled = [
            each for each in taking if each.apps and not each.expected and now - each.arrival_at >= SETTLED_SECONDS
        ]
        for machine in self._chance.sample(settled, min(CANDIDATES, len(settled))):
            if (types := self._autoscaler.replacements(machine)) is None:
                continue
            room = {other: self._autoscaler.room_on(other) for other in taking if other is not machine}
            move = Consolidation()
            evicted = sorted(
                (App(app.size, app.ends_at, moved_by=move) for app in machine.apps), key=lambda app: -app.size
            )
            targets = {app: _best_fit(app, room) for app in evicted}
            left = [app for app in evicted if targets[app] is None]
            size = next((each for each in types if _total(left) + overheads[each] <= each), 0)
            if left and not size:
                continue
            machine.draining = True
            machine.lost_at = self._order(size, overheads[size], left, now).opens_at if left else now
            for app, target in targets.items():
                if target:
                    self._send(app, target, machine.lost_at)
            self._tally.consolidations += 1
            return

    def _count(self) -> None:
        tally = self._tally
        tally.daemon_ticks += len(self.machines)
        for machine in self.machines:
            tally.capacity += machine.size
            tally.requested += machine.request
            least = SHORT * machine.need
            tally.short_ticks += machine.request < least and machine.request + machine.free < least


def _total(apps: list[App]) -> int:
    return sum(app.size for app in apps)


def _place(app: App, machine: Machine, now: float) -> None:
    machine.apps.append(app)
    machine.arrival_at, app.moved_by = now, None


def _best_fit(app: App, room: dict[Machine, int]) -> Machine | None:
    """Takes the room."""
    if machine := min((each for each in room if room[each] >= app.size), key=room.get, default=None):
        room[machine] -= app.size
    return machine


def _pack(apps: list[App], room: int) -> list[App]:
    packed = []
    for app in apps:
        if app.size <= room:
            packed.append(app)
            room -= app.size
    return packed
