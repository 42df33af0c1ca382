"""`daemonfit manifests`, beside what Helm makes of the chart."""

import json

import pytest
import yaml

from agent.cli import manifests
from agent.cli.main import main
from agent.kube.net import VERSIONS
from tests.daemonset.rendering import CHART, by_name, render

DIGEST = "sha256:" + "0123456789abcdef" * 4
ODD_ARGS = ["--warmup=2h", "--a=b,c", "--d='e' \"f\" \\g", "$(X)", "true", "1e3", "", "x: y # z", "two\nlines", "né ✓"]


def printed(capsys, *args):
    assert main(["manifests", "--admission-net=none", *args]) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("namespace", "repository", "tag", "agent_args"),
    [
        ("daemonfit", "daemonfit", "1", []),
        ("123", "registry.example.com:5000/team/daemonfit", "1.10", ODD_ARGS),
        ("true", "registry.example.com/daemonfit", f"v1@{DIGEST}", ["--dry-run"]),
        ("agent", "[fd00::1]:5000/daemonfit@sha256", DIGEST.removeprefix("sha256:"), []),
    ],
)
def test_it_prints_what_helm_does(capsys, tmp_path, namespace, repository, tag, agent_args):
    values = {"image": {"repository": repository, "tag": tag}, "agent": {"extraArgs": agent_args}}
    (file := tmp_path / "values.json").write_text(json.dumps(values))
    by_helm = render(flags=[f"--namespace={namespace}", f"--values={file}"]).stdout
    flags = [f"--namespace={namespace}", f"--image={repository}:{tag}", *(f"--agent-arg={arg}" for arg in agent_args)]
    assert list(by_name(printed(capsys, "--with-namespace", *flags)).items()) == list(by_name(by_helm).items())


@pytest.mark.parametrize("namespace", ["y", "1e3", "0o17"])
def test_a_name_that_only_kubectl_would_misread_is_quoted(capsys, namespace):
    tokens = yaml.scan(printed(capsys, "-n", namespace, "--image=daemonfit"))
    assert {token.style for token in tokens if getattr(token, "value", None) == namespace} == {'"'}


@pytest.mark.parametrize(
    ("flags", "namespaces", "warns"),
    [
        ([], ["daemonfit"], False),
        (["--no-namespace"], [], False),
        (["--namespace=monitoring"], [], True),
        (["--namespace=monitoring", "--no-namespace"], [], False),
        (["--namespace=sizing", "--with-namespace"], ["sizing"], False),
    ],
)
def test_only_its_own_namespace_is_printed_unasked(capsys, caplog, flags, namespaces, warns):
    objects = by_name(printed(capsys, "--image=daemonfit", *flags))
    assert [name for kind, name in objects if kind == "Namespace"] == namespaces
    assert ("--with-namespace" in caplog.text) == warns


@pytest.mark.parametrize("version", [*VERSIONS, None])
def test_it_has_the_net_where_the_cluster_serves_it(fake, caplog, version):
    fake.answers[f"/apis/{VERSIONS[0]}"] = {"resources": [{"name": "validatingadmissionpolicies"}]}
    fake.answers[f"/apis/{version}"] = {"resources": [{"name": "mutatingadmissionpolicies"}]}
    _, out, _ = fake.run("manifests", "--image=localhost/daemonfit:dev")
    by_helm = render(f"admissionNet.apiVersion={version or ''}").stdout
    assert by_name(out) == by_name(by_helm), "run: daemonset/render-net.sh > daemonset/admission-net.yaml"
    assert not caplog.messages


def test_without_an_answer_it_says_that_the_net_is_left_out_unless_it_is_told(fake, caplog):
    fake.answers[f"/apis/{VERSIONS[0]}"] = 401
    code, out, _ = fake.run("manifests", "--image=daemonfit")
    assert (code, "kind: MutatingAdmissionPolicy" in out, "--admission-net=v1" in caplog.text) == (0, False, True)
    fake.requests.clear()
    assert "kind: MutatingAdmissionPolicy" in fake.run("manifests", "--image=daemonfit", "--admission-net=v1")[1]
    assert not fake.requests


def test_the_crds_alone_and_the_charts_place(capsys):
    crds = "\n---\n".join(path.read_text() for path in (CHART / "crds").iterdir())
    assert by_name(printed(capsys, "--crds")) == by_name(crds)
    assert printed(capsys, "--chart-dir") == f"{CHART}\n"


def test_a_misspelt_agent_flag_is_pointed_out(capsys, caplog):
    printed(capsys, "--image=daemonfit", "--agent-arg=--dry-rum", "--agent-arg=--warmup=2h")
    [warning] = caplog.messages
    assert "--dry-rum" in warning


@pytest.mark.parametrize(
    ("args", "named"),
    [
        ([], "--image is needed"),
        (["--image=https://registry.example.com/daemonfit"], "not an image"),
        (["--image=registry.example.com/daemonfit:"], "not an image"),
        (["--image=REGISTRY/Daemonfit:1"], "not an image"),
        (["--image=daemonfit", "--namespace=My_Tools"], "not the name of a namespace"),
    ],
)
def test_bad_input_is_named_and_nothing_is_printed(capsys, args, named):
    try:
        code = main(["manifests", *args])
    except SystemExit as stop:
        code = stop.code
    out, err = capsys.readouterr()
    assert (code, out) == (2, "")
    assert named in err


def test_the_image_says_that_it_has_no_chart(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(manifests, "DAEMONSET", tmp_path / "daemonset")
    assert main(["manifests", "--chart-dir"]) == 2
    assert "does not carry the chart" in capsys.readouterr().err
