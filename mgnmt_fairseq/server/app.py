"""Putting the server together, keeping other web sites out, and running it until it is stopped."""

import ipaddress
import logging
import os
import socket
from collections.abc import Iterable
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from mgnmt_fairseq.server.api import Api, errors_as_json

logger = logging.getLogger(__name__)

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

_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_BYTES_A_CHARACTER = 12  # at most: four bytes of UTF-8 as %XX, or a surrogate pair in JSON
_OTHER_BYTES = 10_000  # for the parameters besides the text
_SECONDS_TO_FINISH = 30  # for the requests under way when the server is told to stop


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


def build_app(api: Api, access: Access) -> web.Application:
    app = web.Application(
        middlewares=[errors_as_json, access.guard],
        client_max_size=_BYTES_A_CHARACTER * api.char_limit + _OTHER_BYTES,
    )
    app.add_routes([*api.routes(), *(web.get(url, _file(*file)) for url, file in _PAGE.items())])
    app.on_response_prepare.append(access.add_headers)
    app.cleanup_ctx.append(api.translating.running)
    return app


def _file(name: str, content_type: str) -> Handler:
    text = (files(__package__) / "page" / name).read_text(encoding="utf-8")

    async def handler(_request: web.Request) -> web.Response:
        return web.Response(text=text, content_type=content_type)

    return handler


def listen(host: str, port: int) -> socket.socket:
    """Call this before opening the models, so that a port in use is reported at once."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        reason = (
            os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such host"
        )
        raise OSError(f"cannot listen on {host}, port {port}: {reason}") from None


def run(app: web.Application, listener: socket.socket) -> None:
    """Serves until SIGINT or SIGTERM, and prints the address as soon as it takes requests."""
    host, port = listener.getsockname()[:2]
    if not is_loopback(host):
        logger.warning("anyone who can reach this address can use it, and nothing is encrypted")
    for library in ("aiohttp", "asyncio"):  # they would log URLs and malformed requests
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
    web.run_app(
        app,
        sock=listener,
        backlog=1024,
        access_log=None,
        handler_cancellation=True,  # a client that has left takes its text out of the queue
        shutdown_timeout=_SECONDS_TO_FINISH,
        print=lambda _: print(URL.build(scheme="http", host=host, port=port, path="/"), flush=True),
    )
