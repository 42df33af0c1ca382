import asyncio
import base64
import json
import os
import ssl
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from agent.kube import credentials
from agent.kube.client import Client, load_credentials
from agent.kube.errors import ApiError
from agent.kube.exec_plugin import PluginTerms
from agent.kube.kubeconfig import from_kubeconfig
from agent.model.errors import UserError
from tests.kube.stand_in import standing_in

NAME = "api.test"
TRUSTING = {"certificate-authority": "ca.crt", "tls-server-name": NAME}
EXEC_VERSION = "client.authentication.k8s.io/v1"


@pytest.fixture(autouse=True)
def no_ambient_credentials(monkeypatch, tmp_path):
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.delenv("KUBERC", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)


@pytest.fixture
def keys(tmp_path):
    """One self-signed certificate serves as the authority, the server's and the client's."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, NAME)])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(NAME)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    (tmp_path / "ca.crt").write_bytes(certificate.public_bytes(Encoding.PEM))
    (tmp_path / "key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return tmp_path / "ca.crt", tmp_path / "key"


@pytest.fixture
def in_pod(monkeypatch, tmp_path, keys):
    (tmp_path / "token").write_text("pod\n")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")


@pytest.fixture
async def mutual_tls(keys):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=keys[0])
    tls.load_cert_chain(*keys)
    tls.verify_mode = ssl.CERT_REQUIRED
    async with standing_in(tls) as server:
        yield server


@pytest.fixture
async def secure(keys):
    """A server that is sent tokens."""
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(*keys)
    async with standing_in(tls) as server:
        yield server


@pytest.fixture
def kubeconfig(tmp_path):
    def write(server, user, cluster=None, name="config"):
        config = {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": {"server": server, **(cluster or {})}}],
            "users": [{"name": name, "user": user}],
        }
        (tmp_path / name).write_text(json.dumps(config))
        return str(tmp_path / name)

    return write


@pytest.fixture
def issue(tmp_path):
    """Sets what an exec plugin prints, and returns a user that runs it."""

    def issue(**status):
        credential = {"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status}
        (tmp_path / "issued").write_text(json.dumps(credential))
        return {"exec": {"apiVersion": EXEC_VERSION, "command": "cat", "args": [str(tmp_path / "issued")]}}

    return issue


async def token_sent(server, client):
    await server.serve(client.get("/x"))
    return server.exchanges[-1].request.headers["Authorization"].removeprefix("Bearer ")


@pytest.mark.usefixtures("in_pod")
async def test_the_order_of_sources(kubeconfig, monkeypatch, tmp_path):
    first, second = kubeconfig("https://127.0.0.1:1", {}, name="a"), kubeconfig("https://127.0.0.1:2", {}, name="b")
    monkeypatch.setenv("KUBECONFIG", first + os.pathsep + second)
    assert load_credentials(first).server == "https://127.0.0.1:1"
    own = load_credentials(None)
    (tmp_path / "token").write_text("rotated")
    assert (own.server, (await own.identity()).authorization) == ("https://[::1]:6443", "Bearer rotated")
    assert from_kubeconfig(first + os.pathsep + second, "b", PluginTerms()).server == "https://127.0.0.1:2"
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST")
    monkeypatch.delenv("KUBECONFIG")
    (tmp_path / ".kube").mkdir()
    kubeconfig("https://127.0.0.1:3/prefix/", {}, name=".kube/config")
    assert load_credentials(None).server == "https://127.0.0.1:3/prefix"


@pytest.mark.usefixtures("in_pod")
def test_a_pod_does_not_import_what_only_a_kubeconfig_needs(tmp_path):
    script = (
        "import pathlib, sys; from agent.kube import credentials;"
        "import agent.cli.main, agent.cli.run, agent.daemon.node_agent, agent.cli.coordinator;"
        "import agent.coordinator.service;"
        "credentials.SERVICE_ACCOUNT = pathlib.Path(sys.argv[1]); agent.kube.client.load_credentials(None);"
        "print(bool({'yaml', 'kubernetes', 'agent.kube.kubeconfig', 'agent.kube.exec_plugin'} & set(sys.modules)))"
    )
    project = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=project, text=True) == "False\n"


def test_without_the_kubernetes_package_a_kubeconfig_is_refused(kubeconfig, monkeypatch):
    monkeypatch.setitem(sys.modules, "kubernetes.client", None)
    with pytest.raises(UserError, match=r"image leaves out.*service account"):
        load_credentials(kubeconfig("https://127.0.0.1:1", {"token": "a"}))


def test_logins_side_by_side_leave_no_key_behind(kubeconfig, keys, monkeypatch, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    certificate, key = (base64.b64encode(path.read_bytes()).decode() for path in keys)
    user = {"client-certificate-data": certificate, "client-key-data": key}
    path = kubeconfig("https://127.0.0.1:1", user, {"certificate-authority-data": certificate})
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(load_credentials, [path] * 200))
    assert list(scratch.iterdir()) == []


async def test_an_expired_id_token_is_not_refreshed_and_the_file_is_left_alone(server, kubeconfig, tmp_path):
    token = f"e30.{base64.urlsafe_b64encode(json.dumps({'exp': 1}).encode()).decode().rstrip('=')}.e30"
    settings = {"id-token": token, "refresh-token": "r", "idp-issuer-url": server.url}
    kubeconfig("https://127.0.0.1:1", {"auth-provider": {"name": "oidc", "config": settings}})
    path = tmp_path / "config"
    written = path.read_bytes()
    found = await asyncio.wait_for(asyncio.to_thread(load_credentials, str(path)), 30)
    assert (found.current.authorization, server.exchanges, path.read_bytes()) == (f"Bearer {token}", [], written)


async def test_a_rotated_token_is_used_at_once_and_a_missing_one_is_bridged(secure, kubeconfig, tmp_path):
    (tmp_path / "token").write_text("one")
    async with Client(load_credentials(kubeconfig(secure.url, {"tokenFile": "token"}, TRUSTING)), "test") as client:
        assert await token_sent(secure, client) == "one"
        (tmp_path / "token").write_text("two")
        assert await token_sent(secure, client) == "two"
        (tmp_path / "token").unlink()
        assert await token_sent(secure, client) == "two"


async def test_a_plugin_runs_again_on_expiry_and_after_a_401(secure, kubeconfig, issue):
    path = kubeconfig(secure.url, issue(token="expired", expirationTimestamp="2020-01-01T00:00:00Z"), TRUSTING)
    async with Client(load_credentials(path), "test") as client:
        issue(token="one")
        assert await token_sent(secure, client) == "one"
        issue(token="two")
        assert await token_sent(secure, client) == "one"
        with pytest.raises(ApiError, match="401"):
            await secure.serve(client.get("/x"), status=401)
        issue()
        with pytest.raises(ApiError, match="neither a token nor a certificate"):
            await client.get("/x")
        issue(token="three")
        assert await token_sent(secure, client) == "three"


@pytest.mark.parametrize("source", ["files", "data", "plugin"])
async def test_client_certificates_and_the_server_name(mutual_tls, kubeconfig, keys, issue, source):
    certificate, key = (path.read_text() for path in keys)
    user = {
        "files": {"client-certificate": "ca.crt", "client-key": "key"},
        "data": {
            "client-certificate-data": base64.b64encode(certificate.encode()).decode(),
            "client-key-data": base64.b64encode(key.encode()).decode(),
        },
        "plugin": issue(clientCertificateData=certificate, clientKeyData=key),
    }[source]
    path = kubeconfig(mutual_tls.url, user, TRUSTING)
    async with Client(load_credentials(path), "test") as client:
        assert await mutual_tls.serve(client.get("/x"), b"hello") == b"hello"


@pytest.mark.parametrize("cluster", [{"certificate-authority": "ca.crt"}, {"tls-server-name": NAME}])
async def test_a_server_with_the_wrong_name_or_authority_is_not_trusted(mutual_tls, kubeconfig, cluster):
    async with Client(load_credentials(kubeconfig(mutual_tls.url, {}, cluster)), "test") as client:
        with pytest.raises(ApiError, match="certificate verify failed"):
            await client.get("/x")


async def test_a_proxy(server, kubeconfig):
    async with standing_in() as proxy:
        async with Client(load_credentials(kubeconfig(server.url, {}, {"proxy-url": proxy.url})), "test") as client:
            await proxy.serve(client.get("/x"))
        assert (proxy.exchanges[0].request.raw_path, server.exchanges) == (f"{server.url}/x", [])


@pytest.mark.parametrize(
    ("user", "cluster", "message"),
    [
        ({"tokenFile": "absent"}, {}, "cannot read the token"),
        ({}, {"certificate-authority": "absent"}, "absent"),
        ({}, {"server": "localhost"}, "must be a URL"),
        ({}, {"proxy-url": "socks5://127.0.0.1:1"}, "HTTP or HTTPS proxy"),
        ({"auth-provider": {"name": "gcp"}}, {}, "gcp is not supported"),
        ({"exec": {"apiVersion": EXEC_VERSION, "command": "./absent", "installHint": "get it"}}, {}, "get it"),
        ({"exec": {"apiVersion": EXEC_VERSION, "command": "false"}}, {}, "process returned 1"),
    ],
)
def test_an_unusable_kubeconfig_names_the_cause(kubeconfig, user, cluster, message):
    with pytest.raises(UserError, match=message):
        load_credentials(kubeconfig("https://127.0.0.1:1", user, cluster))


def test_missing_credentials_name_the_remedy(kubeconfig, monkeypatch, tmp_path):
    with pytest.raises(UserError, match="--kubeconfig"):
        load_credentials(None)
    with pytest.raises(UserError, match="does not exist"):
        load_credentials(str(tmp_path / "absent"))
    with pytest.raises(UserError, match="no context named 'other'"):
        from_kubeconfig(kubeconfig("https://127.0.0.1:1", {}), "other", PluginTerms())
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    with pytest.raises(UserError, match="automountServiceAccountToken"):
        load_credentials(None)


@pytest.mark.parametrize("text", ["", "[1, 2]", "a: [", "users: [{name: a, user: {token: s3cret}]"])
def test_a_malformed_kubeconfig_is_refused_without_quoting_it(tmp_path, text):
    (tmp_path / "config").write_text(text)
    with pytest.raises(UserError, match="cannot use the kubeconfig") as raised:
        load_credentials(str(tmp_path / "config"))
    assert "s3cret" not in str(raised.value)
