"""Flags, Prometheus's answers, manifests and the commands' own objects against made-up and damaged input."""

import math
from argparse import ArgumentError, ArgumentParser, ArgumentTypeError

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st
from yarl import URL

from agent.cli import flags, from_vpa, overhead
from agent.cli.main import main
from agent.cli.snapshot import parse_occupant
from agent.fleet.state import DisruptionBudget
from agent.insight.snapshot import Occupant
from agent.kube.decoders.daemon_sets import parse_daemon_set, parse_pod_template
from agent.kube.decoders.fleet import parse_disruption_budget
from agent.kube.decoders.nodes import parse_tainted_node
from agent.kube.decoders.policies import parse_policy
from agent.model.daemon_set import DaemonSet
from agent.model.errors import UserError
from agent.model.node import TaintedNode
from agent.replay.input.prometheus import client as prometheus
from tests.cli.fake_cluster import daemon_set
from tests.kube import objects
from tests.kube.objects import encoded
from tests.model.fuzzing import (
    EDITS,
    STRIDES,
    VALUES,
    check_record_or_value_error,
    damaged,
    edited,
    outcome,
    seeded,
    with_each_field,
)

FLAG_TEXT = st.text("0123456789.:%[]msdh-", max_size=8) | st.text(max_size=4)
UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


@seeded()
@given(st.lists(st.tuples(st.integers(0, 10**6), st.sampled_from(list(UNITS))), min_size=1, max_size=3))
def test_a_duration_is_the_sum_of_its_parts(parts):
    text = "".join(f"{quarters / 4}{unit}" for quarters, unit in parts)
    assert flags.duration(text) == pytest.approx(sum(quarters / 4 * UNITS[unit] for quarters, unit in parts))


@seeded(200)
@given(FLAG_TEXT)
@example(":" + "9" * 5000)
def test_any_flag_gives_a_value_in_range_or_quotes_the_text(text):
    for parse, is_sane in (
        (flags.duration, lambda seconds: 0 <= seconds < math.inf),
        (flags.interval, lambda seconds: 0.1 <= seconds < math.inf),
        (flags.share, lambda share: 0 < share <= 1),
        (flags.address, lambda address: address[0] != "" and 0 <= address[1] <= 65535),
    ):
        result = outcome(parse, text, refusal=ArgumentTypeError)
        assert repr(text) in str(result) if isinstance(result, ArgumentTypeError) else is_sane(result)


@seeded(200)
@given(st.sampled_from([b"gpu=true:NoSchedule", b"zone=a", b"110", b"16Gi"]), EDITS)
def test_any_shape_of_a_node_is_read_or_refused_with_its_flag(text, edits):
    parser = ArgumentParser(exit_on_error=False)
    overhead.add_arguments(parser)
    for flag in ("--taint", "--label", "--max-pods", "--memory", "--cpu"):
        given = f"{flag}={edited(text, edits).decode(errors='replace')}"
        result = outcome(parser.parse_args, [given], refusal=ArgumentError)
        if isinstance(result, ArgumentError):
            assert flag in str(result)
            assert not result.message.startswith("invalid "), "argparse's own words for an exception"
        else:
            assert getattr(result, flag[2:].replace("-", "_"))


@seeded()
@given(st.sampled_from(["wait", "listen", "switch", "output"]), FLAG_TEXT | st.sampled_from(["On", "0", "json", "5m"]))
def test_any_variable_sets_its_flag_or_is_named(name, text):
    parser = ArgumentParser()
    parser.add_argument("--wait", type=flags.duration)
    parser.add_argument("--listen", type=flags.address)
    parser.add_argument("--switch", action="store_true")
    parser.add_argument("--output", choices=["json"])
    variable = flags.ENV_PREFIX + name.upper()
    if error := outcome(flags.read_environment, parser, {variable: text}, refusal=UserError):
        assert str(error).startswith(f"{variable}: ")
    elif text and name != "switch":
        assert parser.parse_args([]) == parser.parse_args([f"--{name}={text}"])


def answer():
    series = [{"metric": {"pod": "a"}, "value": [60, "0.5"]}, {"metric": {}, "values": [[60, "1"], [120, "NaN"]]}]
    return {"status": "success", "data": {"resultType": "matrix", "result": series}, "warnings": ["partial"]}


def read_answer(body, status=200):
    source = prometheus.Prometheus(None, URL("http://localhost:9090"), "")
    return outcome(source._result, status, bytearray(body), refusal=UserError)


@seeded()
@given(VALUES, STRIDES, EDITS, st.sampled_from([200, 400, 503]))
def test_any_answer_of_prometheus_gives_series_or_names_the_server(value, stride, edits, status):
    for body in damaged(answer(), value, stride, edits):
        if isinstance(found := read_answer(body, status), UserError):
            assert "localhost:9090" in str(found)
        else:
            assert all(0 <= (series.amount or 0) < math.inf for series in found)


def test_nested_aliases_are_refused(tmp_path, capsys):
    levels = "".join(f"l{n + 1}: &l{n + 1} [{f'*l{n}, ' * 9}]\n" for n in range(12))
    (path := tmp_path / "vpa.yaml").write_text(f"l0: &l0 x\n{levels}kind: VerticalPodAutoscaler\n")
    assert main(["from-vpa", "-f", str(path)]) == 2
    assert "its aliases expand too far" in capsys.readouterr().err


def test_a_deeply_nested_answer_is_no_answer():
    assert "gave no answer" in str(read_answer(b'{"x":' + b"[" * 50_000))


@seeded()
@given(EDITS)
def test_any_address_of_prometheus_is_usable_or_refused_without_its_password(edits):
    text = edited(b"https://me:s3cr3t@prometheus.test:9090/a/api/v1/?b=c", edits).decode(errors="replace")
    if isinstance(url := outcome(prometheus._url, text, refusal=UserError), UserError):
        assert "s3cr3t" not in str(url)
    else:
        assert prometheus.Prometheus(None, url, "").address.startswith("http")


def vpa():
    return objects.policy() | {"kind": from_vpa.KIND}


@seeded(30)
@given(VALUES, STRIDES)
def test_any_vpa_gives_a_usable_policy_or_a_note(value, stride):
    for document in with_each_field(vpa(), value, stride):
        conversion = from_vpa.convert(from_vpa.Objects([encoded(document)], blind="there is no cluster"), None)
        assert conversion.policies or conversion.notes
        for policy in conversion.policies:
            assert parse_policy(from_vpa.dump(policy, "json").encode()).error is None


@seeded(40)
@given(EDITS)
def test_a_damaged_manifest_is_converted_or_explained(tmp_path, capsys, edits):
    (file := tmp_path / "vpa.yaml").write_bytes(edited(yaml.safe_dump(vpa()).encode(), edits))
    code, said = main(["from-vpa", "-f", str(file)]), capsys.readouterr()
    assert "report this as a bug" not in said.err
    assert said.err if code else yaml.safe_load(said.out)["kind"] == "SizingPolicy"


def placed_daemon_set():
    return daemon_set(nodeSelector={"pool": "a"}, tolerations=[{"key": "gpu", "operator": "Exists"}])


def pod_template():
    return {"metadata": objects.pod()["metadata"], "template": placed_daemon_set()["spec"]["template"]}


def budget():
    selector = {"matchLabels": {"app": "logs"}, "matchExpressions": [{"key": "tier", "operator": "Exists"}]}
    return {"metadata": {"name": "logs"}, "spec": {"selector": selector, "minAvailable": 1}}


@pytest.mark.parametrize(
    ("parse", "build", "kind"),
    [
        (parse_daemon_set, placed_daemon_set, DaemonSet),
        (parse_pod_template, pod_template, DaemonSet),
        (parse_tainted_node, objects.node, TaintedNode),
        (parse_occupant, objects.pod, Occupant),
        (parse_disruption_budget, budget, DisruptionBudget),
    ],
)
@seeded(30)
@given(value=VALUES, stride=STRIDES, edits=EDITS)
def test_a_damaged_object_gives_a_record_or_a_value_error(parse, build, kind, value, stride, edits):
    check_record_or_value_error(parse, build(), kind, value, stride, edits)
