from argparse import ArgumentParser, Namespace

import pytest

from agent.cli.kubectl import add_cluster_arguments, connect
from agent.cli.listing import home_of
from agent.cli.main import COMMANDS, SERVICES, main
from agent.model.daemon_set import AGENT_LABELS
from agent.model.errors import UserError
from tests.cli.fake_cluster import DAEMON_SETS, daemon_set

NEED_NO_CLUSTER = ("estimate", "replay", "manifests")


def agents_in(*namespaces):
    return [daemon_set() | {"metadata": {"namespace": n, "name": "agent", "labels": AGENT_LABELS}} for n in namespaces]


async def home(fake, stated=None):
    add_cluster_arguments(parser := ArgumentParser())
    args = parser.parse_args(["--kubeconfig", str(fake.kubeconfig)], Namespace(home=stated))
    async with connect(args) as client:
        return await home_of(client, args)


@pytest.mark.parametrize(("answer", "expected"), [(agents_in("ops"), "ops"), ([], "daemonfit"), (403, "daemonfit")])
async def test_the_install_is_found_or_assumed(fake, answer, expected):
    fake.answers[DAEMON_SETS] = answer
    assert await home(fake) == expected


async def test_of_two_installs_one_must_be_named(fake):
    fake.answers[DAEMON_SETS] = agents_in("ops", "daemonfit")
    with pytest.raises(UserError, match=r"daemonfit.*ops; choose one with --daemonfit-namespace"):
        await home(fake)
    assert await home(fake, "ops") == "ops"


@pytest.mark.parametrize("command", [name for name in COMMANDS if name not in (*SERVICES, *NEED_NO_CLUSTER)])
def test_every_command_that_talks_to_a_cluster_can_be_told_where_daemonfit_is(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert "--daemonfit-namespace" in capsys.readouterr().out
