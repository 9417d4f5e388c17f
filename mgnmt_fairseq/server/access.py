"""Keeping other web sites from using the server through its user's browser."""

import ipaddress
from collections.abc import Iterable

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

# Browser extensions are let in, because the user chose to install them.
_EXTENSIONS = ("chrome-extension://", "moz-extension://", "safari-web-extension://")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
    "Vary": "Origin",
}
_PREFLIGHT = {
    "Access-Control-Allow-Methods": "GET, POST",
    "Access-Control-Allow-Headers": "Authorization, Content-Type",
    "Access-Control-Max-Age": "3600",
}


class Access:
    def __init__(self, host: str, origins: Iterable[str]) -> None:
        """The server listens on `host`. Pages at `origins` may use it, or any if one is `*`."""
        self._origins = {origin if origin == "*" else _normalised(origin) for origin in origins}
        self._names = {URL(origin).raw_host for origin in self._origins}
        self._is_local = is_loopback(host)

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not self._is_own_name(request.headers.get("Host", "localhost")):
            raise web.HTTPForbidden(text="This server does not go by that name: see --allow-origin")
        if "Origin" in request.headers and not self._is_allowed(request):
            raise web.HTTPForbidden(text="Pages of that origin may not use it: see --allow-origin")
        if request.method == "OPTIONS":
            return web.Response(status=204, headers=_PREFLIGHT)
        return await handler(request)

    async def add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)
        if self._is_allowed(request):
            response.headers["Access-Control-Allow-Origin"] = request.headers["Origin"]

    def _is_own_name(self, host_and_port: str) -> bool:
        """A site can point its own name at 127.0.0.1, and is then of the same origin as we are."""
        try:
            name = URL(f"//{host_and_port}").raw_host or ""
        except ValueError:
            return False
        return not self._is_local or is_loopback(name) or name in self._names

    def _is_allowed(self, request: web.Request) -> bool:
        origin = request.headers.get("Origin")
        if origin is None:
            return False
        is_own = origin.partition("://")[2] == request.host
        return is_own or origin.startswith(_EXTENSIONS) or bool({origin, "*"} & self._origins)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().removesuffix(".").rpartition(".")[2] == "localhost"


def _normalised(origin: str) -> str:
    """The origin in the form in which browsers send it."""
    url = URL(origin)
    if not (url.scheme and url.host) or url.path_qs != "/":
        raise ValueError(f"--allow-origin takes one such as https://example.org, not {origin}")
    return str(url.origin())
