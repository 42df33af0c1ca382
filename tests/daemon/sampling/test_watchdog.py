import asyncio
import time
from types import SimpleNamespace

import pytest

from agent.daemon.daemon_state import Daemon
from agent.daemon.sampling import watchdog
from agent.model.quantity import MI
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
    monkeypatch.setattr(watchdog, "INTERVAL", 0)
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
    watching = asyncio.create_task(watchdog.watch_limits(SimpleNamespace(daemons=[daemon]), alarm.set))
    for _ in range(5):
        await asyncio.sleep(0)
    assert watching.cancel()
    assert alarm.is_set() == alarmed
