import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec import Struct

from agent.host import state as state_module
from agent.host.state import StateFile
from agent.model.errors import UserError


class Record(Struct):
    peak: int


OLD, NEW = {"a": Record(1)}, {"a": Record(2), "b": Record(3)}


@pytest.fixture
def state(tmp_path):
    """Two checkpoints have been written."""
    state = StateFile(tmp_path, Record, 1)
    save(state, OLD)
    save(state, NEW)
    return state


def save(state, records):
    state.write(state.encode(records))


def test_a_first_start_and_a_restart(tmp_path):
    state = StateFile(tmp_path / "new/directory", Record, 1)
    assert (state.load(), state.problems) == ({}, [])
    save(state, OLD)
    assert json.loads(state.path.read_text()) == {"format": 1, "records": {"a": {"peak": 1}}}
    assert StateFile(tmp_path / "new/directory", Record, 1).load() == OLD


def test_a_bad_record_is_dropped_alone(state):
    state.path.write_text('{"format":1,"records":{"a":{"peak":1},"b":{"peak":"high"}}}')
    assert state.load() == OLD
    assert ["record b" in problem for problem in state.problems] == [True]


@pytest.mark.parametrize(
    "damage",
    [b"", b'{"format":1,"records":{"a":{"pe', b"\0" * 99, b"[]", b'{"format":1}', b'{"x":' + b"[" * 50_000],
    ids=lambda damage: repr(damage[:12]),
)
def test_a_corrupt_file_is_set_aside_for_the_previous_one(state, damage):
    state.path.write_bytes(damage)
    assert state.load() == OLD
    assert "set aside" in state.problems[0]
    assert state.path.with_suffix(".corrupt").read_bytes() == damage


def test_a_huge_file_is_not_read(state, monkeypatch):
    monkeypatch.setattr(state_module, "MAX_STATE_BYTES", len(state.encode(OLD)))
    assert state.load() == OLD
    assert "above the limit" in state.problems[0]


def test_a_rollback_leaves_the_newer_agents_file_alone(tmp_path):
    newer, older = StateFile(tmp_path, Record, 2), StateFile(tmp_path, Record, 1)
    save(newer, NEW)
    assert older.load() == {}
    assert newer.path.name in older.problems[0]
    save(older, OLD)
    assert newer.load() == NEW


def test_a_newer_format_under_our_name_is_kept_for_its_agent(state, tmp_path):
    newer = StateFile(tmp_path, Record, 2)
    state.path.write_bytes(newer.encode(NEW))
    assert state.load() == OLD
    save(state, {})
    assert newer.load() == NEW


def test_a_full_disk_leaves_the_checkpoint_whole(state, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        save(state, {})
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_dying_between_the_two_renames_loses_only_the_new_checkpoint(state, monkeypatch):
    replace = Path.replace

    def dying(source, target):
        if target == state.path:
            raise SystemExit
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", dying)
    with pytest.raises(SystemExit):
        save(state, {})
    assert state.load() == NEW


def test_writes_from_threads_do_not_mix(state):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(state.write, [state.encode(OLD), state.encode(NEW)] * 5))
    assert state.load() in (OLD, NEW)
    assert state.problems == []


def test_only_one_agent_holds_the_lock_whatever_its_format(state, tmp_path):
    first, successor = StateFile(tmp_path, Record, 1), StateFile(tmp_path, Record, 2)
    assert (first.lock(), first.lock(), successor.lock()) == (True, True, False)
    del first
    assert (successor.lock(), state.lock()) == (True, False)
    del successor
    assert state.lock()


def test_an_unusable_directory(state):
    with pytest.raises(UserError, match="--state-dir"):
        StateFile(state.path / "below-a-file", Record, 1)
