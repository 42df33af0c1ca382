"""Where the chart installs the admission net."""

import pytest

from agent.kube.net import NET_NAME, VERSIONS
from tests.daemonset.rendering import rendered

GA, BETA = VERSIONS


@pytest.mark.parametrize(
    ("served", "values", "version"),
    [
        ([], [], None),
        ([BETA], [], BETA),
        ([BETA, GA], [], GA),
        ([], [f"admissionNet.apiVersion={GA}"], GA),
        ([GA], ["admissionNet=null"], GA),
        ([GA], ["admissionNet.enabled=false"], None),
        ([GA], ["coordinator.enabled=false"], None),
    ],
)
def test_the_net_is_installed_where_it_is_served(served, values, version):
    objects = rendered(*values, flags=[f"--api-versions={each}/MutatingAdmissionPolicy" for each in served])
    assert objects.get(("MutatingAdmissionPolicy", NET_NAME), {}).get("apiVersion") == version
    assert (("CustomResourceDefinition", "heldsizes.daemonfit.dev") in objects) == bool(version)
