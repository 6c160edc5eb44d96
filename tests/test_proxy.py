"""All outgoing HTTP follows the proxy settings. The proxy is on loopback, and passes nothing on."""

import asyncio
import os

import pytest
from yarl import URL

from retinue import Agent, Team
from retinue.auth.metadata import discover
from retinue.errors import InputError, RetinueError
from retinue.net import proxy_for
from retinue.testing import call
from tests.support import free_port
from tests.support.registry import notes, results, scout_team


@pytest.fixture(autouse=True)
def no_proxy_settings(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def heard(monkeypatch):
    """The heads of the requests that came to a proxy which refuses them all."""
    heads = []

    async def refuse(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b"HTTP/1.1 407 No\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1") as server:
        monkeypatch.setenv(
            "HTTPS_PROXY", f"http://ada:hunter2@127.0.0.1:{server.sockets[0].getsockname()[1]}"
        )
        yield heads


@pytest.mark.parametrize(
    ("url", "settings", "proxy"),
    [
        ("https://a.test", {"HTTPS_PROXY": "http://s:1", "HTTP_PROXY": "http://p:1"}, "http://s:1"),
        ("http://a.test", {"HTTPS_PROXY": "http://s:1", "http_proxy": "p:1"}, "http://p:1"),
        ("wss://a.test", {"HTTPS_PROXY": "http://s:1"}, "http://s:1"),
        ("http://a.test", {"HTTPS_PROXY": "http://s:1"}, None),
        ("https://a.test", {"ALL_PROXY": "http://p:1"}, "http://p:1"),
        ("https://a.test", {"ALL_PROXY": "socks5://p:1"}, None),
        ("http://localhost:80", {"HTTP_PROXY": "http://p:1"}, None),
        ("http://127.0.0.2:80", {"HTTP_PROXY": "http://p:1"}, None),
        ("http://[::1]:80", {"HTTP_PROXY": "http://p:1"}, None),
        ("https://x.a.test", {"HTTPS_PROXY": "http://s:1", "NO_PROXY": "b.test, .a.test"}, None),
        ("https://ba.test", {"HTTPS_PROXY": "http://s:1", "NO_PROXY": "a.test"}, "http://s:1"),
        ("https://a.test:8443", {"HTTPS_PROXY": "http://s:1", "NO_PROXY": "a.test:8443"}, None),
        ("https://192.0.2.7", {"HTTPS_PROXY": "http://s:1", "NO_PROXY": "a.test,192.0.2.0/24"}, None),
        ("https://a.test", {"HTTPS_PROXY": "http://s:1", "no_proxy": "*"}, None),
    ],
)
def test_which_proxy_an_address_gets(monkeypatch, url, settings, proxy):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    assert proxy_for(URL(url)) == (proxy and URL(proxy))


def test_a_proxy_of_another_kind_is_named(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "socks5://p:1")
    with pytest.raises(InputError, match="HTTPS_PROXY must be an HTTP proxy"):
        proxy_for(URL("https://a.test"))


async def ask_a_model(url):
    await Team(agents=[Agent(name="a")], llm={"base_url": url, "model": "m"}).run("go")


async def use(section, url):
    team, _ = scout_team("ok", agent={"tools": ["s"]}, **{section: {"s": {"url": url, "oauth_scopes": []}}})
    raise RetinueError(" ".join(await notes(team)))


async def ask_a_remote_agent(url):
    agent = {"delegates": ["s"], "discover": False}
    team, _ = scout_team(call("ask_s", request="Hi."), "ok", agent=agent, remote_agents={"s": {"url": url}})
    raise RetinueError(results(await team.run("go"))[0])


@pytest.mark.parametrize(
    "request_to",
    [
        ask_a_model,
        discover,
        ask_a_remote_agent,
        lambda url: use("openapi", url),
        lambda url: use("mcp_servers", url),
    ],
    ids=["model", "issuer", "a2a", "openapi", "mcp"],
)
async def test_each_kind_of_request_goes_to_the_proxy(heard, request_to):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(RetinueError, match=r"proxy answered 407.*HTTPS_PROXY") as failure:
        await request_to(f"https://{address}")
    assert heard[0].startswith(f"CONNECT {address} ")
    assert "Basic YWRhOmh1bnRlcjI=" in heard[0]
    assert "hunter2" not in str(failure.value)


async def test_a_model_on_this_machine_is_reached_directly(monkeypatch, model_server):
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    model_server.script("Hello.")
    assert (await Team(agents=[Agent(name="a")], llm=model_server.llm).run("go")).output == "Hello."
