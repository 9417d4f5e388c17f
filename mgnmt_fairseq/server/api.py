"""LibreTranslate's endpoints."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from itertools import islice

from aiohttp import web

from mgnmt_fairseq.documents.document import Document, plain_text
from mgnmt_fairseq.documents.html import read_html
from mgnmt_fairseq.server.batching import Batcher, Work
from mgnmt_fairseq.server.detection import Detector
from mgnmt_fairseq.server.errors import invalid_request, json_response
from mgnmt_fairseq.server.languages import Languages, english_name
from mgnmt_fairseq.server.models import Order
from mgnmt_fairseq.server.requests import Texts, TranslationRequest, read_parameters

_READERS = {"text": plain_text, "html": read_html}
_WAITING_REQUESTS = 32  # of the largest size, or more smaller ones


class Api:
    def __init__(
        self,
        directions: Sequence[tuple[str, str]],
        workers: Sequence[Work[Order, list[str]]],
        detector: Detector,
        char_limit: int,
    ) -> None:
        self.offered, self.detector, self.char_limit = Languages(directions), detector, char_limit
        self.batcher = Batcher(workers, _WAITING_REQUESTS * char_limit)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/translate", self.translate),
            web.post("/detect", self.detect),
            web.get("/languages", self.languages),
            web.post("/languages", self.languages),  # older clients ask so
            web.get("/frontend/settings", self.settings),
            web.get("/health", self.health),
        ]

    async def running(self, _app: web.Application) -> AsyncIterator[None]:
        """For `Application.cleanup_ctx`."""
        task = asyncio.create_task(self.batcher.run())
        yield
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    async def translate(self, request: web.Request) -> web.Response:
        with invalid_request():
            asked = await read_parameters(request, TranslationRequest, self.char_limit)
            documents = [_READERS[asked.format](text) for text in asked.texts]
            target = self.offered.find(asked.target)
            is_auto = asked.source.lower() == "auto"
            source, confidence = (
                self._detected(documents, target) if is_auto else (asked.source, 100)
            )
            order = Order(self.offered.find_source(source, target), target, asked.alternatives)
        versions = [[text] for text in asked.texts]  # text in the target language stays
        if order.source != order.target:
            versions = await self._versions(documents, order)
        fields: dict[str, Sequence[object]] = {"translatedText": [each[0] for each in versions]}
        if is_auto:
            fields["detectedLanguage"] = [_detection(source, confidence)] * len(versions)
        if asked.alternatives:
            fields["alternatives"] = [each[1:] for each in versions]
        is_list = isinstance(asked.q, list)
        return json_response({name: each if is_list else each[0] for name, each in fields.items()})

    async def detect(self, request: web.Request) -> web.Response:
        with invalid_request():
            asked = await read_parameters(request, Texts, self.char_limit)
        found = self.detector.confidences("\n".join(asked.texts), self.offered.codes)
        likely = [each for each in found if each[1]] or found[:1]
        return json_response([_detection(*each) for each in likely])

    async def languages(self, _request: web.Request) -> web.Response:
        codes = self.offered.codes
        return json_response([_named(c) | {"targets": self.offered.targets(c)} for c in codes])

    async def settings(self, _request: web.Request) -> web.Response:
        source, target = map(_named, self.offered.directions[0])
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

    def _detected(self, documents: Sequence[Document], target: str) -> tuple[str, float]:
        """One language for them all, since short texts say little on their own."""
        text = "\n".join(line for document in documents for line in document.lines)
        found = self.detector.confidences(text, self.offered.codes)
        source, confidence = found[0]
        if not confidence:  # it has no words
            return target, confidence
        tied = [language for language, each in found if each == confidence and language != target]
        if len(tied) > 1:
            raise ValueError(f"the text may be in {' or '.join(tied)}: give the source language")
        return tied[0] if tied else source, confidence

    async def _versions(self, documents: Sequence[Document], order: Order) -> list[list[str]]:
        """Each document's translation, and then its alternatives."""
        lines = [line for document in documents for line in document.lines]
        found = iter(await self.batcher.submit(order, lines))
        return [_whole(each, list(islice(found, len(each.lines)))) for each in documents]


def _whole(document: Document, candidates: Sequence[Sequence[str]]) -> list[str]:
    """The n-th version has each line's n-th candidate, or its best if it has fewer."""
    ranks = range(max(map(len, candidates), default=1))
    rows = ([each[rank if rank < len(each) else 0] for each in candidates] for rank in ranks)
    return list(dict.fromkeys(map(document.translated, rows)))


def _detection(language: str, confidence: float) -> dict[str, object]:
    return {"language": language, "confidence": confidence}


def _named(language: str) -> dict[str, object]:
    return {"code": language, "name": english_name(language)}
