"""Impersonation and the search for Cluster Autoscaler on a real API server, and NO_PROXY beside the real kubectl."""

import json
from argparse import ArgumentParser

import pytest

from agent.cli.kubectl import add_cluster_arguments, connect
from agent.coordinator.analysis import ALL_MAPS, STATUS_NAME
from agent.kube.errors import ApiError
from agent.kube.kubeconfig import proxy_from_environment
from tests.cli.connecting.bench import kubectl
from tests.cluster.kit import container, daemon_set, policy, stays
from tests.testbed import wait_for
from tests.testbed.commands import run

pytestmark = pytest.mark.cluster

COORDINATOR = "system:serviceaccount:daemonfit:daemonfit-coordinator"
EXEMPTIONS = {
    "api.k8s.test:6443": (
        ["k8s.test", ".k8s.test", "*.k8s.test", " x , API.K8S.TEST ", "api.k8s.test:6443", "x,*"],
        ["8s.test", ".api.k8s.test", "api.k8s.test:443", "api.*", "*k8s.test", "x k8s.test", "0.0.0.0/0", ",:6443"],
    ),
    "192.0.2.10": (
        ["192.0.2.10", "192.0.2.10:443", "192.0.2.0/24", "192.0.2.99/24", "x/y,192.0.0.0/8"],
        ["192.0.2.1", "192.0.2.10:80", "192.0.2.*", "192.0.2.16/28", ".2.10", "::/0", "192.0.2.0/255.255.255.0"],
    ),
    "[2001:db8::1]:6443": (["2001:DB8:0::1", "[2001:db8::1]:6443", "2001:db8::/32"], ["[2001:db8::1]:1", "0.0.0.0/0"]),
    "[::1]": ([""], []),
    "127.9.9.9": ([""], []),
}
"""For each server, values of NO_PROXY that exempt it, and values that do not."""


def test_no_proxy_is_read_as_kubectl_reads_it(tmp_path, monkeypatch):
    """In an empty network namespace every attempt fails at once, and kubectl's error tells which way it tried."""
    monkeypatch.delenv("no_proxy", raising=False)
    program, cases = kubectl(), [(server, value) for server, (yes, no) in EXEMPTIONS.items() for value in yes + no]
    for server, value in cases:
        variables = {"HTTPS_PROXY": "127.0.0.1:1", "NO_PROXY": value}
        argv = program, "version", f"--server=https://{server}", "--token=x"
        env = variables | {"HOME": str(tmp_path), "GODEBUG": "netdns=go"}
        said = run(*argv, through=["unshare", "--net"], env=env, check=False, timeout=60).stderr
        for name in variables:
            monkeypatch.setenv(name, variables[name])
        direct = value in EXEMPTIONS[server][0]
        assert "dial" in said and ("proxyconnect" not in said) == direct, (server, value, said)
        assert (proxy_from_environment(f"https://{server}") is None) == direct, (server, value)


def connected(*flags):
    add_cluster_arguments(parser := ArgumentParser())
    return connect(parser.parse_args(flags))


async def test_the_server_takes_both_for_the_same_user(cluster, tmp_path):
    config = json.loads(cluster.kubeconfig.read_text())
    extra = {"acme.com/team": ["x", "y"], "100% ü": ["z"]}
    config["users"][0]["user"] |= {"as": "zoë", "as-uid": "7", "as-groups": ["a", "b c"], "as-user-extra": extra}
    (tmp_path / "config").write_text(json.dumps(config))
    for more, name, group in ((), "zoë", "b c"), (("--as=al", "--as-group=d"), "al", "d"):
        flags = f"--kubeconfig={tmp_path / 'config'}", *more
        expected = json.loads(run(kubectl(), "auth", "whoami", "-o=json", *flags).stdout)["status"]["userInfo"]
        async with connected(*flags) as client:
            review = await client.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
        assert json.loads(review)["status"]["userInfo"] == expected
        assert (expected["username"], expected["uid"], expected["extra"]) == (name, "7", extra)
        assert group in expected["groups"]


async def test_the_coordinator_may_list_no_other_config_map(daemonfit, command):
    async with connected(f"--kubeconfig={daemonfit.cluster.kubeconfig}", f"--as={COORDINATOR}") as client:
        assert await client.list(ALL_MAPS, bytes, fieldSelector=f"metadata.name={STATUS_NAME}") == []
        for selector in (None, "metadata.name=kube-root-ca.crt", f"metadata.name!={STATUS_NAME}"):
            with pytest.raises(ApiError, match="403"):
                await client.list(ALL_MAPS, bytes, fieldSelector=selector)
    assert 'User "nobody" cannot' in command("--as", "nobody", "report", check=False).stderr


def test_cluster_autoscaler_is_found_in_any_namespace_and_not_lost_with_the_right_to_look(daemonfit, space, command):
    cluster, role = daemonfit.cluster, "/apis/rbac.authorization.k8s.io/v1/clusterroles/daemonfit-coordinator"
    installed = cluster.api("GET", role)
    rules, owners = installed["rules"], installed["metadata"]["managedFields"]

    def set_rules(wanted):
        cluster.api("PATCH", role, {"rules": wanted})
        cluster.api("PATCH", role, {"metadata": {"managedFields": owners}})  # Or Helm would meet a conflict.

    def look_again():
        cluster.kubectl("-n", "daemonfit", "delete", "pod", daemonfit.pods("coordinator")[0]["metadata"]["name"])
        daemonfit.wait_until_ready()

    def status():
        return json.loads(space.kubectl("get", "sizingpolicy/daemon", "-o=json").stdout).get("status", {})

    def heeded():
        return status().get("fleet", {}).get("autoscaler", "None")

    def doctor(*flags):
        found = json.loads(command("doctor", "-o", "json", *flags, check=False).stdout)["cluster"]
        return next(each["message"] for each in found if each["check"] == "Autoscaler")

    space.apply(daemon_set(["small"], container()), policy(update={"updateMode": "Off"}))
    try:
        space.kubectl("create", "configmap", STATUS_NAME)
        look_again()
        wait_for(lambda: heeded() == "ClusterAutoscaler", 60, "the detection")
        assert f"{space.name}/{STATUS_NAME}); daemonfit keeps that sample" in doctor()

        older = [rule | {"verbs": ["get"]} if rule.get("resourceNames") == [STATUS_NAME] else rule for rule in rules]
        set_rules(older)
        look_again()
        space.apply(policy(update={"updateMode": "Initial"}))
        wait_for(lambda: status()["observedGeneration"] == 2, 60, "a status from the new coordinator")
        stays(lambda: heeded() == "ClusterAutoscaler", 2, "the detection")
        assert doctor(f"--as={COORDINATOR}").startswith("cannot tell")

        # An autoscaler that restarts takes its status away for a while.
        set_rules(rules)
        space.kubectl("delete", "configmap", STATUS_NAME)
        look_again()
        space.apply(policy(update={"updateMode": "Off"}))
        wait_for(lambda: status()["observedGeneration"] == 3, 60, "a status from the new coordinator")
        stays(lambda: heeded() == "ClusterAutoscaler", 2, "the detection")
    finally:
        set_rules(rules)
        space.kubectl("delete", "configmap", STATUS_NAME, "--ignore-not-found")
        # A new coordinator would take the detection over from the policy, and keep it for half an hour.
        space.kubectl("delete", "sizingpolicy/daemon")
        look_again()
