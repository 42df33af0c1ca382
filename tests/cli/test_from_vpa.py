import pytest
import yaml

from tests.cli.fake_cluster import sizer

VPAS = "/apis/autoscaling.k8s.io/v1/namespaces/logging/verticalpodautoscalers"


def test_keeps_the_spec_and_names_what_has_no_effect(fake):
    containers = [{"containerName": "*", "maxAllowed": {"memory": "1Gi"}, "memoryAggregationIntervalCount": 3}]
    vpa = sizer(updatePolicy={"updateMode": "Auto"}, resourcePolicy={"containerPolicies": containers})
    vpa["metadata"]["resourceVersion"] = "7"
    fake.answers[VPAS] = [vpa, sizer("web", targetRef={"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"})]
    code, out, err = fake.run("from-vpa")
    (policy,) = yaml.safe_load_all(out)
    assert (code, policy["spec"], policy["metadata"]) == (0, vpa["spec"], {"name": "logs", "namespace": "logging"})
    assert "containerPolicies[0].memoryAggregationIntervalCount has no effect" in err
    assert "Auto never resizes in place" in err
    assert "until this VPA is deleted" in err
    assert "logging/web: skipped: it targets a Deployment" in err
    assert yaml.safe_load(fake.run("from-vpa", "--update-mode=Off")[1])["spec"]["updatePolicy"]["updateMode"] == "Off"


def test_one_bad_vpa_does_not_stop_the_others(fake, tmp_path):
    vpas = [sizer("bad", updatePolicy={"updateMode": "Sometimes"}), sizer("odd", updatePolicy=3), sizer("good")]
    documents = [each | {"kind": "VerticalPodAutoscaler"} for each in vpas]
    (file := tmp_path / "all.yaml").write_text(yaml.safe_dump_all([None, {"kind": "List", "items": documents}]))
    code, out, err = fake.run("from-vpa", "-f", str(file))
    assert (code, yaml.safe_load(out)["metadata"]["name"]) == (1, "good")
    assert "logging/bad: not converted: spec.updatePolicy.updateMode" in err
    assert "logging/odd: not converted" in err


@pytest.mark.parametrize(
    ("content", "cause"), [(b"a: [", "not a YAML"), (b"\xff\x00", "not a YAML"), (b"", "found no")]
)
def test_bad_files_are_named(fake, tmp_path, content, cause):
    (file := tmp_path / "bad.yaml").write_bytes(content)
    code, _, err = fake.run("from-vpa", "-f", str(file))
    assert (code, err.count("\n")) == (2, 1)
    assert cause in err


def test_what_the_crd_would_refuse_is_named_and_left_out(fake):
    first = {"containerName": "main", "maxAllowed": {"memory": "1Gi", "nvidia.com/gpu": 1}, "minAllowed": None}
    containers = {"containerPolicies": [first, {"containerName": "main", "mode": "Off"}]}
    fake.answers[VPAS] = [sizer(updatePolicy={"updateMode": "Off", "newField": 1}, resourcePolicy=containers)]
    code, out, err = fake.run("from-vpa")
    kept = {"containerPolicies": [{"containerName": "main", "maxAllowed": {"memory": "1Gi"}}]}
    assert (code, yaml.safe_load(out)["spec"]) == (
        0,
        sizer(updatePolicy={"updateMode": "Off"}, resourcePolicy=kept)["spec"],
    )
    assert [line.split()[1] for line in err.splitlines()] == [
        "spec.resourcePolicy.containerPolicies[1]",
        "spec.updatePolicy.newField",
        "spec.resourcePolicy.containerPolicies[0].maxAllowed.nvidia.com/gpu",
    ]


def test_every_file_is_read_and_an_empty_section_is_none(fake, tmp_path):
    for name in "ab":
        vpa = sizer(name, updatePolicy=None, resourcePolicy=None) | {"kind": "VerticalPodAutoscaler"}
        (tmp_path / name).write_text(yaml.safe_dump(vpa))
    code, out, _ = fake.run("from-vpa", "-f", str(tmp_path / "a"), "-f", str(tmp_path / "b"))
    assert (code, [each["metadata"]["name"] for each in yaml.safe_load_all(out)]) == (0, ["a", "b"])
