"""Which server is called, whether it is trusted, and as whom."""

import json
import os
import ssl

import pytest

from agent.kube import credentials
from agent.kube.client import Client, load_credentials
from tests.cli.connecting.bench import plugin, printing
from tests.cli.connecting.peers import CLIENT, INTERMEDIATE, ROOT, SERVING, SIBLING, Api, encoded, listening

AS_A = {"authorization": "Bearer a"}
NO_DATA = {"certificate-authority-data": None}


@pytest.fixture
def strict_python(monkeypatch):
    """The stricter half of Python 3.13's defaults."""
    create = ssl.create_default_context

    def create_strict(*args, **options):
        tls = create(*args, **options)
        tls.verify_flags |= ssl.VERIFY_X509_STRICT
        return tls

    monkeypatch.setattr(ssl, "create_default_context", create_strict)


@pytest.mark.usefixtures("strict_python")
@pytest.mark.parametrize(
    ("authority", "trusted"),
    [
        pytest.param(ROOT.pem, True, id="the root"),
        pytest.param(INTERMEDIATE.pem, True, id="only the intermediate"),
        pytest.param(SERVING.pem, True, id="the server's own"),
        pytest.param(f"# Főtanúsítvány\n{SIBLING.pem}\n{ROOT.pem}".replace("\n", "\r\n"), True, id="a bundle"),
        pytest.param(SIBLING.pem, False, id="another intermediate of the same root"),
        pytest.param("nothing", False, id="no certificate"),
    ],
)
def test_authorities(bench, authority, trusted):
    bench.write(cluster=NO_DATA | {"certificate-authority": "ca.crt"})
    (bench.home / ".kube/ca.crt").write_bytes(authority.encode())
    assert bench.both() == (trusted, [AS_A] * trusted)


@pytest.mark.parametrize(
    ("cluster", "seen"),
    [
        ({"tls-server-name": "api.test"}, {"server name": "api.test"}),
        ({"tls-server-name": "other.test"}, None),
        (NO_DATA, None),
        (NO_DATA | {"insecure-skip-tls-verify": True}, {}),
        ({"insecure-skip-tls-verify": True}, None),
        (NO_DATA | {"certificate-authority": "../serving.pem", "insecure-skip-tls-verify": True}, None),
        ({"server": "https://127.0.0.1:{}/k8s/clusters/c-m-1/"}, {"prefix": "/k8s/clusters/c-m-1"}),
        ({"server": "HTTPS://127.0.0.1:{}/a b?c=d"}, {"prefix": "/a%20b"}),
    ],
    ids=str,
)
def test_servers(bench, cluster, seen):
    bench.write(cluster=cluster | {"server": cluster.get("server", bench.api.url).format(bench.api.port)})
    assert bench.both() == ((False, []) if seen is None else (True, [AS_A | seen]))


@pytest.mark.parametrize("scheme", ["http://", "HTTP://", ""])
@pytest.mark.parametrize(
    "user",
    [
        {"token": "a"},
        {"tokenFile": "token"},
        {"username": "u", "password": "p"},
        {"auth-provider": {"name": "oidc", "config": {"id-token": "a"}}},
        plugin(f"touch ran; {printing(token='a')}"),
    ],
    ids=lambda user: next(iter(user)),
)
def test_a_plain_http_server_gets_no_credentials(bench, scheme, user):
    with listening(Api) as bench.api:
        bench.write(user, {"server": f"{scheme}localhost:{bench.api.port}"})
        (bench.home / ".kube/token").write_text("filed")
        assert bench.both() == (True, [{}])
    assert not (bench.home / "ran").exists()


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_a_plain_http_server_is_still_asked_to_impersonate_and_its_tls_settings_are_ignored(bench, scheme):
    """Behind `kubectl proxy`, a request without those headers would have the proxy's own rights."""
    with listening(Api) as bench.api:
        cluster = {"server": f"{scheme}localhost:{bench.api.port}", "insecure-skip-tls-verify": True}
        bench.write({"token": "a", "as": "jo"}, cluster)
        assert bench.both() == (True, [{"impersonate-user": "jo"}])
        assert bench.both("--as=al") == (True, [{"impersonate-user": "al"}])


@pytest.mark.parametrize(
    ("user", "seen"),
    [
        ({"tokenFile": "token"}, {"authorization": "Bearer filed"}),
        ({"tokenFile": "token", "token": "a"}, {"authorization": "Bearer filed"}),
        ({"tokenFile": "absent", "token": "a"}, AS_A),
        ({"tokenFile": "absent"}, None),
        ({"username": "u", "password": "p"}, {"authorization": f"Basic {encoded('u:p')}"}),
        ({"username": "zoë", "password": "€"}, {"authorization": f"Basic {encoded('zoë:€')}"}),
        ({"token": "a", "client-certificate-data": "", "client-key-data": None}, AS_A),
        (
            {"client-certificate-data": encoded(CLIENT.pem), "client-key-data": encoded(CLIENT.key_pem), "exec": None},
            {"certificate": "carol"},
        ),
        ({"client-certificate-data": encoded(CLIENT.pem), "client-key-data": encoded(ROOT.key_pem)}, None),
    ],
    ids=lambda value: "+".join(value or ["refused"]),
)
def test_users(bench, user, seen):
    bench.write(user)
    (bench.home / ".kube/token").write_text("filed\n")
    assert bench.both() == ((True, [seen]) if seen else (False, []))


def test_a_user_that_is_not_listed_is_not_taken_for_an_anonymous_one(bench):
    bench.write().write_text(json.dumps(bench.config() | {"users": []}))
    assert bench.both() == (False, [])


def test_impersonation_and_flags_that_replace_parts_of_it(bench):
    extra = {"acme.com/team": ["x", "y"]}
    bench.write({"token": "a", "as": "jo", "as-uid": "1", "as-groups": ["b", "c"], "as-user-extra": extra})
    seen = AS_A | {"impersonate-user": "jo", "impersonate-uid": "1", "impersonate-group": "b|c"}
    seen["impersonate-extra-acme.com%2fteam"] = "x|y"
    assert bench.both() == (True, [seen])
    assert bench.both("--as", "al") == (True, [seen | {"impersonate-user": "al"}])
    flags = ("--as-group=d", "--as-group=e,f", "--as-uid=2")
    assert bench.both(*flags) == (True, [seen | {"impersonate-group": "d|e,f", "impersonate-uid": "2"}])
    bench.write()
    assert bench.both("--as-group=d") == (False, [])
    assert "add --as-user" in bench.errors["daemonfit"]


def test_the_format_of_export_is_not_taken_for_a_user(bench, monkeypatch):
    bench.write()
    monkeypatch.setenv("DAEMONFIT_AS", "helm-values")
    assert bench.both() == (True, [AS_A])


def test_of_several_files_the_first_wins_and_missing_or_empty_ones_are_skipped(bench, monkeypatch):
    (bench.home / "empty").write_text("# nothing yet\n")
    (bench.home / "unset").write_text('current-context: ""\nclusters: null\n')
    bench.write({"tokenFile": "token"}, name="b", file="one/config")
    (bench.home / "one/token").write_text("first")
    bench.write({"token": "shadowed"}, name="b", file="two")
    bench.write(name="c", file="three")
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(["absent", "", "empty", "unset", "one/config", "two", "three"]))
    assert bench.both() == (True, [{"authorization": "Bearer first"}])
    assert bench.both("--context=c") == (True, [{"authorization": "Bearer c"}])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_with_tabs_and_a_second_document(bench, encoding):
    text = json.dumps(bench.config(), indent="\t") + "\n---\n"
    bench.write().write_text(text, encoding, newline="\r\n")
    assert bench.both() == (True, [AS_A])


@pytest.fixture
def in_pod(bench, monkeypatch):
    (bench.home / "ca.crt").write_text(INTERMEDIATE.pem)
    (bench.home / "token").write_text("pod")
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", bench.home)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "0.0.0.0")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(bench.api.port))


@pytest.mark.usefixtures("in_pod", "strict_python")
async def test_a_service_trusts_an_intermediate_and_keeps_away_from_an_injected_proxy(bench, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    async with Client(load_credentials(None), "test") as client:
        await client.get("/version")
    assert (bench.api.seen, proxy.seen) == ([{"authorization": "Bearer pod"}], [])


@pytest.mark.usefixtures("in_pod")
def test_a_command_in_a_pod_prefers_any_kubeconfig_that_chooses_a_context(bench, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    assert bench.daemonfit()
    bench.write().write_text("kind: Config\n")
    assert bench.daemonfit()
    bench.write()
    assert bench.daemonfit()
    assert [each["authorization"] for each in bench.api.seen] == ["Bearer pod", "Bearer pod", "Bearer a"]
    assert proxy.seen == ["0.0.0.0"] * 2
