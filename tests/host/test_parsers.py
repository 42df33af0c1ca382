"""The readers of the machine's files against damaged input."""

import json
import math
import tempfile
from pathlib import Path

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from agent.host.cgroups import Cgroups, Layout
from agent.host.facts import HostReader
from agent.host.state import StateFile
from agent.model.node import Host
from agent.model.quantity import MI
from agent.model.sample import Memory, Sample
from agent.model.settings import Settings
from agent.model.size import Size
from agent.sizing.state.record import StoredRecord
from agent.sizing.usage.history import ContainerHistory
from tests.host.fake_trees import ID, MOUNTS, POD, UID, Tree
from tests.model.fuzzing import EDITS, STRIDES, VALUES, edited, seeded, slots, with_each_field

CONTAINER = f"kubepods/pod{UID}/{ID}"
MEMINFO = b"MemTotal: 900 kB\nSUnreclaim: 1 kB\nKernelStack: 2 kB\nPercpu: 16 kB\n"
WORDS = st.sampled_from([b"", b"max", b"0", b"-1", b"-7", b"1.5", b"9" * 400]) | st.binary(max_size=3)


def damaged(data, word, place, edits):
    """Once with a word replaced, and once with bytes changed."""
    words = data.split()
    return data.replace(words[place % len(words)], word), edited(data, edits)


def numbers_in(record):
    values = (parent[key] for parent, key in slots(msgspec.to_builtins([record])))
    return [value for value in values if isinstance(value, int | float)]


@pytest.mark.parametrize("kind", ["v1", "v2"])
@seeded(20)
@given(word=WORDS, place=st.integers(0, 20), edits=EDITS)
@example(word=b"-1", place=1, edits=[])
@example(word=b"9" * 400, place=0, edits=[])
def test_any_cgroup_file_gives_amounts_or_nothing(tmp_path, kind, word, place, edits):
    Tree(tmp_path, kind).add(CONTAINER)
    for mount, files in MOUNTS[kind].items():
        for name, text in files.items():
            file = tmp_path / mount / CONTAINER / name
            for content in damaged(text.encode(), word, place, edits):
                file.write_bytes(content)
                container = Cgroups(tmp_path).container(POD, ID)
                assert all(0 <= each < math.inf for each in numbers_in([container.read(), container.usage_bytes()]))
            file.write_text(text)


@seeded(60)
@given(WORDS, st.integers(0, 20), EDITS)
@example(b"-99", 4, [])
def test_any_meminfo_gives_an_amount_or_nothing(tmp_path, word, place, edits):
    reader = HostReader(Cgroups(Tree(tmp_path, "v2").root), meminfo=tmp_path / "meminfo")
    for content in damaged(MEMINFO, word, place, edits):
        (tmp_path / "meminfo").write_bytes(content)
        assert 0 <= (reader.read().unreclaimable_kernel_bytes or 0) < 2**80


@seeded(60)
@given(
    above=st.lists(st.text("ab-.:{} é", min_size=1, max_size=4).filter(lambda name: name.strip(".")), max_size=3),
    driver=st.sampled_from(["cgroupfs", "kubepods", "kubelet-kubepods"]),
    qos=st.sampled_from(["", "burstable", "besteffort"]),
    name=st.sampled_from(["{}", "cri-containerd-{}.scope", "crio-{}", "crio-{}.scope", "docker-{}.scope"]),
    stranger=st.text(max_size=5),
)
@example(above=[], driver="cgroupfs", qos="", name="{}", stranger="\0")
@example(above=[], driver="cgroupfs", qos="", name="{}", stranger="..")
def test_a_container_is_found_wherever_its_tree_lies_and_no_other_is(above, driver, qos, name, stranger):
    if driver == "cgroupfs":
        pod = f"kubepods/{qos}/pod{UID}"
    else:
        own = f"{driver}-{qos}" if qos else driver
        pod = f"{driver}.slice/{own + '.slice' if qos else ''}/{own}-pod{UID.replace('-', '_')}.slice"
    with tempfile.TemporaryDirectory() as root:
        (place := Path(root, *above, pod, name.format(ID))).mkdir(parents=True)
        layout = Layout(Path(root))
        assert Path(root, layout.container(UID, ID)) == place
        assert layout.pod(stranger) is None
        assert layout.container(UID, stranger) is None


def record():
    history = ContainerHistory()
    sample = Sample(time=10, seconds=10, cpu_millicores=5, memory=Memory(usage=MI))
    history.observe(sample, Size(), Host(), Settings())
    history.record_kill("old", MI, 5)
    return StoredRecord(containers={"main": history}, revision="r1", seen_at=10)


@seeded(25)
@given(VALUES, STRIDES, EDITS)
def test_any_state_file_gives_records_that_survive_a_checkpoint(tmp_path, value, stride, edits):
    state = StateFile(tmp_path, StoredRecord, 1)
    whole = state.encode({"ns/logs": record()})
    changed = (json.dumps(each).encode() for each in with_each_field(json.loads(whole), value, stride))
    for content in (edited(whole, edits), *changed):
        state.path.write_bytes(content)
        records = state.load()
        assert records or state.problems or json.loads(content)["records"] == {}
        state.path.write_bytes(state.encode(records))
        assert (state.load(), state.problems) == (records, [])
