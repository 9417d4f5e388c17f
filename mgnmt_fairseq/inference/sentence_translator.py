"""Translating sentences faithfully: mask, search, check, search again if need be, and restore."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from torch import Tensor

from mgnmt_fairseq.decoding.em import EmDecoder, Translation
from mgnmt_fairseq.decoding.rules import Rules
from mgnmt_fairseq.inference.masking import Masker
from mgnmt_fairseq.inference.masking.alignment import align_words
from mgnmt_fairseq.inference.masking.draft import Masked
from mgnmt_fairseq.inference.masking.restoring import Fault, faults, mended, restored
from mgnmt_fairseq.inference.stand_ins import StandIns
from mgnmt_fairseq.text.languages import primary_code

# Nats for placing a slot, in the first search and in the second, by whether slots were taught.
_REWARDS = {True: (2.0, 6.0), False: (3.0, 8.0)}
_NO_REPEAT = 4  # subwords that a second search may not repeat, if the first one looped
# A first search gives up at this many times the source and so many more subwords. A batch would
# otherwise spend most of its steps on a few hypotheses that loop.
_FIRST_LIMIT = (2.0, 10)


@dataclass(frozen=True)
class Attempt:
    """A search for one sentence's translation."""

    masked: Masked
    stand_ins: dict[str, str]
    source: Tensor
    found: Translation
    outputs: dict[int, str]  # by rank, with their slots: the sound ones, or else the best, mended
    faults: Sequence[Fault]  # of the best, if none is sound


class SentenceTranslator:
    """Gives up to `count` translations of each sentence."""

    def __init__(self, stand_ins: StandIns, masker: Masker, decoder: EmDecoder, count: int) -> None:
        self.stand_ins, self.masker, self.decoder, self.count = stand_ins, masker, decoder, count
        self.translator = stand_ins.translator
        self.language = primary_code(self.translator.direction.target)

    def search(self, sentences: Sequence[tuple[str, Masked]]) -> list[Attempt]:
        """Takes each sentence with its masked form."""
        full, rewards = self.decoder.search.rules, _REWARDS[self.stand_ins.taught]
        slope, offset = map(min, _FIRST_LIMIT, (full.max_len_a, full.max_len_b))
        short = replace(full, max_len_a=slope, max_len_b=int(offset)) if slope else full
        attempts = self._attempts([masked for _, masked in sentences], short, rewards[0])

        loopless = replace(full, no_repeat_ngram_size=_NO_REPEAT)
        again: dict[Rules, list[int]] = {full: [], loopless: []}
        for place, attempt in enumerate(attempts):
            if Fault.LOOP in attempt.faults:
                again[loopless].append(place)
            elif attempt.faults or (short != full and _is_cut_off(attempt, short)):
                again[full].append(place)
        for rules, places in again.items():
            masked = [self.masker.mask(sentences[place][0], all_numbers=True) for place in places]
            for place, second in zip(
                places, self._attempts(masked, rules, rewards[1]), strict=True
            ):
                attempts[place] = second
        return attempts

    def texts(self, attempt: Attempt) -> list[str]:
        """Its outputs as the user gets them, best first."""
        encode = partial(self.stand_ins.encode, chosen=attempt.stand_ins)
        align = partial(align_words, self.translator, attempt.masked.text, encode=encode)
        outputs = attempt.outputs.values()
        return [restored(output, attempt.masked, self.language, align) for output in outputs]

    def _attempts(self, sentences: Sequence[Masked], rules: Rules, reward: float) -> list[Attempt]:
        pairs = [(masked, self.stand_ins.choose(masked)) for masked in sentences]
        sources = [self.stand_ins.encode(masked.text, 0, chosen) for masked, chosen in pairs]
        found = self.translator.translate(
            sources,
            replace(self.decoder, search=replace(self.decoder.search, rules=rules)),
            lambda places: self.stand_ins.constraints([pairs[place] for place in places], reward),
        )
        return [
            self._checked(*pair, source, translation)
            for pair, source, translation in zip(pairs, sources, found, strict=True)
        ]

    def _checked(
        self, masked: Masked, chosen: dict[str, str], source: Tensor, found: Translation
    ) -> Attempt:
        attempt = partial(Attempt, masked, chosen, source, found)
        if not any(map(str.isalpha, masked.text)):  # a name or a term on its own
            return attempt({0: masked.text}, [])
        texts = (self.stand_ins.decode(each.tokens, chosen) for each in found.candidates)
        sound = ((rank, text) for rank, text in enumerate(texts) if not faults(text, masked))
        if outputs := dict(islice(sound, self.count)):
            return attempt(outputs, [])
        best = self.stand_ins.decode(found.candidates[0].tokens, chosen)
        return attempt({0: mended(best, masked)}, faults(best, masked))


def _is_cut_off(attempt: Attempt, rules: Rules) -> bool:
    best = attempt.found.candidates[min(attempt.outputs)]
    return len(best.tokens) > int(rules.max_len_a * len(attempt.source) + rules.max_len_b)
