"""LibreTranslate's endpoints."""

import asyncio
from collections.abc import Sequence

from aiohttp import web

from mgnmt_fairseq.inference.results import Result
from mgnmt_fairseq.server.languages import Detection, Detector, english_name
from mgnmt_fairseq.server.protocol import (
    Texts,
    TranslationRequest,
    invalid_request,
    json_response,
    read_parameters,
)
from mgnmt_fairseq.server.translating import Translating, prose_of
from mgnmt_fairseq.server.workers import Order
from mgnmt_fairseq.text.languages import find_directions, find_language
from mgnmt_fairseq.text.messages import written

_Groups = dict[tuple[str, str], list[int]]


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
