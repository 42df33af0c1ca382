"""Whatever a release offered to programs is still there."""

import shutil

import pytest

from agent.compat.names import NAMES
from agent.model import quantity
from agent.model.pod import Pod
from tests.compat import releases
from tests.compat.surface import broken_names, call_shape, interface, takes_every_call
from tests.testbed import Unavailable
from tests.testbed.commands import run
from tests.testbed.sandbox import PROJECT


def test_every_module_name_member_and_call_is_kept(released):
    broken = list(broken_names(released["python"]))
    assert not broken, "\n".join(broken)


def test_every_flag_crd_field_and_chart_value_is_kept(released):
    assert set(released["interface"]) - set(interface(PROJECT)) == set()


def test_a_lost_name_is_noticed(released, monkeypatch):
    before = set(broken_names(released["python"]))
    monkeypatch.delattr(quantity, "MI")
    monkeypatch.setattr(quantity, "parse_quantity", lambda resource: 0)
    monkeypatch.delattr(Pod, "qos")
    monkeypatch.delitem(NAMES, "agent.daemon.options")
    assert set(broken_names(released["python"] | {"agent.lost": {}})) - before >= {
        "gone: agent.lost",
        "gone: agent.model.quantity:MI",
        "gone: agent.model.pod:Pod.qos",
        "gone: agent.daemon.options:Options",
        "called differently: agent.model.quantity:parse_quantity",
    }


def test_a_lost_flag_field_or_value_is_noticed(released, tmp_path, monkeypatch):
    chart = shutil.copytree(PROJECT / "daemonset/chart", tmp_path / "daemonset/chart")
    for name in ("values.yaml", "values.schema.json", "crds/sizingpolicies.yaml"):
        (chart / name).write_text((chart / name).read_text().replace("pullPolicy", "x").replace("minReplicas", "x"))
    monkeypatch.setattr("agent.cli.replay.add_arguments", lambda parser: None)
    assert set(released["interface"]) - set(interface(tmp_path)) >= {
        "daemonfit replay --sizes",
        "SizingPolicy/v1alpha1.spec.updatePolicy.minReplicas",
        "values.image.pullPolicy",
    }


async def awaited(a, b=0): ...


@pytest.mark.parametrize(
    ("today", "fits"),
    [
        (lambda a=0, b=0, c=0, *, d=0: 0, True),
        (lambda a, c=0: 0, False),
        (lambda a, b: 0, False),
        (lambda b=0, a=0: 0, False),
        (lambda a, *, b=0: 0, False),
        (lambda a, /, b=0: 0, False),
        (lambda a, b=0, *, c: 0, False),
        (awaited, False),
        (0, False),
    ],
)
def test_a_call_may_only_gain_optional_arguments(today, fits):
    assert takes_every_call(call_shape(lambda a, b=0: 0), call_shape(today)) is fits


def test_a_clone_without_the_release_says_so(tmp_path, monkeypatch):
    run("git", "init", tmp_path / "clone")
    monkeypatch.setattr(releases, "PROJECT", tmp_path / "clone")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(Unavailable, match="git fetch --unshallow"):
        releases.release_source(releases.LATEST)
