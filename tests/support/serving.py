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

from mgnmt_fairseq.inference.memory import read_memories
from mgnmt_fairseq.inference.results import Result
from mgnmt_fairseq.server.api import Api, Translating
from mgnmt_fairseq.server.app import Access, build_app, listen
from mgnmt_fairseq.server.languages import Detector, load_identifier
from mgnmt_fairseq.server.workers import Models
from mgnmt_fairseq.text.checks import Fault
from mgnmt_fairseq.text.messages import merged, written

identifier = cache(load_identifier)


class Shouter:
    """Stands in for a `Translator`. It writes capitals, but into German small letters.

    Its alternatives end in exclamation marks. It is unsure of a question, and has to mend it.
    """

    def __init__(self, *directions):
        self.directions = directions
        self.batches = []

    def translate_messages(self, messages, source, target, *, n, fast, confidence):
        assert (source, target) in self.directions
        self.batches.append([*map(written, messages)])
        change = str.lower if target == "de" else str.upper

        def result(message):
            best = [change(part) if isinstance(part, str) else part for part in message]
            others = tuple(merged([*best, "!" * rank]) for rank in range(1, n or 1))
            faults = (Fault.LOOP,) * ("?" in written(message))
            chance = (0.25 if faults else 0.75) if confidence else None
            return Result(
                tuple(best), faults, (), others, confidence=chance, is_calibrated=confidence
            )

        return [*map(result, messages)]


@contextmanager
def serving(*translators, origins=(), char_limit=500, memory=(), words=None):
    """Gives the server's URL. `words` has the word lists of those languages that have one."""
    models = Models((f"model {n}", each) for n, each in enumerate(translators))
    workers = [lambda order, sentences, _: models.translate(order, sentences)]
    translating = Translating(workers, read_memories(memory, models.directions), char_limit)
    lists = {name: [] for name in sorted({*sum(models.directions, ())})} | (words or {})
    api = Api(translating, Detector(identifier(), lists), char_limit)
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
