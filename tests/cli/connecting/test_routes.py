"""Proxies, retries, and what is said when the server cannot be reached."""

import socket

import pytest

from agent.kube.client import Client, load_credentials
from agent.kube.errors import ApiError
from agent.kube.retrying_client import RetryingClient
from tests.cli.connecting.peers import DROP, SIBLING, SILENCE, THIS_HOST, Api, Proxy, encoded, listening


def taken(proxy):
    def observe():
        seen, proxy.seen = proxy.seen, []
        return seen

    return observe


@pytest.mark.parametrize(
    ("host", "variables", "seen"),
    [
        (THIS_HOST, {"HTTPS_PROXY": "http://{}"}, [THIS_HOST]),
        (THIS_HOST, {"https_proxy": "jo:p%40ss@{}"}, [f"jo:p@ss@{THIS_HOST}"]),
        (THIS_HOST, {"HTTPS_PROXY": "socks5h://jo:p%40ss@{}"}, [f"jo:p@ss@{THIS_HOST}"]),
        (THIS_HOST, {"HTTPS_PROXY": "http://one:1@{}", "https_proxy": "http://two:2@{}"}, [f"one:1@{THIS_HOST}"]),
        (THIS_HOST, {"HTTPS_PROXY": "http://{}", "no_proxy": "a.test, 0.0.0.0/8"}, []),
        (THIS_HOST, {"HTTP_PROXY": "http://{}", "ALL_PROXY": "http://{}"}, []),
        ("127.0.0.1", {"HTTPS_PROXY": "http://{}"}, []),
        ("localhost", {"HTTPS_PROXY": "http://{}"}, []),
    ],
    ids=str,
)
def test_a_proxy_from_the_environment(bench, proxy, monkeypatch, host, variables, seen):
    bench.write(cluster={"server": f"https://{host}:{bench.api.port}"})
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(f"127.0.0.1:{proxy.port}"))
    assert bench.both(observe=taken(proxy)) == (True, seen)


def test_a_malformed_proxy_is_not_bypassed(bench, monkeypatch):
    bench.write(cluster={"server": f"https://{THIS_HOST}:{bench.api.port}"})
    monkeypatch.setenv("HTTPS_PROXY", "http://jo:s3cret#@127.0.0.1:1")
    assert not bench.daemonfit() and not bench.api.seen
    assert "HTTPS_PROXY must be" in bench.errors["daemonfit"] and "s3cret" not in bench.errors["daemonfit"]


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_proxy_url_beats_the_environment_and_resolves_the_name(bench, monkeypatch, scheme):
    monkeypatch.setenv("NO_PROXY", "*")
    with listening(Proxy, bench.home if scheme == "https" else None) as proxy:
        cluster = {"server": f"https://localhost:{bench.api.port}", "proxy-url": f"{scheme}://127.0.0.1:{proxy.port}"}
        bench.write(cluster=cluster | {"tls-server-name": "api.test"})
        assert bench.both(observe=taken(proxy)) == (True, ["localhost"])
        assert bench.api.seen == [{"authorization": "Bearer a", "server name": "api.test"}]
        bench.write(cluster=cluster | {"tls-server-name": "other.test"})
        assert bench.both() == (False, [])


@pytest.mark.parametrize(
    ("answers", "flags", "outcome"),
    [
        ([(429, 0), (503, 0), (429, 1)], [], (True, 4)),
        ([(429, 0)] * 12, [], (False, 11)),
        ([(429, None)], [], (False, 1)),
        ([(403, 0)], [], (False, 1)),
        ([(DROP, None)], [], (True, 2)),
        ([(429, 5)], ["--request-timeout=1"], (False, 1)),
        ([(SILENCE, None)], ["--request-timeout=1s"], (False, 1)),
        ([(429, 0)], ["--request-timeout=0"], (True, 2)),
    ],
    ids=str,
)
def test_retries(bench, answers, flags, outcome):
    bench.write()
    assert bench.both(*flags, answers=answers, observe=lambda: len(bench.api.seen)) == outcome
    times = bench.api.times
    assert all(
        after - before >= (wait or 0) for before, after, (_, wait) in zip(times, times[1:], answers, strict=False)
    )


async def test_a_write_is_sent_again_only_by_a_command_and_only_if_it_was_refused(bench):
    credentials = load_credentials(str(bench.write()))
    async with RetryingClient(credentials, "command") as command, Client(credentials, "service") as service:
        bench.api.answers = [(429, 0)]
        await command.post("/api", {})
        for client, answer in (command, (DROP, None)), (service, (429, 0)):
            bench.api.answers = [answer]
            with pytest.raises(ApiError):
                await client.post("/api", {})
    assert len(bench.api.seen) == 4


def test_a_failure_names_its_cause_and_no_password(bench, proxy):
    proxy.answers = ["refuse"]
    with socket.socket() as unlistening, listening(Api) as plain:
        unlistening.bind(("127.0.0.1", 0))
        closed, refusing = f"127.0.0.1:{unlistening.getsockname()[1]}", f"127.0.0.1:{proxy.port}"
        for cluster, words in [
            ({"server": f"https://{closed}"}, f"cannot connect to {closed}: Connection refused;"),
            ({"server": f"https://127.0.0.1:{plain.port}"}, "TLS failed"),
            ({"certificate-authority-data": encoded(SIBLING.pem)}, "verify failed: unable to get local issuer"),
            ({"proxy-url": f"http://u:s3cret@{closed}"}, f"Connection refused (through the proxy http://{closed})"),
            ({"proxy-url": f"socks5://u:s3cret@{closed}"}, f"Connection refused (through the proxy socks5://{closed})"),
            ({"proxy-url": f"http://u:s3cret@{refusing}"}, "the proxy answered: 407 Proxy Authentication Required"),
            ({"proxy-url": f"socks5://u:s3cret@{refusing}"}, "the proxy answered: Connection not allowed"),
            ({"proxy-url": f"ftp://u:s3cret@{refusing}"}, "proxy-url must be an http://"),
        ]:
            bench.write(cluster=cluster)
            assert not bench.daemonfit()
            said = bench.errors["daemonfit"]
            assert words in said and "s3cret" not in said and "ssl" not in said
