"""Judges, connectors and tunnels go through the host's proxy, and trust its certificates."""

import json
import os
import ssl
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest

from evalledger_host.connectors.outbound import Proxies, ProxyError
from evalledger_host.gateway.lifecycle import running_gateway
from evalledger_host.grants.grant import Grants, Zone
from evalledger_host.grants.upstreams import Upstream as Granted
from evalledger_host.sandbox.process import NoSandbox
from evalledger_schemas.capabilities import Budget
from evalledger_schemas.config import HostConfig
from tests.support.gateway import enter
from tests.support.grading_driver import judge, plan, reply_as_judge, settings, validator
from tests.support.proxy import PASSWORD, TOKEN, Proxy
from tests.support.tls import write_certificate
from tests.support.upstream import Upstream


@pytest.fixture(autouse=True)
def _no_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def proxy():
    with Proxy() as running:
        yield running


@pytest.fixture
def secure():
    write_certificate("far.test")
    serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    serving.load_cert_chain("cert.pem", "key.pem")
    with Upstream(tls=serving) as running:
        yield running


def far(text):
    """The same server, under a name that only the proxy can find."""
    return text.replace("127.0.0.1", "far.test")


@pytest.mark.parametrize("names", [["HTTP_PROXY", "HTTPS_PROXY"], ["all_proxy"]])
def test_a_judge_and_a_connector_go_through_the_proxy(grading_driver, tool, proxy, secure, monkeypatch, names):
    for name in names:
        monkeypatch.setenv(name, proxy.url_with_password)
    monkeypatch.setenv("SSL_CERT_FILE", str(Path("cert.pem").resolve()))
    secure.behave = reply_as_judge
    connector = settings(tool)["connectors"]["kb"] | {"url": far(tool.url)}
    models = {"priced": {"url": far(secure.url)}, "unpriced": {"url": grading_driver.model.url}}
    grading_driver.configure(connectors={"kb": connector}, models=models)
    grading_driver.save(judge(), validator(), judge("local", model="unpriced"))
    grading_driver.answers("yes")
    grading_driver.grade(plan("judge", "sources", "local"))
    assert grading_driver.outcomes() == ["1"] * 3
    assert {seen[:2] for seen in proxy.seen} == {("CONNECT", far(secure.destination)), ("POST", far(tool.url) + "/")}
    assert TOKEN not in str([secure.seen, tool.seen])


def test_a_refusing_proxy_or_an_unknown_certificate_costs_nothing_and_no_password_is_shown(
    grading_driver, proxy, secure, monkeypatch
):
    grading_driver.configure(models={"priced": {"url": far(secure.url)}})
    grading_driver.save(judge())
    grading_driver.answers("yes")
    found = []
    for value in (
        proxy.url_with_password.replace("user", "other"),
        proxy.url_with_password.replace("http", "socks5"),
        proxy.url_with_password,
    ):
        monkeypatch.setenv("https_proxy", value)
        assert grading_driver.grade(plan("judge"))["cost"] == {"knownUsd": "0", "coverage": "complete"}
        found.append(grading_driver.evidence(0, "judge", "--pass", grading_driver.last))
    assert [one["code"] for one in found] == ["connector_auth", "not_configured", "unreachable"]
    assert "certificate" in found[2]["message"]
    assert not any(part in json.dumps(found) for part in (PASSWORD[:7], TOKEN))
    assert secure.seen == []


@pytest.mark.parametrize(
    ("exempt", "url", "is_direct"),
    [
        ("", "https://localhost:8000", True),
        ("", "http://[::1]:8000", True),
        ("*", "https://a.test", True),
        ("b.test, .A.test", "https://api.a.test", True),
        ("*.a.test", "https://api.a.test", True),
        ("a.test", "https://nota.test", False),
        ("a.test:8443", "https://a.test:8443/v1", True),
        ("a.test:8443", "https://a.test", False),
        ("192.0.2.0/24", "http://192.0.2.7", True),
        ("192.0.2.0/24", "http://198.51.100.7", False),
    ],
)
def test_which_addresses_have_no_proxy(monkeypatch, exempt, url, is_direct):
    monkeypatch.setenv("ALL_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    assert (Proxies().proxy_for(url) is None) == is_direct


def test_a_password_that_is_not_encoded_is_refused_and_not_taken_for_a_host(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://user:123/rest@proxy.test:3128")
    with pytest.raises(ProxyError, match=r"^HTTPS_PROXY must be .* percent-encoded$"):
        Proxies().proxy_for("https://a.test")


@contextmanager
def suites_client(*destinations):
    zone = Zone("runner", [], list(destinations), [])
    with running_gateway(1, Grants(zone, zone, None, Budget(), HostConfig()), NoSandbox(), (), 60) as shared:
        given = enter(shared, zone)
        trusted = ssl.create_default_context(cafile="cert.pem")
        with httpx2.Client(proxy=given["HTTPS_PROXY"], verify=trusted, trust_env=False) as client:
            yield client, shared.failures


def test_a_tunnel_goes_through_the_proxy(proxy, secure, upstream, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", proxy.url_with_password)
    with suites_client(far(secure.destination), far(upstream.destination), upstream.destination) as (client, failures):
        replies = [client.post(url, content=b"hi") for url in (far(secure.url), far(upstream.url), upstream.url)]
        replies.append(client.post(far(upstream.url), content=iter([b"h", b"i"])))
    assert ([reply.json()["output"] for reply in replies], failures.worst_failure()) == (["ok"] * 4, None)
    assert [seen[0] for seen in proxy.seen] == ["CONNECT", "POST", "CONNECT"]
    assert ([seen[3] for seen in upstream.seen], TOKEN in str([secure.seen, upstream.seen])) == ([b"hi"] * 3, False)


def test_a_tunnel_that_the_proxy_refuses_fails_the_attempt(proxy, secure, upstream, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", proxy.url_with_password.replace("user", "other"))
    with suites_client(far(secure.destination), far(upstream.destination)) as (client, failures):
        with pytest.raises(httpx2.ProxyError):
            client.get(far(secure.url))
        assert client.get(far(upstream.url)).status_code == 502
    assert failures.worst_failure().explanation.endswith("cannot be reached: the host's proxy answered 407")


def test_the_gateways_own_calls_follow_the_same_variables(proxy, secure, upstream, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", proxy.url_with_password)
    monkeypatch.setenv("SSL_CERT_FILE", str(Path("cert.pem").resolve()))
    urls = {"SECURE": far(secure.url), "PLAIN": far(upstream.url), "LOCAL": upstream.url}
    granted = [Granted(name, url, "http", upstream.key, url_variables=(f"{name}_URL",)) for name, url in urls.items()]
    zone = Zone("runner", granted, [], [])
    with running_gateway(1, Grants(zone, zone, None, Budget(), HostConfig()), NoSandbox(), (), 60) as shared:
        given = enter(shared, zone)
        for name in urls:
            headers = {"Authorization": f"Bearer {given[name]}"}
            reply = httpx2.post(given[f"{name}_URL"] + "/a", headers=headers, trust_env=False)
            assert reply.json() == {"output": "ok"}
    assert [seen[0] for seen in proxy.seen] == ["CONNECT", "POST"]
