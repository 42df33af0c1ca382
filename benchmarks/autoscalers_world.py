"""A simulated cluster: applications, spot losses, rollouts, an upgrade of every node, and an autoscaler.

No room is reserved against a daemon: the pods that an autoscaler planned for a node find what is left when they arrive.
"""

import math
import random
from collections import Counter
from dataclasses import dataclass, field

from benchmarks.autoscalers_fleet import (
    DAEMONS,
    HOUR,
    LARGE,
    POOLS,
    SMALL,
    START,
    TEMPLATES,
    TICK,
    TYPES,
    App,
    Consolidation,
    DaemonPod,
    DaemonSet,
    Load,
    Machine,
    NodeType,
    size_of,
    summed,
)
from benchmarks.autoscalers_models import ClusterAutoscaler, Karpenter

APP_SIZES = (100, 1000)
APP_LIFE = 2 * HOUR
BURST_SECONDS = {SMALL: 900, LARGE: 1800}
BURST_PODS = 28
NODE_LIFE = 8 * HOUR
BOOT_SECONDS = 90
TAINT_SECONDS = (0, 120)
"""How long a new node is closed to applications."""
ARRIVAL_SECONDS = (0, 60)
"""How long a pod then takes to land, or to come back after its eviction."""
APPETITE_SPREAD = 0.15
"""The standard deviation, in logarithms, of a daemon's use between nodes of one type and load."""
RUNAWAY_PERIOD = 1300
"""This often a daemon runs away on the newest node."""
EMPTY_SECONDS = 300
SETTLED_SECONDS = 300
"""A node is consolidated only if no pod has come to it for this long."""
ROLLOUT_SECONDS = 2 * HOUR
RESTART_SECONDS = HOUR
"""The autoscaler starts afresh this often."""
SHORT = 0.1
"""A daemon that lacks more than this share of what it uses, and has no room for that, counts as short."""

UPGRADE_AT, MEASURED_FROM = START + 1.5 * HOUR, START + 2 * HOUR
"""Between these times every node is replaced, as it is when its pool gets a new label."""
OUTAGE_SECONDS, OUTAGE_PERIOD = 900, 1800


class Resizer:
    """This one leaves every pod at its template's size."""

    daemons = DAEMONS

    def bought(self, machine: Machine) -> None:
        pass

    def birth(self, machine: Machine, owner: DaemonSet, world: "World") -> Load:
        return owner.template

    def step(self, world: "World") -> None:
        pass


@dataclass
class Purchases:
    bought: int = 0
    too_small: int = 0
    spare: int = 0
    consolidations: int = 0
    useless: int = 0
    most_planned: float = 0
    """The most that was ever set aside for the daemons of a small node, as a share of their templates."""


@dataclass
class Tally:
    attended: Purchases = field(default_factory=Purchases)
    outages: Purchases = field(default_factory=Purchases)
    """These come last, so that their effects stay apart."""
    daemons: int = 0
    short: int = 0
    cost: Counter[str] = field(default_factory=Counter)
    """By pool, as is the next."""
    cost_at_templates: Counter[str] = field(default_factory=Counter)
    """What the same room for applications would cost if every daemon had its template's size."""


class World:
    def __init__(
        self, seed: int, model: type[Karpenter | ClusterAutoscaler], resizer: Resizer, tally: Tally, hours: float
    ) -> None:
        # Applications have a generator of their own, so that every method meets the same ones.
        self._demand, self._chance, self._sampling = (random.Random(f"{seed}/{each}") for each in range(3))
        self._autoscaler, self._resizer, self._tally = model(self._sampling), resizer, tally
        self._measured_until = MEASURED_FROM + hours * HOUR
        self._sized = [daemon for daemon in resizer.daemons if daemon in DAEMONS]
        self.now: float = START
        self.daemon_sets = [DaemonSet(daemon.name, daemon, daemon.template) for daemon in resizer.daemons]
        """Those that new nodes get."""
        self.machines: list[Machine] = []
        self.booting: list[Machine] = []
        self.outdated: list[tuple[Machine, DaemonSet]] = []
        self.pending: list[App] = []
        self._autoscaler.look([], self.daemon_sets, self.now)

    @property
    def has_coordinator(self) -> bool:
        return self.now < self._measured_until or (self.now - self._measured_until) % OUTAGE_PERIOD >= OUTAGE_SECONDS

    @property
    def autoscaler_is_restarting(self) -> bool:
        return (self.now - START) % RESTART_SECONDS == RESTART_SECONDS // 3

    @property
    def _purchases(self) -> Purchases:
        return self._tally.attended if self.now < self._measured_until else self._tally.outages

    def run(self) -> None:
        for pool in POOLS:
            for _ in range(APP_LIFE // BURST_SECONDS[pool]):
                self._add_burst(pool)
        while self.now < self._measured_until + 2 * OUTAGE_PERIOD:
            for pool in POOLS:
                if self._demand.random() < TICK / BURST_SECONDS[pool]:
                    self._add_burst(pool)
            self.tick()

    def tick(self) -> None:
        self._churn()
        self._register()
        self._roll_out()
        self._land()
        self._schedule()
        self._resizer.step(self)
        if self.autoscaler_is_restarting:
            self._autoscaler = type(self._autoscaler)(self._sampling)
        self._autoscaler.look(self.machines, self.daemon_sets, self.now)
        self._plan_again()
        self._buy()
        if self.now % 60 == 0:
            self._upgrade()
            self._consolidate()
            self._count()
        self.now += TICK

    def _add_burst(self, pool: str) -> None:
        demand = self._demand
        for _ in range(demand.randrange(2 * BURST_PODS)):
            size = round(math.exp(demand.uniform(*map(math.log, APP_SIZES))))
            self.pending.append(App(size, pool, self.now + demand.expovariate(1 / APP_LIFE)))

    def _churn(self) -> None:
        now = self.now
        for machine in list(self.machines):
            machine.apps = [app for app in machine.apps if app.ends_at > now]
            machine.used_at = now if machine.apps or machine.expected else machine.used_at
            if now >= machine.lost_at or now - machine.used_at >= EMPTY_SECONDS:
                self.machines.remove(machine)
                lost = machine.expected + ([] if machine.draining else machine.apps)
                self.pending += [App(app.size, app.pool, app.ends_at) for app in lost]
        if self.machines and (now - START) % RUNAWAY_PERIOD == RUNAWAY_PERIOD // 2:
            self.machines[-1].runaway_at = now

    def _register(self) -> None:
        for machine in [each for each in self.booting if each.registered_at <= self.now]:
            self.booting.remove(machine)
            self.machines.append(machine)
            machine.used_at = self.now
            for owner in machine.daemon_sets:
                self._start_daemon(machine, owner)

    def _roll_out(self) -> None:
        """One DaemonSet at a time, and one of its pods in each tick."""
        if (self.now - START) % ROLLOUT_SECONDS == ROLLOUT_SECONDS // 2:
            daemon = self._demand.choice(DAEMONS)
            self.outdated = [(machine, machine.pods[daemon].owner) for machine in self.machines]
        if self.outdated and (next_one := self.outdated.pop())[0] in self.machines:
            self._start_daemon(*next_one)

    def _start_daemon(self, machine: Machine, owner: DaemonSet) -> None:
        """Daemons outrank applications."""
        machine.run(DaemonPod(owner, self.now, self._resizer.birth(machine, owner, self)))
        machine.arrival_at = self.now
        while machine.apps and machine.free < 0:
            displaced = machine.apps.pop()
            self.pending += [] if machine.draining else [displaced]

    def _land(self) -> None:
        now = self.now
        for machine in self.machines:
            if 0 <= now - machine.opens_at < ARRIVAL_SECONDS[1] + TICK and not machine.too_small:
                wanted = size_of(app for app in machine.bought_for if app.ends_at > now)
                machine.too_small = wanted > machine.kind.room(machine.daemons)
                self._purchases.too_small += machine.too_small
            for app in [each for each in machine.expected if each.arrives_at <= now]:
                machine.expected.remove(app)
                if app.size <= machine.free:
                    self._place(app, machine)
                else:
                    self.pending.append(app)

    def _place(self, app: App, machine: Machine) -> None:
        machine.apps.append(app)
        machine.arrival_at, app.moved_by, app.replanned = self.now, None, False

    def _schedule(self) -> None:
        if not self.pending:
            return
        free = {each: each.free - size_of(each.expected) for each in self.machines if each.takes_pods(self.now)}
        waiting, self.pending = self.pending, []
        for app in waiting:
            if machine := _best_fit(app, free):
                self._place(app, machine)
            else:
                self.pending.append(app)

    def _room_on(self, machine: Machine) -> int:
        """Returns the room as the autoscaler sees it."""
        daemons = self._autoscaler.daemons_on(machine, self.now)
        return machine.kind.room(daemons) - size_of(machine.apps) - size_of(machine.expected)

    def _plan_again(self) -> None:
        """The pods for a node that is starting are still Pending, so they are planned again with the latest sample."""
        room = {each: self._room_on(each) for each in (*self.booting, *self.machines) if self.now < each.opens_at}
        for machine in room:
            while room[machine] < 0 and machine.expected:
                app = machine.expected.pop()
                room[machine] += app.size
                app.replanned, app.moved_by = True, None
                self.pending.append(app)
        waiting, self.pending = sorted(self.pending, key=lambda app: -app.size), []
        for app in waiting:
            if target := _best_fit(app, room):
                self._send(app, target, target.opens_at)
            else:
                self.pending.append(app)

    def _buy(self) -> None:
        """Fills the pool's largest type, and then takes the cheapest that holds the same pods."""
        for app in self.pending:
            if app.moved_by and not app.moved_by.useless:
                app.moved_by.useless = True
                self._purchases.useless += 1
        while self.pending:
            types = [kind for kind in TYPES if kind.pool == self.pending[0].pool]
            apps = _pack(self.pending, types[-1].pool, max(map(self.room_in, types)))
            if not apps:
                return  # The daemons seem to leave no room on any type.
            self._order(next(kind for kind in types if size_of(apps) <= self.room_in(kind)), apps)
            self.pending = [app for app in self.pending if app not in apps]

    def room_in(self, kind: NodeType) -> int:
        return kind.room(self._autoscaler.overheads[kind])

    def _order(self, kind: NodeType, apps: list[App]) -> Machine:
        chance, registered_at = self._chance, self.now + BOOT_SECONDS
        opens_at = registered_at + chance.uniform(*TAINT_SECONDS)
        machine = Machine(
            name=f"{chance.getrandbits(32):08x}",
            kind=kind,
            daemon_sets=[each for each in self.daemon_sets if kind in each.types],
            bought_at=self.now,
            bought_for=apps,
            planned=self._autoscaler.overheads[kind],
            registered_at=registered_at,
            opens_at=opens_at,
            lost_at=opens_at + chance.expovariate(1 / NODE_LIFE),
            appetites={daemon: chance.lognormvariate(0, APPETITE_SPREAD) for daemon in self._resizer.daemons},
        )
        self._purchases.bought += 1
        self._purchases.spare += all(app.replanned for app in apps)
        for app in apps:
            self._send(app, machine, opens_at)
        self.booting.append(machine)
        self._resizer.bought(machine)
        return machine

    def _send(self, app: App, machine: Machine, leaves_at: float) -> None:
        app.arrives_at = leaves_at + self._chance.uniform(*ARRIVAL_SECONDS)
        machine.expected.append(app)

    def _upgrade(self) -> None:
        if UPGRADE_AT <= self.now < MEASURED_FROM:
            old = [machine for machine in self.machines if machine.bought_at < UPGRADE_AT]
            minutes_left = max((MEASURED_FROM - self.now - SETTLED_SECONDS) // 60, 1)
            for machine in old[: math.ceil(len(old) / minutes_left)]:
                machine.lost_at = self.now

    def _consolidate(self) -> None:
        """Moves one node's pods to the others, and what is left to a smaller node. It goes by requests alone."""
        now = self.now
        rooms = {machine: self._room_on(machine) for machine in self.machines if machine.takes_pods(now)}
        settled = [
            each for each in rooms if each.apps and not each.expected and now - each.arrival_at >= SETTLED_SECONDS
        ]
        for machine in sorted(settled, key=lambda each: len(each.apps)):
            if (types := self._autoscaler.replacements(machine)) is None:
                continue
            room = {other: left for other, left in rooms.items() if other is not machine and left >= APP_SIZES[0]}
            move = Consolidation()
            evicted = [App(app.size, app.pool, app.ends_at, moved_by=move) for app in machine.apps]
            targets = {app: _best_fit(app, room) for app in sorted(evicted, key=lambda app: -app.size)}
            left = [app for app, target in targets.items() if target is None]
            kind = next((each for each in types if size_of(left) <= self.room_in(each)), None)
            if left and not kind:
                continue
            machine.draining = True
            machine.lost_at = self._order(kind, left).opens_at if left and kind else now
            for app, target in targets.items():
                if target:
                    self._send(app, target, machine.lost_at)
            self._purchases.consolidations += 1
            return

    def _count(self) -> None:
        tally, purchases, now = self._tally, self._purchases, self.now
        for planned in (self._autoscaler.overheads[kind] for kind in TYPES if kind.pool == SMALL):
            purchases.most_planned = max(
                purchases.most_planned, *(a / b for a, b in zip(planned, TEMPLATES, strict=True))
            )
        if not MEASURED_FROM <= now < self._measured_until:
            return
        for machine in self.machines:
            kind = machine.kind
            tally.cost[kind.pool] += kind.cores
            tally.cost_at_templates[kind.pool] += kind.cores * kind.room(machine.daemons) / kind.room(TEMPLATES)
            tally.daemons += len(self._sized)
            tally.short += sum(_is_short(machine, machine.pods[daemon], now) for daemon in self._sized)


def _is_short(machine: Machine, pod: DaemonPod, now: float) -> bool:
    lack = machine.lacks(pod.owner.daemon, now)
    if all(part <= SHORT * (part + request) for part, request in zip(lack, pod.requests, strict=True)):
        return False
    return machine.kind.room(summed([machine.daemons, lack])) < size_of(machine.apps)


def _best_fit(app: App, room: dict[Machine, int]) -> Machine | None:
    """Takes the room."""
    fitting = (each for each, left in room.items() if left >= app.size and each.kind.pool == app.pool)
    if machine := min(fitting, key=room.__getitem__, default=None):
        room[machine] -= app.size
    return machine


def _pack(apps: list[App], pool: str, room: int) -> list[App]:
    packed = []
    for app in apps:
        if app.pool == pool and app.size <= room:
            packed.append(app)
            room -= app.size
    return packed
