"""Putting the server together, and running it until it is told to stop."""

import logging
import os
import socket
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from mgnmt_fairseq.server.access import Access, is_loopback
from mgnmt_fairseq.server.api import Api
from mgnmt_fairseq.server.protocol import errors_as_json

logger = logging.getLogger(__name__)

_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_BYTES_A_CHARACTER = 12  # at most: four bytes of UTF-8 as %XX, or a surrogate pair in JSON
_OTHER_BYTES = 10_000  # for the parameters besides the text
_SECONDS_TO_FINISH = 30  # for the requests under way when the server is told to stop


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
