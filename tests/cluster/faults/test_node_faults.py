"""A node with a bad disk, a wrong clock or a stuck log reader: no crash, and no person needed."""

import fcntl
import os
import resource
import time

import pytest

from agent.model.quantity import DAY
from tests.cluster.faults.scene import NODE, oversized, shrunk
from tests.cluster.kit import container, daemon_set, hold, memory, millicores, need_policy, uid
from tests.testbed import wait_for

pytestmark = pytest.mark.cluster


def test_bad_state_files_and_a_full_disk(space, agent):
    oversized(space)
    agent.start_ready()
    agent.await_history(space, 4)
    assert agent.stop() == 0
    state = agent.state_dir / "state-v1.json"
    good = state.read_bytes()

    for bad in (good[: len(good) // 2], b"\0\xff" * 100, b'{"format": 99, "records": {}}'):
        state.with_suffix(".previous").write_bytes(good)
        state.write_bytes(bad)
        agent.start_ready()
        assert agent.observed_seconds(space) >= 4
        agent.kill()
    assert (agent.state_dir / "state-v99.json").exists()
    assert agent.log().count("cannot be used") == 3

    state.write_bytes(good)
    agent.start_ready()
    resource.prlimit(agent.process.pid, resource.RLIMIT_FSIZE, (10, 10))
    space.apply(need_policy())
    shrunk(space)
    wait_for(lambda: "daemonfit_checkpoint_failures_total 0" not in agent.get("/metrics"), 60, "a failed checkpoint")
    assert (agent.stop(), state.read_bytes()) == (0, good)
    assert "history is kept in memory meanwhile" in agent.log()


def test_a_clock_that_jumps_ahead_does_not_end_the_warm_up(space, agent):
    oversized(space)
    agent.start_ready()
    began = time.monotonic()
    before = agent.observed_seconds(space)
    agent.set_clock(30 * DAY)
    wait_for(lambda: "the clock was set" in agent.log(), 60, "the jump to be noticed")
    assert agent.observed_seconds(space) <= before + time.monotonic() - began + 2
    agent.set_clock(-30 * DAY)
    space.apply(need_policy())
    assert memory(shrunk(space)) > 30


def test_a_clock_that_is_minutes_ahead_of_the_coordinators_spoils_no_grant(daemonfit, space, agent):
    size = {"cpu": "100m", "memory": "64Mi"}
    space.apply(daemon_set([NODE], container(hold(10), size, size)))
    agent.set_clock(600)
    agent.start_ready()
    first = space.pod(NODE)
    space.apply(need_policy(update={"minReplicas": 1}, minAllowed={"cpu": "300m"}))
    assert millicores(space.pod(NODE, where=lambda pod: uid(pod) != uid(first))) == 300
    assert [code for kind, _, code in daemonfit.writes(space) if kind == "eviction"] == [201]


def test_a_blocked_reader_of_the_audit_log_blocks_nothing(space, agent):
    oversized(space)
    reading, writing = os.pipe()
    try:
        os.write(writing, b"x" * fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ))
        agent.start_ready(stdout=writing)
        space.apply(need_policy())
        shrunk(space)
        assert agent.stop() == 0
    finally:
        os.close(reading)
        os.close(writing)
