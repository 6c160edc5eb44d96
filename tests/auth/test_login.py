"""`retinue auth login` against npm's oidc-provider, for a guarded MCP server and for an API."""

import asyncio
import json
import re
import shutil
import subprocess
import threading
import time
from contextlib import aclosing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import jwt
import pytest
import requests
import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken
from yarl import URL

from retinue import Team
from retinue.auth import logins
from retinue.auth.logins import Logins, Owner, erase_credentials
from retinue.config.load import load_team
from retinue.errors import Refusal
from retinue.journal.open import home, open_journal
from retinue.run.capabilities.sources import logins_for
from retinue.testing import ScriptedModel, call
from tests.support import RETINUE, free_port, needs, retinue, write_team
from tests.support.registry import results
from tests.support.services import wait_until_up

FOLDER = Path(__file__).parent


@pytest.fixture(scope="module")
def issuer():
    installed = shutil.which("node") and (FOLDER / "outside_issuer/node_modules/oidc-provider").is_dir()
    needs(installed, "oidc-provider: run `npm install --prefix tests/auth/outside_issuer`")
    port = free_port()
    command = ["node", FOLDER / "outside_issuer/sign_in.js", str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until_up(f"http://127.0.0.1:{port}/jwks", process)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


class Orders:
    """An MCP server that takes only the issuer's tokens that are made out to it."""

    def __init__(self, issuer):
        self.port, self.tokens, self.revoked = free_port(), [], set()
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self.keys = jwt.PyJWKClient(f"{issuer}/jwks")
        auth = AuthSettings(
            issuer_url=issuer,
            resource_server_url=self.url,
            required_scopes=["orders"],
            validate_token_resource=True,
        )
        self.server = MCPServer("orders", token_verifier=self, auth=auth, log_level="CRITICAL")
        self.server.add_tool(self.whoami)

    async def whoami(self) -> str:
        token = get_access_token()
        return f"{token.client_id} with {token.token}"

    async def verify_token(self, token):
        try:
            claims = jwt.decode(
                token, self.keys.get_signing_key_from_jwt(token), ["RS256"], audience=self.url
            )
        except jwt.PyJWTError:
            return None
        self.tokens.append(token)
        found = AccessToken(
            token=token, client_id=claims["sub"], scopes=claims["scope"].split(), resource=self.url
        )
        return None if token in self.revoked else found


@pytest.fixture
def orders(issuer):
    orders = Orders(issuer)
    write_team(agents=[clerk("orders")], mcp_servers={"orders": {"url": orders.url}})
    with serving(orders.server, orders.port):
        yield orders


@contextmanager
def serving(server, port):
    config = uvicorn.Config(
        server.streamable_http_app(), port=port, log_config=None, timeout_graceful_shutdown=1
    )
    web = uvicorn.Server(config)
    thread = threading.Thread(target=web.run)
    thread.start()
    while not web.started:
        time.sleep(0.01)
    try:
        yield
    finally:
        web.should_exit = True
        thread.join()


class Agreeing:
    """What the MCP SDK's own authorization server needs to keep, for a person who agrees at once."""

    def __init__(self):
        self.client = self.code = None

    async def register_client(self, client):
        self.client = client

    async def get_client(self, client_id):
        return self.client

    async def authorize(self, client, params):
        given = params.model_dump(exclude={"state"})
        self.code = AuthorizationCode(
            code="c", client_id=client.client_id, expires_at=time.time() + 600, **given
        )
        return str(URL(str(params.redirect_uri)).with_query(code="c", state=params.state))

    async def load_authorization_code(self, client, code):
        return self.code

    async def exchange_authorization_code(self, client, code):
        return OAuthToken(access_token="granted-token")

    async def load_access_token(self, token):
        found = AccessToken(token=token, client_id="c", scopes=self.code.scopes, resource=self.code.resource)
        return found if token == "granted-token" else None


def clerk(source):
    return {"name": "clerk", "tools": [source], "oauth_scopes": [f"{source}:use"]}


@contextmanager
def login_command(*arguments):
    command = [*RETINUE, "auth", "login", ".", *arguments, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            assert address, process.stderr.read()
            yield process, address
        finally:
            process.kill()


def sign_in(name, *arguments):
    """Runs the command, and fills in the provider's pages as a person would. Returns the page's address."""
    with login_command(*arguments) as (process, address), requests.Session() as browser:
        page = browser.get(address)
        for form in ({"prompt": "login", "login": name, "password": "any"}, {"prompt": "consent"}):
            page = browser.post(re.search(r'action="(.+?)"', page.text)[1], form)
        assert "close this page" in page.text
        out, err = process.communicate()
        assert (process.returncode, out[:9]) == (0, "Signed in"), err
    return URL(address)


async def ask(user, tool="whoami"):
    """What the tool said, or else what the run noted."""
    team = Team.load(".", overlays=[{"llm": ScriptedModel(call(tool), "ok")}])
    result = await team.run("Who am I?", user=user)
    async with aclosing(open_journal()) as store:
        notes = [event.text for event in await store.events(result.run_id) if event.type == "noted"]
    return " ".join(notes) or results(result)[0]


def stored_bytes():
    return b"".join(path.read_bytes() for path in home().rglob("*") if path.is_file())


async def test_each_user_acts_with_their_own_sign_in_until_it_is_erased(orders):
    address = sign_in("ada", "orders", "--user", "ada")
    assert (address.query["code_challenge_method"], address.query["resource"]) == ("S256", orders.url)
    assert "retinue auth login TEAM orders --user USER" in await ask("bob")
    sign_in("robert", "orders", "--user", "bob")
    assert await asyncio.gather(ask("ada"), ask("bob")) == ["ada with [secret]", "robert with [secret]"]
    assert "retinue auth login TEAM orders`" in await ask(None)
    assert not any(token.encode() in stored_bytes() for token in orders.tokens)
    async with aclosing(open_journal()) as store:
        assert await erase_credentials(store, "ada", "another-caller") == 0
        assert await erase_credentials(store, "ada") == 2
    assert "auth login" in await ask("ada")
    assert await ask("bob") == "robert with [secret]"
    assert retinue("auth", "logout", ".", "orders", "--user", "bob").returncode == 0
    assert "auth login" in await ask("bob")


async def test_a_token_is_refreshed_once_when_it_is_rejected_or_old(orders, monkeypatch):
    sign_in("ada", "orders")
    assert await ask(None) == "ada with [secret]"
    orders.revoked.add(first := orders.tokens[-1])
    assert await ask(None) == "ada with [secret]"
    assert (second := orders.tokens[-1]) != first

    async def token_in_a_worker():
        async with aclosing(open_journal()) as store:
            return await logins_for(load_team(".").config, store, "orders").token(Owner(), orders.url)

    later = time.time() + 3500
    monkeypatch.setattr(logins, "time", SimpleNamespace(time=lambda: later))
    [third] = set(await asyncio.gather(*(token_in_a_worker() for _ in range(5))))
    assert third != second


async def test_an_api_signs_in_by_its_document_with_a_registered_app(issuer):
    flow = {"authorizationUrl": "/auth", "tokenUrl": "/token", "scopes": {"openid": "", "orders": ""}}
    document = {
        "openapi": "3.1.0",
        "servers": [{"url": issuer}],
        "paths": {"/me": {"get": {"operationId": "me", "security": [{"o": ["openid", "offline_access"]}]}}},
        "components": {"securitySchemes": {"o": {"type": "oauth2", "flows": {"authorizationCode": flow}}}},
    }
    Path("api.json").write_text(json.dumps(document))
    api = {"file": "api.json"}
    write_team(agents=[clerk("api")], openapi={"api": api})
    assert "`client_id`" in retinue("auth", "login", ".", "api").stderr
    api["oauth"] = {"client_id": "shop-app", "client_secret": "shop secret+/%", "shared": True}
    write_team(agents=[clerk("api")], openapi={"api": api})
    assert "There is no sign-in yet" in await ask("bob", "me")
    assert sign_in("ada", "api").query["scope"] == "openid offline_access"
    assert json.loads(await ask("bob", "me")) == {"sub": "ada"}

    async with aclosing(open_journal()) as store:
        kept = logins_for(load_team(".").config, store, "api")
        login = await kept._load(Owner())
        form = {"token": login.refresh_token, "client_id": "shop-app", "client_secret": login.client_secret}
        requests.post(f"{issuer}/token/revocation", form).raise_for_status()
    assert "could not be renewed (invalid_grant). Sign in with" in await ask("bob", "me")


async def test_a_server_that_is_its_own_authorization_server():
    origin = f"http://127.0.0.1:{(port := free_port())}"
    auth = AuthSettings(
        issuer_url=origin,
        resource_server_url=f"{origin}/mcp",
        required_scopes=["orders"],
        validate_token_resource=True,
        client_registration_options=ClientRegistrationOptions(enabled=True),
    )
    server = MCPServer("orders", auth_server_provider=Agreeing(), auth=auth, log_level="CRITICAL")
    server.add_tool(lambda: "welcome", name="whoami")
    write_team(agents=[clerk("orders")], mcp_servers={"orders": {"url": f"{origin}/mcp"}})
    with serving(server, port), login_command("orders") as (process, address):
        requests.get(address)
        assert process.wait() == 0, process.stderr.read()
        assert await ask(None) == "welcome"


def test_another_state_is_ignored_and_a_refusal_stores_nothing(orders):
    with login_command("orders") as (process, address), requests.Session() as browser:
        back = URL(address).query["redirect_uri"]
        assert browser.get(back, params={"code": "x", "state": "another"}).status_code == 400
        browser.get(f"{browser.get(address).url}/abort")
        _, err = process.communicate()
    assert (process.returncode, "access_denied" in err, "Traceback" in err) == (1, True, False)
    assert "no sign-in" in retinue("auth", "logout", ".", "orders").stderr


@pytest.mark.parametrize(
    ("server", "cause"), [("order", "Did you mean 'orders'?"), ("local", "`env`"), ("orders", "Cannot reach")]
)
def test_a_sign_in_that_cannot_start_says_why(server, cause):
    servers = {"orders": {"url": f"http://127.0.0.1:{free_port()}/mcp"}, "local": {"command": "serve"}}
    write_team(agents=[clerk("orders")], mcp_servers=servers)
    assert cause in retinue("auth", "login", ".", server).stderr


async def test_a_stored_sign_in_opens_only_with_its_key_for_its_user_and_host(monkeypatch):
    frozen = json.loads((FOLDER / "frozen/login-v1.json").read_text())
    monkeypatch.setenv(logins.KEY_VARIABLE, "the key of the frozen sample, and no secret")
    ada, bob, shop = Owner("ada", "web"), Owner("bob", "web"), "https://shop.example/v1"
    async with aclosing(open_journal()) as store:
        kept = Logins(store, "team", "shop", Path("unused"))
        await store.put("credentials", frozen["key"], frozen["value"])
        assert await kept.token(ada, shop) == "sample-token"
        with pytest.raises(Refusal, match="another host"):
            await kept.token(ada, "https://other.example")
        await store.put("credentials", f"{bob.prefix}team/shop", frozen["value"])
        with pytest.raises(Refusal, match="another key"):
            await kept.token(bob, shop)
        await store.put("credentials", frozen["key"], {"version": 2})
        with pytest.raises(Refusal, match="Upgrade"):
            await kept.token(ada, shop)
        assert await erase_credentials(store, "ada", any_caller=True) == 1
        assert await kept.has(bob)
