"""Reading a request's parameters, from JSON, a form or the URL. Bad ones raise ValueError."""

from collections.abc import Mapping
from typing import Annotated, Literal, TypeVar
from urllib.parse import unquote

import msgspec
from aiohttp import web

MOST_ALTERNATIVES = 10

_Language = Annotated[str, msgspec.Meta(max_length=60)]
_NONE: tuple[object, ...] = (None, "", [])  # as good as left out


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


Parameters = TypeVar("Parameters", bound=Texts)


async def read_parameters(request: web.Request, kind: type[Parameters], limit: int) -> Parameters:
    """`limit` is the most characters of text."""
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
