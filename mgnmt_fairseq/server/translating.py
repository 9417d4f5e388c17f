"""From a request's texts to their translations, by way of the memory and the workers' queue."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from mgnmt_fairseq.documents.document import Document, Job, readable
from mgnmt_fairseq.documents.html import read_html
from mgnmt_fairseq.documents.wrapping import plain_text
from mgnmt_fairseq.inference.memory import Memory
from mgnmt_fairseq.inference.results import Result, SplitMessages, combined, recalled
from mgnmt_fairseq.server.batching import Batcher, Work
from mgnmt_fairseq.server.protocol import invalid_request
from mgnmt_fairseq.server.workers import Order
from mgnmt_fairseq.text.languages import primary_code
from mgnmt_fairseq.text.literals import without_literals
from mgnmt_fairseq.text.messages import Message

_READERS = {"text": plain_text, "html": read_html}
_WAITING_REQUESTS = 32  # of the largest size, or more smaller ones
# In characters, not counting links and markup. The translator would cut a longer sentence anyway,
# and cutting it here keeps a text without full stops from holding up a worker.
_LONGEST_SENTENCE = 2_000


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
