"""Work on a whole fleet is done in slices or a thread, and little of it is kept."""

import asyncio
import gc
import sys
import threading

from agent.coordinator import analysis
from agent.coordinator.analysis import NODES_PER_SLICE
from agent.coordinator.writers import net
from agent.model.quantity import MEMORY
from tests.coordinator.writers.test_net_writer import OBJECT, NetWorld
from tests.fleet.builders import LOGS


def spied(monkeypatch, module, name, note):
    """Returns what `note` says of the arguments of each call."""
    real, notes = getattr(module, name), []
    monkeypatch.setattr(module, name, lambda *arguments: notes.append(note(*arguments)) or real(*arguments))
    return notes


async def test_the_nets_facts_are_gathered_between_turns_of_the_event_loop(monkeypatch):
    world, names, turns = NetWorld(), {f"n{number}" for number in range(2 * NODES_PER_SLICE + 1)}, []
    for name in names:
        world.shrink(name, 40, tight=(MEMORY,))

    def note(_, fleet, __):
        asyncio.get_running_loop().call_soon(turns.append, None)
        return len(turns), len(fleet.entries[LOGS])

    slices = spied(monkeypatch, net, "facts_of", note)
    await world.writer.turn(world.now)
    assert slices == [(0, NODES_PER_SLICE), (1, NODES_PER_SLICE), (2, 1)]
    assert world.api.objects[OBJECT]["spec"]["nodes"].keys() == names


async def test_the_nets_entries_are_worked_out_again_only_if_the_facts_or_the_object_change(monkeypatch):
    world = NetWorld()
    plans = spied(monkeypatch, net, "held_sizes", lambda _: None)
    world.shrink("a", 40)
    await world.turns(2)
    right, before = world.api.objects[OBJECT], len(plans)
    await world.turns(5)
    assert len(plans) == before
    world.mirrors.held_sizes.store(world.api.set(OBJECT, right | {"spec": {"format": 1, "nodes": {}}}))
    await world.turns()
    assert world.api.objects[OBJECT]["spec"] == right["spec"]


async def test_the_census_is_taken_off_the_event_loop(monkeypatch):
    world = NetWorld()
    threads = spied(monkeypatch, analysis, "take_census", lambda *_: threading.current_thread())
    world.shrink("a", 40)
    await world.turns()
    assert world.status()["nodes"] == 1
    assert threads and threading.current_thread() not in threads


async def test_a_report_that_has_been_replaced_is_not_kept():
    """An order has every agent write at once, so that would double the memory."""
    world = NetWorld()
    world.shrink("a", 40)
    await world.turns()
    entry, unshared = world.fleet.entries[LOGS]["a"], object()
    world.shrink("a", 50)
    gc.collect()
    assert sys.getrefcount(entry) == sys.getrefcount(unshared)
