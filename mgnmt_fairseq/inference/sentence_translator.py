"""Translating sentences faithfully: mask, search, check, search again if need be, and restore."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

import regex
from torch import Tensor

from mgnmt_fairseq.decoding.em import Translation
from mgnmt_fairseq.decoding.search import Rules
from mgnmt_fairseq.inference.backends import Decoder
from mgnmt_fairseq.inference.masking.draft import Masked
from mgnmt_fairseq.inference.masking.masker import Masker
from mgnmt_fairseq.inference.masking.placeholders import PlaceholderTokens
from mgnmt_fairseq.inference.masking.restoring import Output, align_words, restored, tidied
from mgnmt_fairseq.inference.results import Candidate, Result
from mgnmt_fairseq.text.checks import Fault, longest_repeat
from mgnmt_fairseq.text.literals import with_shortcut, without_literals
from mgnmt_fairseq.text.messages import Message, written
from mgnmt_fairseq.text.subwords import PLACEHOLDERS

# The nats for each placeholder in the first search and in the second, by whether they were taught.
_REWARDS = {True: (2.0, 6.0), False: (3.0, 8.0)}
# A search may not repeat a run of so many subwords, which ends most loops as they begin. The
# index is the length of the source's own longest repeat. Few values keep the batches full.
_NO_REPEAT = (6, 6, 6, 6, 16, 16, 16, 16)
_FEWEST_SUBWORDS = 1000  # In a smaller vocabulary, such runs are parts of words and recur rightly.
# A search gives up at this many times the source and so many more subwords, unless it was a sound
# one that got so far before. A batch would otherwise spend most steps on a few runaways.
_USUAL_LIMIT = (2.0, 10)
_MOST_CHARACTERS = 10_000  # No sentence with more fits a model, so it is cut without being masked.
_MARGIN = 0.1  # A candidate whose score is further behind has a wrong word more often than not.
_LONG_WORD = regex.compile(r"\p{Cased_Letter}{4,}")


class _Job(NamedTuple):
    """A sentence that is ready to be searched."""

    masked: Masked
    symbols: dict[str, str]  # The dictionary's symbol for each placeholder.
    source: Tensor
    rules: Rules


@dataclass(frozen=True)
class Attempt:
    """A search for one sentence's translation."""

    job: _Job
    found: Translation
    outputs: dict[int, str]  # The sound candidates by rank, or else the best one, mended.
    faults: Sequence[Fault]  # Those of the best candidate, if none is sound.


class SentenceTranslator:
    def __init__(
        self, tokens: PlaceholderTokens, masker: Masker, decoder: Decoder, longest: int
    ) -> None:
        """`longest` is the most subwords that the model should be given at once."""
        self.tokens, self.masker, self.decoder, self.longest = tokens, masker, decoder, longest
        self.translator, self.mask = tokens.translator, cache(masker.mask)

    def fits(self, sentence: Message) -> bool:
        text = "".join(part if isinstance(part, str) else " " for part in sentence)
        if len(text) > _MOST_CHARACTERS and len(without_literals(text)) > _MOST_CHARACTERS:
            return False
        masked = self.mask(sentence)
        text = self.masker.source.alphabet.decode(masked.text)
        has_few = len(masked.placeholders) <= len(PLACEHOLDERS)
        return has_few and self.translator.source.size(text) <= self.longest

    def search(self, sentences: Sequence[Message], count: int | None) -> list[Attempt]:
        """Keeps up to `count` outputs for each sentence, or with None all that are sound."""
        first_reward, second_reward = _REWARDS[self.tokens.taught]
        jobs = [self._job(self.mask(sentence)) for sentence in sentences]
        attempts = self._attempts(jobs, first_reward, count)
        failed = [index for index, attempt in enumerate(attempts) if _needs_another(attempt)]
        jobs = [self._job(self.mask(sentences[index], True), attempts[index]) for index in failed]
        for index, second in zip(failed, self._attempts(jobs, second_reward, count), strict=True):
            attempts[index] = second
        return attempts

    def messages(self, attempts: Sequence[Attempt]) -> list[list[Message]]:
        """The outputs of each attempt, as the user gets them."""
        target = self.masker.target
        outputs = [
            Output(tidied(text, each.job.masked, target), each.job.masked, each.job.symbols)
            for each in attempts
            for text in each.outputs.values()
        ]
        finished = (
            with_shortcut(restored(text, masked, target, owed), masked.shortcut)
            for (text, masked, _), owed in zip(
                outputs, align_words(self.tokens, outputs), strict=True
            )
        )
        return [list(islice(finished, len(each.outputs))) for each in attempts]

    def results(self, attempts: Sequence[Attempt], with_candidates: bool) -> list[Result]:
        found = zip(attempts, self.messages(attempts), strict=True)
        return [self._result(attempt, messages, with_candidates) for attempt, messages in found]

    def _result(
        self, attempt: Attempt, messages: Sequence[Message], with_candidates: bool
    ) -> Result:
        ranks, found = list(attempt.outputs), attempt.found
        source = attempt.job.source.to(self.translator.device)
        parts = self.decoder.score_parts(source, found, ranks) if with_candidates else []
        scores = (found.candidates[rank].score for rank in ranks)
        candidates = tuple(map(Candidate, map(written, messages), scores, parts))
        return Result(messages[0], tuple(attempt.faults), candidates, tuple(messages[1:]))

    def _job(self, masked: Masked, earlier: Attempt | None = None) -> _Job:
        """`earlier` is the sentence's first search, if this is its second."""
        symbols, rules = self.tokens.choose(masked), self.decoder.search.rules
        source = self.tokens.encode(masked.text, 0, symbols)
        has_looped = earlier is not None and Fault.LOOP in earlier.faults
        has_words = len(self.translator.target.vocabulary) >= _FEWEST_SUBWORDS
        may_repeat = rules.no_repeat_ngram_size or Fault.LOOP in masked.checker.waived
        if has_looped or (has_words and not may_repeat):
            repeat = 0 if has_looped else longest_repeat(source.tolist())
            size = _NO_REPEAT[repeat] if repeat < len(_NO_REPEAT) else 0
            rules = replace(rules, no_repeat_ngram_size=size)
        needs_room = earlier is not None and not has_looped and _is_cut_off(earlier)
        if rules.max_len_a and not needs_room:
            slope, offset = map(min, _USUAL_LIMIT, (rules.max_len_a, rules.max_len_b))
            rules = replace(rules, max_len_a=slope, max_len_b=int(offset))
        return _Job(masked, symbols, source, rules)

    def _attempts(self, jobs: Sequence[_Job], reward: float, count: int | None) -> list[Attempt]:
        """A batch has one set of rules, so the jobs are searched in groups."""
        groups: dict[Rules, list[_Job]] = {}
        for job in jobs:
            groups.setdefault(job.rules, []).append(job)
        found = {rules: iter(self._translations(group, reward)) for rules, group in groups.items()}
        return [self._checked(job, next(found[job.rules]), count) for job in jobs]

    def _translations(self, jobs: Sequence[_Job], reward: float) -> list[Translation]:
        wanted = [(job.masked, job.symbols) for job in jobs]
        return self.translator.translate(
            [job.source for job in jobs],
            self.decoder,
            jobs[0].rules,
            lambda indices: self.tokens.constraints([wanted[index] for index in indices], reward),
        )

    def _checked(self, job: _Job, found: Translation, count: int | None) -> Attempt:
        checker, copy = job.masked.checker, self.masker.source.alphabet.decode(job.masked.text)
        if not any(map(str.isalpha, copy)):  # a name or a term on its own
            return Attempt(job, found, {0: copy}, [])
        texts = (self.tokens.decode(each.tokens, job.symbols) for each in found.candidates)
        sound = ((rank, text) for rank, text in enumerate(texts) if not checker.faults(text))
        kept = islice(self._most_translated(sound, job, found), count) if count else sound
        if outputs := dict(kept):
            return Attempt(job, found, outputs, [])
        best = self.tokens.decode(found.candidates[0].tokens, job.symbols)
        return Attempt(job, found, {0: checker.mended(best) or copy}, checker.faults(best))

    def _most_translated(
        self, outputs: Iterator[tuple[int, str]], job: _Job, found: Translation
    ) -> Iterable[tuple[int, str]]:
        """Passes over an output that copies an ordinary word, for a close rival that does not."""
        if (best := next(outputs, None)) is None:
            return []
        copies = (
            each for each in self._foreign(best[1]) if each.lower() in job.masked.text.lower()
        )
        if not any(len(each) == 1 or self.masker.source.knows(each) for each in copies):
            return chain([best], outputs)
        ranked, least = [best, *outputs], found.candidates[best[0]].score - _MARGIN
        rivals = [each for each in ranked if found.candidates[each[0]].score >= least]
        return ranked[ranked.index(min(rivals, key=lambda each: len(self._foreign(each[1])))) :]

    def _foreign(self, output: str) -> list[str]:
        """The words that the target language's list lacks, and the letters of another script."""
        target = self.masker.target
        words = _LONG_WORD.findall(output) if target.words is not None else []
        letters = [] if self.masker.same_script else target.foreign_letters(output)
        unlisted = [word for word in words if not target.usual_form(word)]
        return unlisted + [letter[0] for letter in letters if not letter[0].isascii()]


def _needs_another(attempt: Attempt) -> bool:
    """A loop within the rule on repeats is short, and cutting it serves as well as a search."""
    if attempt.job.rules.no_repeat_ngram_size == _NO_REPEAT[0] and attempt.faults == [Fault.LOOP]:
        return bool(attempt.job.masked.checker.faults(attempt.outputs[0]))
    return bool(attempt.faults) or _is_cut_off(attempt)


def _is_cut_off(attempt: Attempt) -> bool:
    slope, offset = _USUAL_LIMIT
    best = attempt.found.candidates[min(attempt.outputs)]
    return len(best.tokens) > int(slope * len(attempt.job.source) + offset)
