"""LibreTranslate's protocol: parameters from JSON, a form or the URL, and errors as JSON."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Literal, TypeVar
from urllib.parse import unquote

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from mgnmt_fairseq.server.batching import Overloaded
from mgnmt_fairseq.server.workers import Failure, without_message

logger = logging.getLogger(__name__)

MOST_ALTERNATIVES = 10

_Language = Annotated[str, msgspec.Meta(max_length=60)]
_NONE: tuple[object, ...] = (None, "", [])  # values that count as a missing parameter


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
    """Within it, a ValueError is the client's fault, and its message is for the client alone."""
    try:
        yield
    except (ValueError, msgspec.DecodeError) as error:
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
