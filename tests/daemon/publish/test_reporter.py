import pytest
from msgspec.structs import replace

from agent.daemon.publish.reporter import has_drifted, has_news, is_urgent
from agent.model.harm import Harm, HarmRecord
from agent.model.node import Node
from agent.model.quantity import CPU, GI, MEMORY, MI
from agent.model.report import DaemonReport, Disruption, DisruptionRequest, NodeFacts, NodeReserve, ReportSpec
from agent.model.size import Size
from agent.sizing.entries import node_facts
from agent.sizing.room import NodeRoom, Vacancies


def sized(mebibytes):
    return {"main": Size({MEMORY: mebibytes * MI})}


ENTRY = DaemonReport(
    namespace="a",
    daemon_set="b",
    pod="b-1",
    pod_uid="1",
    recommended=sized(100),
    birth=sized(100),
    spare={MEMORY: 50 * MI},
)
RESERVE = NodeReserve(kept={MEMORY: 400 * MI}, largest_return={MEMORY: 300 * MI}, applications_use_memory=True)
STORED = ReportSpec(node=NodeFacts(running_pods=50, free={MEMORY: GI}, reserve=RESERVE), daemons=(ENTRY,))


def with_entry(**fields):
    return replace(STORED, daemons=(replace(ENTRY, **fields),))


def with_node(**fields):
    return replace(STORED, node=replace(STORED.node, **fields))


@pytest.mark.parametrize(
    ("spec", "urgent", "drifted"),
    [
        (STORED, False, False),
        (with_entry(recommended=sized(104), message="other words"), False, False),
        (with_node(running_pods=52), False, False),
        (with_entry(recommended=sized(130)), False, True),
        (with_entry(spare={MEMORY: 80 * MI}), False, True),
        (with_node(running_pods=80), False, True),
        (with_node(reserve=replace(RESERVE, kept={MEMORY: 390 * MI})), False, False),
        (with_node(reserve=replace(RESERVE, kept={MEMORY: 310 * MI})), False, True),
        (with_node(reserve=replace(RESERVE, kept={MEMORY: 290 * MI})), True, None),
        (with_entry(spare={MEMORY: 20 * MI}), True, None),
        (with_node(free={MEMORY: GI // 2}), True, None),
        (with_entry(birth=sized(101)), True, None),
        (with_entry(template_fits=False), True, None),
        (with_entry(need={"main": {MEMORY: MI}}), True, None),
        (with_entry(request=DisruptionRequest(Disruption.EVICT, sized(200))), True, None),
        (replace(STORED, daemons=()), True, None),
        (replace(STORED, control="Paused"), True, None),
    ],
)
def test_only_a_change_that_matters_is_written(spec, urgent, drifted):
    assert is_urgent(STORED, spec) == urgent
    assert urgent or has_drifted(STORED, spec) == drifted


@pytest.mark.parametrize(("free", "reported"), [(-5, 0), (0, 0), (1, 1), (700, 512), (1023, 512), (1024, 1024)])
def test_free_room_is_never_overstated(free, reported):
    node = Node(name="n", allocatable={CPU: 4000, MEMORY: 4 * GI})
    room = NodeRoom(
        node, [], 0, 0, placed=[], vacancies=Vacancies(), memory_is_used=False, spends_requested_memory=False
    )
    room.free = {CPU: free, MEMORY: free * MI}
    assert node_facts(node, 3, room).free == {CPU: reported, MEMORY: reported * MI}


def harmed(kind, count, last_at, reason="RightSized", **fields):
    harms = (HarmRecord(kind=kind, first_at=0, last_at=last_at, count=count),) if count else ()
    return with_entry(harms=harms, reason=reason, **fields)


@pytest.mark.parametrize(
    ("stored", "spec", "haste"),
    [
        (harmed(Harm.CRASH, 0, 0), harmed(Harm.CRASH, 1, 0), is_urgent),
        (harmed(Harm.CRASH, 1, 0), harmed(Harm.CRASH, 2, 10), has_news),
        (harmed(Harm.CRASH, 1, 0), harmed(Harm.CRASH, 2, 7200), is_urgent),
        (harmed(Harm.THROTTLED, 1, 0), harmed(Harm.THROTTLED, 2, 60), has_drifted),
        (harmed(Harm.CRASH, 1, 0), harmed(Harm.CRASH, 0, 0), None),
        (with_entry(reason="Resizing"), with_entry(reason="RightSized", applied=sized(100)), has_news),
        (with_entry(reason="RightSized"), with_entry(reason="NotRunning"), is_urgent),
        (
            replace(with_entry(reason="Resizing"), orders=("pin",)),
            replace(with_entry(reason="NoRoom"), orders=("pin",)),
            is_urgent,
        ),
    ],
)
def test_a_first_harm_is_written_at_once_and_repeats_and_progress_are_gathered(stored, spec, haste):
    assert next((each for each in (is_urgent, has_news, has_drifted) if each(stored, spec)), None) is haste
