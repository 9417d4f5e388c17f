"""Translating sentences faithfully: mask, search, check, search again if need be, and restore."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NamedTuple

from torch import Tensor

from mgnmt_fairseq.decoding.em import Translation
from mgnmt_fairseq.decoding.rules import Rules
from mgnmt_fairseq.inference.backends import Decoder
from mgnmt_fairseq.inference.masking import Masker
from mgnmt_fairseq.inference.masking.alignment import align_words
from mgnmt_fairseq.inference.masking.casing import with_source_initial
from mgnmt_fairseq.inference.masking.draft import Masked
from mgnmt_fairseq.inference.masking.restoring import Fault, faults, mended, restored
from mgnmt_fairseq.inference.masking.untranslated import Output, most_translated
from mgnmt_fairseq.inference.stand_ins import StandIns
from mgnmt_fairseq.text.languages import primary_code
from mgnmt_fairseq.text.loops import longest_repeat

# Nats for placing a slot, in the first search and in the second, by whether slots were taught.
_REWARDS = {True: (2.0, 6.0), False: (3.0, 8.0)}
# A search may not repeat a run of so many subwords, which ends most loops as they begin. The
# index is the length of the source's own longest repeat. Few values keep the batches full.
_NO_REPEAT = (6, 6, 6, 6, 16, 16, 16, 16)
_FEWEST_SUBWORDS = 1000  # in a smaller vocabulary, such runs are parts of words and recur rightly
# A search gives up at this many times the source and so many more subwords, unless it was a sound
# one that got so far before. A batch would otherwise spend most steps on a few runaways.
_USUAL_LIMIT = (2.0, 10)


@dataclass(frozen=True)
class Attempt:
    """A search for one sentence's translation."""

    masked: Masked
    stand_ins: dict[str, str]
    source: Tensor
    found: Translation
    outputs: dict[int, str]  # by rank, with their slots: the sound ones, or else the best, mended
    faults: Sequence[Fault]  # of the best, if none is sound


class _Job(NamedTuple):
    """A sentence that is ready to be searched."""

    masked: Masked
    stand_ins: dict[str, str]
    source: Tensor
    rules: Rules


class SentenceTranslator:
    """Gives up to `count` translations of each sentence."""

    def __init__(self, stand_ins: StandIns, masker: Masker, decoder: Decoder, count: int) -> None:
        self.stand_ins, self.masker, self.decoder, self.count = stand_ins, masker, decoder, count
        self.translator = stand_ins.translator
        self.language = primary_code(self.translator.direction.target)

    def search(self, sentences: Sequence[tuple[str, Masked]]) -> list[Attempt]:
        """Takes each sentence with its masked form."""
        first_reward, second_reward = _REWARDS[self.stand_ins.taught]
        jobs = [self._job(masked) for _, masked in sentences]
        attempts = self._attempts(jobs, first_reward)
        failed = [at for at, job in enumerate(jobs) if _needs_another(job, attempts[at])]
        jobs = [
            self._job(self.masker.mask(sentences[place][0], strict=True), attempts[place])
            for place in failed
        ]
        for place, second in zip(failed, self._attempts(jobs, second_reward), strict=True):
            attempts[place] = second
        return attempts

    def texts(self, attempt: Attempt) -> list[str]:
        """Its outputs as the user gets them, best first."""
        encode = partial(self.stand_ins.encode, chosen=attempt.stand_ins)
        align = partial(align_words, self.translator, attempt.masked.text, encode=encode)
        masked, lexicon = attempt.masked, self.masker.source.target_form
        outputs = (
            with_source_initial(output, masked.text, self.language, lexicon)
            for output in attempt.outputs.values()
        )
        return [restored(output, masked, self.language, align) for output in outputs]

    def _job(self, masked: Masked, earlier: Attempt | None = None) -> _Job:
        """`earlier` is the sentence's first search, if this is its second."""
        chosen, rules = self.stand_ins.choose(masked), self.decoder.rules
        source = self.stand_ins.encode(masked.text, 0, chosen)
        has_looped = earlier is not None and Fault.LOOP in earlier.faults
        has_words = len(self.translator.target.vocabulary) >= _FEWEST_SUBWORDS
        if has_looped or (has_words and not rules.no_repeat_ngram_size):
            repeat = 0 if has_looped else longest_repeat(source.tolist())
            size = _NO_REPEAT[repeat] if repeat < len(_NO_REPEAT) else 0
            rules = replace(rules, no_repeat_ngram_size=size)
        needs_room = earlier is not None and not has_looped and _is_cut_off(earlier)
        if rules.max_len_a and not needs_room:
            slope, offset = map(min, _USUAL_LIMIT, (rules.max_len_a, rules.max_len_b))
            rules = replace(rules, max_len_a=slope, max_len_b=int(offset))
        return _Job(masked, chosen, source, rules)

    def _attempts(self, jobs: Sequence[_Job], reward: float) -> list[Attempt]:
        """A batch has one set of rules, so the jobs are searched in groups."""
        groups: dict[Rules, list[_Job]] = {}
        for job in jobs:
            groups.setdefault(job.rules, []).append(job)
        found = {rules: iter(self._translations(group, reward)) for rules, group in groups.items()}
        return [self._checked(job, next(found[job.rules])) for job in jobs]

    def _translations(self, jobs: Sequence[_Job], reward: float) -> list[Translation]:
        slots = [(job.masked, job.stand_ins) for job in jobs]
        return self.translator.translate(
            [job.source for job in jobs],
            self.decoder,
            jobs[0].rules,
            lambda places: self.stand_ins.constraints([slots[place] for place in places], reward),
        )

    def _checked(self, job: _Job, found: Translation) -> Attempt:
        masked, chosen = job.masked, job.stand_ins
        attempt = partial(Attempt, masked, chosen, job.source, found)
        if not any(map(str.isalpha, masked.text)):  # a name or a term on its own
            return attempt({0: masked.text}, [])
        texts = (self.stand_ins.decode(each.tokens, chosen) for each in found.candidates)
        sound = (
            Output(rank, text, found.candidates[rank].score)
            for rank, text in enumerate(texts)
            if not faults(text, masked)
        )
        kept = most_translated(sound, masked.text, self.masker.source)
        if outputs := {each.rank: each.text for each in islice(kept, self.count)}:
            return attempt(outputs, [])
        best = self.stand_ins.decode(found.candidates[0].tokens, chosen)
        return attempt({0: mended(best, masked)}, faults(best, masked))


def _needs_another(job: _Job, attempt: Attempt) -> bool:
    """A loop within the rule on repeats is short, and cutting it serves as well as a search."""
    if job.rules.no_repeat_ngram_size == _NO_REPEAT[0] and attempt.faults == [Fault.LOOP]:
        return bool(faults(attempt.outputs[0], job.masked))
    return bool(attempt.faults) or _is_cut_off(attempt)


def _is_cut_off(attempt: Attempt) -> bool:
    slope, offset = _USUAL_LIMIT
    best = attempt.found.candidates[min(attempt.outputs)]
    return len(best.tokens) > int(slope * len(attempt.source) + offset)
