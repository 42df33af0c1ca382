"""A new user follows the manual from `doctor` to the uninstall, with Helm, on a cluster of their own."""

import json
import re

import pytest

from tests.cli.programs import environment
from tests.cluster.kit import QUICK, Namespace, container, daemon_set, fill, hold, memory, restarts, stays, uid
from tests.cluster.own_cluster import own_cluster
from tests.testbed import NodeSpec, daemonfit_image, wait_for
from tests.testbed.commands import run
from tests.testbed.sandbox import PROJECT

pytestmark = [pytest.mark.cluster, pytest.mark.long]

NODE, DAEMON, TEMPLATE_MI = "only", "fluent-bit", 300
PAGES = ("quickstart", "on-call", "install", "commands")


@pytest.fixture
def new_cluster():
    with own_cluster([NodeSpec(NODE, 4)]) as started:
        started.load_image(daemonfit_image())
        yield started


def documented(start):
    """The first command of those pages that starts so, with its continuation lines or its here-document."""
    text = "".join((PROJECT / f"docs/{page}.md").read_text() for page in PAGES)
    blocks = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    commands = re.findall(r"^(.*<<'END'\n(?:.*\n)*?END|(?:.*\\\n)*.+)$", blocks, re.MULTILINE)
    return next(command for command in commands if command.startswith(start))


def test_a_new_user_can_try_it_and_get_out_again(new_cluster):
    cluster = new_cluster
    env = environment(cluster.kubeconfig, cluster.directory / "bin")

    def shell(command):
        printed = run("bash", "-c", command, cwd=PROJECT, env=env, timeout=170).stdout
        print(f"$ {command}\n{printed}")
        return printed

    def shrunk(pod):
        """The manual's policies keep half of the headroom in reserve."""
        return TEMPLATE_MI / 2 < memory(pod) < TEMPLATE_MI - 60

    def as_template(pod):
        return memory(pod) == TEMPLATE_MI

    logging = Namespace(cluster, "logging").__enter__()
    logging.apply(daemon_set([NODE], container(hold(30), {"cpu": "100m", "memory": f"{TEMPLATE_MI}Mi"}), name=DAEMON))
    first = logging.pod(NODE, DAEMON)
    name = first["metadata"]["name"]

    before = shell(documented("daemonfit doctor"))
    assert "not installed" in before
    assert re.search(rf"logging/{DAEMON} +1 +Burstable +none +yes", before)

    # The image is the one built here, and hours of warm-up become seconds.
    ours = "--set image.repository=localhost/daemonfit --set image.tag=dev"
    ours += f" --set-json 'agent.extraArgs={json.dumps(QUICK)}'"
    shell(f"{documented('helm install')} {ours}")
    wait_for(
        lambda: DAEMON in json.dumps(cluster.api("GET", "/apis/daemonfit.dev/v1alpha1/nodereports")), 60, "a report"
    )
    assert NODE in shell("kubectl get nodereports")
    assert DAEMON in shell(documented("daemonfit report"))
    assert "0 problems" in shell("kubectl daemonfit doctor")
    assert as_template(logging.pod(NODE, DAEMON))

    shell(documented("kubectl apply -f - "))
    shell(documented("kubectl patch sizingpolicy"))
    logging.pod(NODE, DAEMON, shrunk)
    explained = shell(documented("daemonfit explain POD").replace("POD", name))
    assert re.search(r"Policy +logs, updateMode InPlaceOrRecreate", explained)
    assert re.search(r"Memory request +(would be )?the highest use", explained)
    assert re.search(r"^Next +\S", explained, re.MULTILINE)

    assert "Paused on 1 of 1 node" in shell(documented("daemonfit pause"))
    paused = memory(logging.pod(NODE, DAEMON))
    logging.run_in(first, hold(80))
    stays(lambda: memory(logging.pod(NODE, DAEMON)) == paused, 4, "the pause")
    assert "Running on 1 of 1 node" in shell(documented("daemonfit resume"))
    logging.pod(NODE, DAEMON, lambda pod: memory(pod) > paused + 30)

    fill(logging, NODE, leaving_mebibytes=50)
    assert re.search(
        rf"Not restored: logging/{name} .*room(.|\n)*exit 1", shell("daemonfit restore --yes || echo exit $?")
    )
    logging.kubectl("delete", "pod", "filler")
    assert "Restored 1 of 1 pod" in shell(documented("daemonfit restore"))
    assert as_template(logging.pod(NODE, DAEMON))
    assert cluster.api("GET", "/api/v1/namespaces/daemonfit/configmaps/daemonfit-control")["data"]["state"] == "Paused"

    shell(documented("daemonfit resume"))
    logging.pod(NODE, DAEMON, shrunk)
    shell("kubectl delete sizingpolicy logs -n logging")
    logging.pod(NODE, DAEMON, as_template)

    shell("daemonfit doctor --policies -n logging | kubectl apply -f -")
    logging.pod(NODE, DAEMON, shrunk)
    whole = {"apiVersion": "daemonfit.dev/v1alpha1", "kind": "ClusterSizingPolicy", "metadata": {"name": "all"}}
    cluster.apply(whole)
    shell("kubectl wait --for=condition=Ready clustersizingpolicy/all")
    shell(documented("helm uninstall"))
    listed = shell("kubectl get sizingpolicies,clustersizingpolicies -A --no-headers")
    assert len(re.findall(r"False +Uninstalled", listed)) == 2
    last = logging.pod(NODE, DAEMON)
    assert as_template(last)
    assert (uid(last), restarts(last)) == (uid(first), 0)

    kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations,validatingadmissionpolicies,clusterroles"
    assert "daemonfit" not in shell(f"kubectl get {kinds},priorityclasses -o name | grep -v /system:")
    assert "daemonfit-control" not in shell("kubectl get configmaps -n daemonfit -o name")
    logging.kubectl("delete", "pod", name)
    successor = logging.pod(NODE, DAEMON)
    assert as_template(successor)
    assert "daemonfit" not in json.dumps(successor["metadata"].get("annotations", {}))
