"""LibreTranslate's API: its parameters and errors, its endpoints, and the way to a translation."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import Annotated, Literal, TypeVar
from urllib.parse import unquote

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from mgnmt_fairseq.documents.document import Document, Job, readable
from mgnmt_fairseq.documents.html import read_html
from mgnmt_fairseq.documents.wrapping import plain_text
from mgnmt_fairseq.inference.memory import Memory
from mgnmt_fairseq.inference.results import Result, SplitMessages, combined, recalled
from mgnmt_fairseq.server.batching import Batcher, Overloaded, Work
from mgnmt_fairseq.server.languages import Detection, Detector, english_name
from mgnmt_fairseq.server.workers import Failure, Order, without_message
from mgnmt_fairseq.text.languages import find_directions, find_language, primary_code
from mgnmt_fairseq.text.literals import without_literals
from mgnmt_fairseq.text.messages import Message, written

logger = logging.getLogger(__name__)

MOST_ALTERNATIVES = 10

_Language = Annotated[str, msgspec.Meta(max_length=60)]
_NONE: tuple[object, ...] = (None, "", [])  # values that count as a missing parameter

_READERS = {"text": plain_text, "html": read_html}
_WAITING_REQUESTS = 32  # of the largest size, or more smaller ones
# In characters, not counting links and markup. The translator would cut a longer sentence anyway,
# and cutting it here keeps a text without full stops from holding up a worker.
_LONGEST_SENTENCE = 2_000

_Groups = dict[tuple[str, str], list[int]]


class Texts(msgspec.Struct):
    """What `/detect` takes. Clients also send `api_key`, which no request needs here."""

    q: str | list[str]

    @property
    def texts(self) -> list[str]:
        return [self.q] if isinstance(self.q, str) else self.q


class TranslationRequest(Texts):
    source: _Language
    target: _Language
    format: Literal["text", "html"] = "text"
    alternatives: Annotated[int, msgspec.Meta(ge=0, le=MOST_ALTERNATIVES)] = 0
    review: bool = False  # not LibreTranslate's: it asks for the origin, confidence and faults


Parameters = TypeVar("Parameters", bound=Texts)


async def read_parameters(request: web.Request, kind: type[Parameters], limit: int) -> Parameters:
    """Raises ValueError for a bad parameter, or for text of more than `limit` characters."""
    if (request.content_length or 0) > request.client_max_size:  # then none of it need be read
        raise web.HTTPRequestEntityTooLarge(request.client_max_size, request.content_length or 0)
    fields = {name: value for name, value in (await _fields(request)).items() if value not in _NONE}
    for field in msgspec.structs.fields(kind):
        if field.required and field.name not in fields:
            raise ValueError(f"missing {field.name} parameter")
    parameters = msgspec.convert(fields, kind, strict=False)
    size = sum(len(text) or 1 for text in parameters.texts)
    if size > limit:
        raise ValueError(f"request ({size}) exceeds text limit ({limit})")
    return parameters


async def _fields(request: web.Request) -> Mapping[str, object]:
    try:
        if request.body_exists and request.content_type.endswith(("/json", "+json")):
            body = (await request.read()).decode("utf-8-sig")
            return msgspec.json.decode(body, type=dict[str, object])
        if request.content_type == "application/x-www-form-urlencoded":
            # aiohttp would put U+FFFD for bytes of another encoding, and say nothing.
            unquote(await request.read(), request.charset or "utf-8", errors="strict")
        form = await request.post()
    except (LookupError, UnicodeError, RecursionError, web.RequestPayloadError) as error:
        raise ValueError(f"the body cannot be read: {error}") from None
    pairs = [*request.query.items(), *form.items()]
    texts = [value for name, value in pairs if name in ("q", "q[]")]
    is_list = len(texts) > 1 or any(name == "q[]" for name, _ in pairs)
    return {**dict(pairs), "q": texts} if is_list else dict(pairs)


def json_response(content: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(content)
    return web.Response(body=body, status=status, content_type="application/json", charset="utf-8")


@contextmanager
def invalid_request() -> Iterator[None]:
    """Treat a ValueError as the client's fault, and show its message to the client alone."""
    try:
        yield
    except ValueError as error:
        raise web.HTTPBadRequest(text=f"Invalid request: {error}") from None


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPException as error:
        response = json_response({"error": error.text}, error.status)
        if "Allow" in error.headers:
            response.headers["Allow"] = error.headers["Allow"]
    except Overloaded:
        response = json_response({"error": "Slowdown: too much text is waiting"}, 429)
        response.headers["Retry-After"] = "5"
    except Exception as error:
        cause = error if isinstance(error, Failure) else without_message(error)
        logger.error(f"a request failed: {cause}")
        response = json_response({"error": "Cannot translate text: see the server's log"}, 500)
    return response


class Translating:
    """Queues texts sentence by sentence. It parses in a thread, so that other requests go on."""

    def __init__(
        self,
        workers: Sequence[Work[Order, Result]],
        memories: Mapping[tuple[str, str], Memory],
        char_limit: int,
    ) -> None:
        """`memories` has one memory, which may be empty, for each direction of the workers."""
        self.directions, self._memories = list(memories), memories
        self._batcher = Batcher(workers, _WAITING_REQUESTS * char_limit)

    async def running(self, _app: object) -> AsyncIterator[None]:
        """Keeps the workers busy for as long as aiohttp runs this as a `cleanup_ctx`."""
        task = asyncio.create_task(self._batcher.run())
        yield
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    async def translate(self, texts: Sequence[str], form: str, order: Order) -> list[Result]:
        """`form` is the request's `format`."""
        memory, job = self._memories[order.source, order.target], Job(order.source, order.target)

        def take_apart() -> tuple[dict[str, str], dict[str, Document], SplitMessages]:
            # A stored translation is plain text, so it may not stand for a piece of HTML.
            stored = {
                text: found for text in texts if form == "text" and (found := memory.find(text))
            }
            with invalid_request():
                documents = {
                    text: _READERS[form](text, job) for text in texts if text not in stored
                }
            messages = (message for each in documents.values() for message in each.messages)
            split = SplitMessages(messages, primary_code(order.source), _is_short, memory)
            return stored, documents, split

        stored, documents, split = await asyncio.to_thread(take_apart)
        parts = iter(split.results(await self._batcher.submit(order, split.sentences)))
        results = {text: recalled(translation) for text, translation in stored.items()}
        for text, document in documents.items():
            results[text] = _whole(document, list(islice(parts, len(document.messages))))
        return [results[text] for text in texts]


def prose_of(text: str, form: str) -> str:
    """The part of a text that would be translated, which tells its language."""
    return "\n".join(map(readable, _READERS[form](text, Job()).messages))


def _is_short(sentence: Message) -> bool:
    text = readable(sentence)
    return len(text) <= _LONGEST_SENTENCE or len(without_literals(text)) <= _LONGEST_SENTENCE


def _whole(document: Document, parts: Sequence[Result]) -> Result:
    """The n-th alternative has each message's n-th alternative, or its best if it has fewer."""
    ranked = [(part.message, *part.alternatives) for part in parts]
    ranks = range(max(map(len, ranked), default=1))
    rows = ([each[rank if rank < len(each) else 0] for each in ranked] for rank in ranks)
    best, *others = ((text,) for text in dict.fromkeys(map(document.translated, rows)))
    return replace(combined(best, parts), alternatives=tuple(others))


class Api:
    def __init__(self, translating: Translating, detector: Detector, char_limit: int) -> None:
        self.translating, self.detector, self.char_limit = translating, detector, char_limit
        self.directions = translating.directions
        self.codes = sorted({language for direction in self.directions for language in direction})

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/translate", self.translate),
            web.post("/detect", self.detect),
            web.get("/languages", self.languages),
            web.post("/languages", self.languages),  # older clients use POST
            web.get("/frontend/settings", self.settings),
            web.get("/health", self.health),
        ]

    async def translate(self, request: web.Request) -> web.Response:
        with invalid_request():
            asked = await read_parameters(request, TranslationRequest, self.char_limit)
            is_auto = asked.source.lower() == "auto"
            detections = await asyncio.to_thread(self._sources, asked) if is_auto else []
            sources = [each.language for each in detections] or [asked.source] * len(asked.texts)
            groups = self._by_direction(sources, asked.target)
        results = await self._results(asked, groups)
        items: list[dict[str, object]] = []
        for index, result in enumerate(results):
            items.append({"translatedText": result.text})
            if is_auto:
                items[-1]["detectedLanguage"] = detections[index]._asdict()
            if asked.alternatives:
                items[-1]["alternatives"] = [*map(written, result.alternatives)]
            if asked.review:
                items[-1] |= result.review
        if isinstance(asked.q, str):
            return json_response(items[0])
        return json_response({name: [item[name] for item in items] for name in items[0]})

    async def detect(self, request: web.Request) -> web.Response:
        with invalid_request():
            asked = await read_parameters(request, Texts, self.char_limit)
        found = [each for each in self.detector.rank("\n".join(asked.texts)) if each.confidence]
        return json_response([each._asdict() for each in found or [Detection(self.codes[0], 0)]])

    async def languages(self, _request: web.Request) -> web.Response:
        def targets(code: str) -> list[str]:
            return sorted(target for source, target in self.directions if source == code)

        return json_response([_named(code) | {"targets": targets(code)} for code in self.codes])

    async def settings(self, _request: web.Request) -> web.Response:
        source, target = map(_named, self.directions[0])
        absent = ("apiKeys", "keyRequired", "suggestions", "filesTranslation")
        return json_response(
            {
                "charLimit": self.char_limit,
                "frontendTimeout": 500,  # milliseconds from the last key to the request
                "language": {"source": source, "target": target},
                "supportedFilesFormat": [],
                **dict.fromkeys(absent, False),
            }
        )

    async def health(self, _request: web.Request) -> web.Response:
        return json_response({"status": "ok"})

    def _sources(self, asked: TranslationRequest) -> list[Detection]:
        prose = {text: prose_of(text, asked.format) for text in set(asked.texts)}
        target = self._own_code(asked.target) or asked.target
        return self.detector.sources([prose[text] for text in asked.texts], target)

    def _by_direction(self, sources: Sequence[str], target: str) -> _Groups:
        """The indices of the texts for each direction. A text in the target language is in none."""
        own_target = self._own_code(target)
        return {
            find_directions(self.directions, source, target)[0]: [
                index for index, each in enumerate(sources) if each == source
            ]
            for source in dict.fromkeys(sources)
            if own_target is None or self._own_code(source) != own_target
        }

    async def _results(self, asked: TranslationRequest, groups: _Groups) -> list[Result]:
        results = {index: Result((text,)) for index, text in enumerate(asked.texts)}
        for direction, indices in groups.items():
            order = Order(*direction, asked.alternatives, asked.review)
            texts = [asked.texts[index] for index in indices]
            translated = await self.translating.translate(texts, asked.format, order)
            results.update(zip(indices, translated, strict=True))
        return list(results.values())

    def _own_code(self, language: str) -> str | None:
        index = find_language(language, self.codes)
        return None if index is None else self.codes[index]


def _named(language: str) -> dict[str, object]:
    return {"code": language, "name": english_name(language)}
