"""Damaged kubeconfigs. None has an exec plugin or names a file, and no server is called."""

import json
import ssl

import pytest
from hypothesis import given

from agent.kube.exec_plugin import PluginTerms
from agent.kube.kubeconfig import from_kubeconfig
from agent.model.errors import UserError
from tests.model.fuzzing import EDITS, STRIDES, VALUES, edited, outcome, seeded, with_each_field

SECRET = "s3cr3t-t0ken"


@pytest.fixture(autouse=True)
def no_public_authorities(monkeypatch):
    """Loading them takes most of the time."""
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda *_: None)


def kubeconfig():
    cluster = {
        "server": "https://api.test",
        "tls-server-name": "api.test",
        "proxy-url": "http://proxy.test",
        "certificate-authority-data": "",
        "insecure-skip-tls-verify": False,
    }
    return {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": cluster}],
        "users": [{"name": "a", "user": {"token": SECRET, "client-certificate-data": ""}}],
    }


def load(directory, content):
    (directory / "config").write_bytes(content)
    return outcome(from_kubeconfig, str(directory / "config"), None, PluginTerms(), refusal=UserError)


@seeded(40)
@given(VALUES, STRIDES, EDITS)
def test_any_kubeconfig_gives_usable_credentials_or_an_error_without_the_token(tmp_path, value, stride, edits):
    changed = (json.dumps(each).encode() for each in with_each_field(kubeconfig(), value, stride))
    for content in (edited(json.dumps(kubeconfig()).encode(), edits), *changed):
        if isinstance(found := load(tmp_path, content), UserError):
            assert SECRET not in str(found)
        else:
            assert found.server.startswith("http")
            assert isinstance(found.server_name, str | None)
            assert found.current.tls.check_hostname or b'"insecure-skip-tls-verify": true' in content


@pytest.mark.parametrize(("field", "value"), [("insecure-skip-tls-verify", "false"), ("tls-server-name", 1)])
def test_a_setting_of_the_wrong_type_is_named(tmp_path, field, value):
    config = kubeconfig()
    config["clusters"][0]["cluster"][field] = value
    assert f"{field} must be" in str(load(tmp_path, json.dumps(config).encode()))
