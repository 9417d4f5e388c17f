"""What the translator returns, and how the results of a message's sentences are joined."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from mgnmt_fairseq.text.checks import Fault
from mgnmt_fairseq.text.messages import Message, written
from mgnmt_fairseq.text.segments import rejoin


@dataclass(frozen=True)
class Candidate:
    """A translation. Its `score` is the sum of its `parts`: weighted log-probabilities."""

    text: str
    score: float
    parts: Mapping[str, float]


@dataclass(frozen=True)
class Result:
    """The translation of a message, with what had to be mended in it.

    `candidates` and `alternatives` are empty unless several translations were asked for. Then
    the first candidate is this translation, and the alternatives are the others as messages.
    """

    message: Message
    faults: tuple[Fault, ...] = ()
    candidates: tuple[Candidate, ...] = ()
    alternatives: tuple[Message, ...] = ()
    origin: Literal["memory", "model"] = "model"
    confidence: float | None = None

    @property
    def text(self) -> str:
        return written(self.message)


def joined(layout: Sequence[Message], sentences: Sequence[Result], n: int | None = None) -> Result:
    """The result for a message, from its `split_message` layout and its sentences' results.

    `n` is the number of candidates that was asked for. The k-th candidate joins the k-th of each
    sentence, or its last, and has the mean of their scores. A message without words scores 0.
    """
    if not sentences:
        text = written(layout[0])
        return Result(layout[0], candidates=(Candidate(text, 0, {}),) if n and text.strip() else ())
    ranked = [(each.message, *each.alternatives) for each in sentences]
    messages, candidates = [], []
    for rank in range(max(map(len, ranked))):
        messages.append(rejoin(layout, [each[: rank + 1][-1] for each in ranked]))
        if row := [each.candidates[: rank + 1][-1] for each in sentences if each.candidates]:
            parts = {name: fmean(each.parts.get(name, 0) for each in row) for name in row[0].parts}
            score = fmean(each.score for each in row)
            candidates.append(Candidate(written(messages[-1]), score, parts))
    faults = dict.fromkeys(fault for each in sentences for fault in each.faults)
    return Result(messages[0], tuple(faults), tuple(candidates), tuple(messages[1:]))
