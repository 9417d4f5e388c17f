"""A server on a thread of the test's own process, and a plain client for it."""

import asyncio
import http.client
import json
import threading
from contextlib import closing, contextmanager
from functools import cache
from typing import NamedTuple
from urllib.parse import urlsplit

from aiohttp import web

from mgnmt_fairseq.server.access import Access
from mgnmt_fairseq.server.api import Api
from mgnmt_fairseq.server.app import build_app, listen
from mgnmt_fairseq.server.detection import Detector
from mgnmt_fairseq.server.models import Models

detector = cache(Detector)


@contextmanager
def serving(*translators, origins=(), char_limit=500):
    """Gives the server's URL."""
    models = Models((f"model {n}", each) for n, each in enumerate(translators))
    workers = [lambda order, lines, _: models.translate(order, lines)]
    api = Api(models.directions, workers, detector(), char_limit)
    app = build_app(api, Access("127.0.0.1", origins))
    runner, loop = web.AppRunner(app, handler_cancellation=True), asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)

    def run(coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, loop).result(30)

    with closing(loop), listen("127.0.0.1", 0) as listener:
        thread.start()
        try:
            run(runner.setup())
            run(web.SockSite(runner, listener).start())
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
            run(runner.cleanup())
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()


class Answer(NamedTuple):
    status: int
    content: object
    headers: object


def send(url, path, body=None, *, method=None, **headers):
    """A dict goes as JSON, and a string as a form. Gives the connection, before any answer."""
    kind = "x-www-form-urlencoded" if isinstance(body, str) else "json"
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=30)
    connection.request(
        method or ("GET" if body is None else "POST"),
        path,
        json.dumps(body) if isinstance(body, dict) else body,
        {"Content-Type": f"application/{kind}", **headers},
    )
    return connection


def receive(connection):
    with closing(connection):
        response = connection.getresponse()
        body = response.read()
    is_json = response.headers.get_content_type() == "application/json"
    return Answer(response.status, json.loads(body) if is_json else body, response.headers)


def ask(*arguments, **options):
    return receive(send(*arguments, **options))
