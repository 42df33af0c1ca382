import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.kube.client import MAX_OBJECT_BYTES, EventSplitter, ListSplitter, TooLargeError
from agent.kube.errors import jittered_delay
from tests.model.fuzzing import seeded

quick = settings(derandomize=True, deadline=None, database=None)
TEXT = st.text('{}[],:"\\\né', max_size=6)
VALUES = st.recursive(TEXT, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner), max_leaves=4)
OBJECTS = st.lists(st.dictionaries(TEXT, VALUES, max_size=2), max_size=3)


def pieces(splitter, data, size):
    return [piece for start in range(0, len(data), size) for piece in splitter.feed(data[start : start + size])]


@quick
@given(OBJECTS, st.integers(1, 40), st.sampled_from([None, 1]), st.booleans())
def test_a_list_splits_the_same_however_it_arrives(items, size, indent, metadata_last):
    whole = {"metadata": {"continue": "}{"}, "items": items}
    data = json.dumps(whole, indent=indent, sort_keys=metadata_last, ensure_ascii=False).encode()
    splitter = ListSplitter()
    assert list(map(json.loads, pieces(splitter, data, size))) == items
    assert json.loads(splitter.envelope) == whole | {"items": [0] * len(items)}


@quick
@given(OBJECTS, st.integers(1, 40))
def test_events_split_the_same_however_they_arrive(events, size):
    data = "".join(json.dumps(event) + "\n" for event in events).encode()
    assert list(map(json.loads, pieces(EventSplitter(), data + b'{"cut', size))) == events


@seeded()
@given(st.text('{}[],:"\\a\n', max_size=30).map(str.encode), st.integers(1, 5))
def test_malformed_text_splits_the_same_however_it_arrives(text, size):
    data, whole, parts = b'{"items":[' + text, ListSplitter(), ListSplitter()
    assert pieces(parts, data, size) == list(whole.feed(data))
    assert parts.envelope == whole.envelope


@pytest.mark.parametrize(("splitter", "what"), [(EventSplitter, "a watch event"), (ListSplitter, "a listed object")])
@pytest.mark.parametrize(("start", "filling"), [(b'"', b"x"), (b"[", b'"a value",')], ids=["string", "array"])
def test_an_object_past_the_limit_is_refused(splitter, what, start, filling):
    data = b'{"items":[{"a":' + start + filling * (MAX_OBJECT_BYTES // len(filling) + 1)
    with pytest.raises(TooLargeError, match=f"refused {what} above the limit of 16 MiB"):
        pieces(splitter(), data, 2**15)


@pytest.mark.parametrize(("start", "filling"), [(b'"', b"x"), (b"[", b'"a value",')], ids=["string", "array"])
def test_a_long_value_is_not_scanned_again_with_each_chunk(start, filling):
    splitter = ListSplitter()
    pieces(splitter, b'{"items":[{"a":' + start + filling * 1000, 64)
    assert splitter._scanned == len(splitter._pending)


def test_the_limit_is_on_an_object_and_not_on_the_body(monkeypatch):
    monkeypatch.setattr("agent.kube.client.MAX_OBJECT_BYTES", 1000)
    small, large = {"a": "x" * 500}, {"a": "x" * 2000}
    assert len(pieces(ListSplitter(), json.dumps({"items": [small] * 10}).encode(), 100)) == 10
    with pytest.raises(TooLargeError):
        pieces(ListSplitter(), json.dumps({"items": [large]}).encode(), 100)


@pytest.mark.parametrize(("failures", "ceiling"), [(0, 2), (1, 2), (3, 8), (10**6, 30)])
def test_delays_double_up_to_the_cap_and_are_spread(failures, ceiling):
    delays = {jittered_delay(failures, base=2, cap=30) for _ in range(50)}
    assert len(delays) > 1
    assert all(ceiling / 2 <= delay <= ceiling for delay in delays)
