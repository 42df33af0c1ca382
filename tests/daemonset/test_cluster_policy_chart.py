"""The ClusterSizingPolicy's CRD, and the one that the chart can create."""

import pytest
import yaml

from agent.kube.decoders.fleet import EXCLUDE_PATTERN
from tests.daemonset.rendering import CHART, render, rendered

CREATE = "clusterPolicy.create=true"


def spec_fields(plural):
    [version] = yaml.safe_load((CHART / f"crds/{plural}.yaml").read_text())["spec"]["versions"]
    return version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]


def test_both_kinds_have_one_spec():
    own, whole = spec_fields("sizingpolicies"), spec_fields("clustersizingpolicies")
    [rule] = whole.pop("exclude")["items"]["x-kubernetes-validations"]
    assert rule["rule"] == f"self.matches('^{EXCLUDE_PATTERN.pattern}$')"
    del own["targetRef"], whole["namespaceSelector"], whole["selector"]
    assert own == whole


def test_the_chart_creates_one_if_asked():
    key = ("ClusterSizingPolicy", "default")
    assert key not in rendered()
    assert rendered(CREATE)[key]["spec"] == {}
    values = ["clusterPolicy.spec.exclude={*/a}", "clusterPolicy.spec.updatePolicy.updateMode=Off"]
    spec = rendered(CREATE, *values)[key]["spec"]
    assert spec == {"exclude": ["*/a"], "updatePolicy": {"updateMode": "Off"}}


@pytest.mark.parametrize(
    ("values", "said"),
    [
        (["coordinator.enabled=false"], "needs coordinator.enabled"),
        (["clusterPolicy.spec.exlude={a/b}"], "clusterPolicy.spec.exlude is not a field"),
        (["clusterPolicy.spec.selector.app=a"], "clusterPolicy.spec.selector.app is not a field"),
        (["clusterPolicy.spec.resourcePolicy.containerPolicies[0].max=1"], "containerPolicies[0].max is not"),
    ],
)
def test_one_that_could_not_work_is_refused(values, said):
    refused = render(CREATE, *values, check=False)
    assert refused.returncode
    assert said in refused.stderr
