"""One pool of HTTP connections per event loop, shared by models, tools and services, and their proxy."""

import asyncio
import sys
from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from retinue.errors import InputError

_pools: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, AsyncGenerator[None, None]]] = {}


async def http() -> aiohttp.ClientSession:
    """The running loop's session. It keeps no cookies and has no timeout: pass one with each request."""
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=_connection_limit()),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            request_class=_ProxiedRequest,
        )
        closer = _close_with_loop(loop, session)
        _pools[loop] = session, closer
        await anext(closer)
    return _pools[loop][0]


def proxy_for(url: URL) -> URL | None:
    """The proxy that the environment names for this address, or None to connect directly.

    Plain HTTP to loopback is always direct: that is how a team reaches its own services and model.
    """
    scheme, host = "https" if url.scheme in ("https", "wss") else "http", url.host or ""
    if scheme == "http" and is_this_machine(host):
        return None
    proxies = getproxies()
    # ALL_PROXY is often a SOCKS proxy that is meant for other programs.
    general = "" if proxies.get("all", "").lower().startswith("socks") else proxies.get("all")
    written = proxies.get(scheme) or general
    if not written or proxy_bypass(f"{host}:{url.port}") or _is_in_networks(host, proxies.get("no", "")):
        return None
    with suppress(ValueError):
        proxy = URL(written if "://" in written else f"http://{written}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    raise InputError(
        f"{scheme.upper() if scheme in proxies else 'ALL'}_PROXY must be an HTTP proxy, such as "
        f"http://proxy.example:3128. Correct it, or add {host} to NO_PROXY."
    )


def proxy_fault(error: BaseException) -> str | None:
    """What went wrong, if it was the proxy. The error's own text may quote the proxy's password."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        cause = f"the proxy answered {error.status}"
    elif isinstance(error, aiohttp.ClientProxyConnectionError):
        cause = f"the proxy at {error.host}:{error.port} does not accept the connection"
    else:
        return None
    return f"{cause}. Check HTTPS_PROXY, HTTP_PROXY and NO_PROXY."


@lru_cache(maxsize=256)
def is_this_machine(host: str) -> bool:
    return host == "localhost" or _is_in_networks(host, "127.0.0.0/8,::1,0.0.0.0")


def _is_in_networks(host: str, networks: str) -> bool:
    for network in networks.split(","):
        with suppress(ValueError):
            if ip_address(host) in ip_network(network.strip(), strict=False):
                return True
    return False


class _ProxiedRequest(aiohttp.ClientRequest):
    """Chooses each request's proxy. aiohttp's `trust_env` would also send passwords from ~/.netrc."""

    def __init__(self, method: str, url: URL, *, proxy: URL | None = None, **options: Any) -> None:
        super().__init__(method, url, proxy=proxy or proxy_for(url), **options)


async def _close_with_loop(
    loop: asyncio.AbstractEventLoop, session: aiohttp.ClientSession
) -> AsyncGenerator[None, None]:
    # Closing its suspended generators is the only hook that a loop offers at shutdown.
    try:
        yield
    finally:
        del _pools[loop]
        await session.close()


def _connection_limit() -> int:
    """Requests past this wait their turn, which leaves the process open files for other uses."""
    if sys.platform == "win32":
        return 500
    import resource

    open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(2000, open_files * 3 // 4) if open_files > 0 else 2000
