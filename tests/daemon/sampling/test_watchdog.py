import asyncio
import time
from types import SimpleNamespace

import pytest

from agent.daemon.sampling import roster as sampling
from agent.daemon.sampling.daemon import Daemon
from agent.daemon.sampling.probe import Probe
from agent.host.cgroups import Cgroups
from agent.model.quantity import MI
from agent.sizing.usage import memory
from tests.host.fake_trees import ID, POD, UID, Tree
from tests.sizing import builders as build


@pytest.mark.parametrize(
    ("age", "used", "usual", "killed", "alarmed"),
    [
        (1, 80, "90Mi", False, False),
        (1, 110, "90Mi", False, True),
        (1, 80, None, False, True),
        (1, 80, "190Mi", False, True),
        (1, 80, "90Mi", True, True),
        (600, 80, "90Mi", False, True),
    ],
    ids=["usual start", "beyond the usual", "no history", "usually near the limit", "killed before", "long running"],
)
async def test_a_climb_raises_the_alarm_unless_it_is_the_usual_start(monkeypatch, age, used, usual, killed, alarmed):
    monkeypatch.setattr(sampling, "INTERVAL", 0)
    pod = build.pod(memory="100Mi/200Mi")
    daemon = Daemon(pod.workload, build.watched(pod, "10m", usual, until=time.time()), pod, build.policy())
    if killed:
        daemon.record.containers["main"].record_kill("earlier", 150 * MI, time.time())
    daemon.probes["main"] = SimpleNamespace(
        limit_needed=lambda monotonic: 800 * MI,
        unreclaimable=used * MI,
        memory_limit=200 * MI,
        watched_from=time.monotonic() - age,
    )
    alarm = asyncio.Event()
    watching = asyncio.create_task(sampling.watch_limits(SimpleNamespace(daemons=[daemon]), alarm.set))
    for _ in range(5):
        await asyncio.sleep(0)
    assert watching.cancel()
    assert alarm.is_set() == alarmed


@pytest.mark.parametrize("news", ["memory rises", "a pass lowers the limit"])
async def test_a_rest_ends_with_an_alarm(tmp_path, monkeypatch, news):
    monkeypatch.setattr(sampling, "INTERVAL", 0.01)
    monkeypatch.setattr(memory, "SHAPE_SECONDS", 0.05)
    tree, pod = Tree(tmp_path, "v2"), build.pod(memory="100Mi/200Mi")

    def holds(used):
        files = {"memory.current": str(used * MI), "memory.stat": f"anon {used * MI}\ninactive_file 0\n"}
        tree.add(f"kubepods/pod{UID}/{ID}", files)

    holds(50)
    probe = Probe(ID, Cgroups(tmp_path).container(POD, ID))
    probe.follow_limit(200 * MI)
    roster = SimpleNamespace(
        daemons=[Daemon(pod.workload, build.watched(pod), pod, build.policy(), {"main": probe})], updates=0
    )
    resting, alarm, rest = asyncio.Event(), asyncio.Event(), sampling._rest
    monkeypatch.setattr(sampling, "_rest", lambda *args: resting.set() or rest(*args))
    watching = asyncio.create_task(sampling.watch_limits(roster, alarm.set))
    async with asyncio.timeout(30):
        await resting.wait()
        assert not alarm.is_set()
        if news == "memory rises":
            holds(190)
        else:
            probe.follow_limit(52 * MI)
            roster.updates += 1
        await alarm.wait()
    watching.cancel()
    await asyncio.wait([watching])
