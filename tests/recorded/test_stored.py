"""What each release stored opens whole: read and written again, it lacks no value and changes none.

The files in stored/ are never rewritten. Each release wrote its own, on a real cluster, but for these:

- `model/state-v1.json` has records that it caught on its tests' model node, and one for each of its reasons.
- What is named `every-field` went through its encoders, with a made-up value wherever a default would stand.
- `*.read.json` is what its decoders made of the objects that daemonfit only reads.
"""

import base64
import gzip
import json
import shutil
from pathlib import Path

import msgspec
import pytest
import yaml

from agent.fleet import samples
from agent.host.state import StateFile
from agent.kube.decoders.fleet import (
    as_data,
    history_name,
    packed,
    parse_cluster_policy,
    parse_cluster_policy_status,
    parse_conditions,
    parse_day,
    parse_policy_status,
    parse_samples,
    samples_data,
)
from agent.kube.decoders.nodes import parse_report
from agent.kube.decoders.policies import parse_policy
from agent.kube.orders import key_of, parse_orders, state_for, text_of
from agent.model.pod import Container, ResizeCondition
from agent.model.quantity import HOUR
from agent.model.wire import to_wire
from agent.sizing.decide.choice import decide
from agent.sizing.state.record import STATE_FORMAT, StoredRecord, load, store
from tests.daemonset.rendering import CHART
from tests.sizing import builders

STORED = Path(__file__).with_name("stored")


def objects(kind):
    """Parametrizes a test with each release's objects of that kind."""
    found = {
        f"{path.parent.name}/{name}": (path.parent.name, name, stored)
        for path in sorted(STORED.glob(f"*/{kind}.json"))
        for name, stored in json.loads(path.read_bytes()).items()
    }
    assert found
    return pytest.mark.parametrize(("release", "name", "stored"), found.values(), ids=found)


def as_read_by(release, kind, name):
    return json.loads((STORED / release / f"{kind}.read.json").read_bytes())[name]


def raw(stored):
    return json.dumps(stored).encode()


def plain(value):
    return json.loads(msgspec.json.encode(value))


def losses(stored, again, path=""):
    """Names each stored value that `again` lacks or has changed. It may have more fields."""
    if isinstance(stored, dict) and isinstance(again, dict):
        kept = [loss for key in stored if key in again for loss in losses(stored[key], again[key], f"{path}.{key}")]
        return kept + [f"{path}.{key} is dropped" for key in stored if key not in again]
    if isinstance(stored, list) and isinstance(again, list) and len(stored) == len(again):
        return [loss for index, each in enumerate(stored) for loss in losses(each, again[index], f"{path}[{index}]")]
    return [] if stored == again else [f"{path}: {stored!r} has become {again!r}"]


def pruned(value, schema):
    """What an API server keeps of a value under that schema."""
    if isinstance(value, list) and "items" in schema:
        return [pruned(each, schema["items"]) for each in value]
    if not isinstance(value, dict):
        return value if value in schema.get("enum", [value]) else None
    schemas = {key: schema.get("properties", {}).get(key, schema.get("additionalProperties")) for key in value}
    unknown = value if schema.get("x-kubernetes-preserve-unknown-fields") else {}
    return unknown | {key: pruned(value[key], own) for key, own in schemas.items() if own}


def assert_the_crd_keeps(stored, plural):
    versions = yaml.load((CHART / f"crds/{plural}.yaml").read_bytes(), yaml.CSafeLoader)["spec"]["versions"]
    [version] = (each for each in versions if stored["apiVersion"] == f"daemonfit.dev/{each['name']}")
    assert version["served"]
    body = {key: stored[key] for key in ("spec", "status")}
    assert losses(body, pruned(body, version["schema"]["openAPIV3Schema"])) == []


@pytest.mark.parametrize("folder", [f"{release}/{of}" for release in ("0.1.0", "0.2.0") for of in ("node", "model")])
def test_a_state_file(folder, tmp_path):
    stored = json.loads((STORED / folder / "state-v1.json").read_bytes())
    for record in stored["records"].values():
        if "request" not in record:
            record.pop("requested_at", None)  # 0.1.0 left the time of an ended request behind, and never read it.
        for patch in ("resize", "unanswered", "unanswered_before"):
            record.get(patch, {}).pop("claims", None)  # The next test has what becomes of a claim.
    file = StateFile(shutil.copytree(STORED / folder, tmp_path / "state"), StoredRecord, STATE_FORMAT)
    records = {key: load(record) for key, record in file.load().items()}
    assert file.problems == []
    again = file.encode({key: store(record) for key, record in records.items()})
    assert losses(stored, json.loads(again)) == []


def test_a_stored_claim_becomes_a_deferred_resize_that_is_taken_back():
    records = json.loads((STORED / "0.2.0/model/state-v1.json").read_bytes())["records"].values()
    stored = next(each for each in records if each.get("resize", {}).get("claims"))
    record = load(msgspec.convert(stored, StoredRecord))
    held, claimed = record.resize.before, record.resize.after
    containers = (
        Container(n, claimed[n], applied=s, allocated=s.requests, id=n, running=True) for n, s in held.items()
    )
    waiting = builders.pod(*containers, resize_pending=ResizeCondition("Deferred"))
    decision = decide(builders.situation(waiting, record, now=record.seen_at + HOUR)).decision
    assert (decision.takes_back, decision.sizes) == (True, held)


@objects("nodereports")
def test_a_node_report(release, name, stored):
    # A withdrawal lasted minutes, and the coordinator now remembers for itself which pods found no room.
    stored = stored | {"status": {key: value for key, value in stored["status"].items() if key != "withdrawals"}}
    assert_the_crd_keeps(stored, "nodereports")
    report, conditions = parse_report(raw(stored)), parse_conditions(raw(stored))
    assert losses(stored["spec"], to_wire(report.spec)) == []
    assert losses(stored["status"], to_wire(report.status) | {"conditions": to_wire(conditions)}) == []


@objects("sizingpolicies")
def test_a_policy(release, name, stored):
    assert_the_crd_keeps(stored, "sizingpolicies")
    policy, status = parse_policy(raw(stored)), parse_policy_status(raw(stored))
    assert losses(as_read_by(release, "sizingpolicies", name), plain(policy)) == []
    assert losses(stored["status"], to_wire(status) | {"fleet": to_wire(policy.fleet)}) == []


@objects("clustersizingpolicies")
def test_a_cluster_policy(release, name, stored):
    assert_the_crd_keeps(stored, "clustersizingpolicies")
    policy, status = parse_cluster_policy(raw(stored)), parse_cluster_policy_status(raw(stored))
    assert losses(as_read_by(release, "clustersizingpolicies", name), plain(policy)) == []
    assert losses(stored["status"], to_wire(status)) == []


@objects("control")
def test_the_orders(release, name, stored):
    orders = parse_orders(raw(stored))
    assert (state_for(orders.fleet_pause) if orders.fleet_pause else "Running") == stored["data"].get(
        "state", "Running"
    )
    texts = {key: json.loads(text) for key, text in stored["data"].items() if key != "state"}
    assert losses(texts, {key_of(order): json.loads(text_of(order)) for order in orders.all}) == []
    if texts:
        assert losses(as_read_by(release, "control", name), plain(orders)) == []


@objects("samples")
def test_the_samples(release, name, stored):
    def opened(data):
        return {key: json.loads(text) for key, text in data.items()}

    again = samples_data(samples.store(parse_samples(raw(stored))))
    assert losses(opened(stored["data"]), opened(again)) == []


@objects("history")
def test_a_day_of_history(release, name, stored):
    def opened(data):
        return {key: json.loads(gzip.decompress(base64.b64decode(text))) for key, text in data.items()}

    day = parse_day(raw(stored))
    assert history_name(day.number) == name
    assert losses(opened(stored["binaryData"]), opened(as_data(packed(day, day.series)))) == []
