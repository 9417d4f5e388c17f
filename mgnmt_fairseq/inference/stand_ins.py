"""The tokens that carry a sentence's slots through a model, and the constraints on them."""

from collections.abc import Sequence
from functools import cache, cached_property

import torch
from torch import Tensor

from mgnmt_fairseq.decoding.constraints import FORBIDDEN, Constraints
from mgnmt_fairseq.inference.masking.draft import Kind, Masked
from mgnmt_fairseq.inference.token_translator import TokenTranslator
from mgnmt_fairseq.networks.tokens import EOS, PAD, UNK, stack
from mgnmt_fairseq.store.subword_files import Tokenizer
from mgnmt_fairseq.text.numerals import NUMBER
from mgnmt_fairseq.text.subwords import SLOT_SYMBOLS, is_byte

_MOST_PROBED = 1000  # subwords, the most frequent first
_OTHER_KIND = 4.0  # nats against a number that stands in for a word, or the reverse
_MOST_DIGITS = 4
_EACH_DIGIT = 0.5  # nats against a number of another length: a year is not used as a count is


class StandIns:
    """The slot symbols, if the model was taught them. Otherwise words that it tends to copy."""

    def __init__(self, translator: TokenTranslator) -> None:
        self.translator = translator
        self.tokenizers = (translator.source, translator.target)
        self._ranked = cache(self._rank)
        self.taught = all(each.vocabulary.index(SLOT_SYMBOLS[0]) != UNK for each in self.tokenizers)

    def choose(self, masked: Masked) -> dict[str, str]:
        """A symbol of the dictionaries for each slot's symbol, as far as there are any."""
        slots = SLOT_SYMBOLS[: len(masked.fills)]
        if self.taught or not slots:
            return {slot: slot for slot in slots}
        used = set(self.translator.source.subwords.split(masked.text))
        chosen = {}
        for slot, fill in zip(slots, masked.fills, strict=False):
            digits = min(len(fill.text), _MOST_DIGITS) if fill.kind is Kind.NUMBER else 0
            if symbol := next((each for each in self._ranked(digits) if each not in used), None):
                chosen[slot] = symbol
                used.add(symbol)
        return chosen

    def encode(self, text: str, side: int, chosen: dict[str, str]) -> Tensor:
        tokenizer = self.tokenizers[side]
        symbols = (chosen.get(piece, piece) for piece in tokenizer.subwords.split(text))
        return torch.tensor([*map(tokenizer.vocabulary.index, symbols), EOS])

    def decode(self, tokens: Tensor, chosen: dict[str, str]) -> str:
        """With the slots in it, also those that the model has made up."""
        slots, target = {symbol: slot for slot, symbol in chosen.items()}, self.translator.target
        symbols = (target.vocabulary.symbols[token] for token in tokens.tolist() if token > UNK)
        return target.subwords.join(slots.get(symbol, symbol) for symbol in symbols)

    def constraints(
        self, sentences: Sequence[tuple[Masked, dict[str, str]]], reward: float
    ) -> Constraints | None:
        """Where numbers are in slots, no other digit may come."""
        if not any(chosen for _, chosen in sentences):
            return None
        index, device = self.translator.target.vocabulary.index, self.translator.device
        required = [torch.tensor([*map(index, chosen.values()), PAD]) for _, chosen in sentences]
        has_numbers = torch.tensor(
            [masked.has_numbers and not NUMBER.search(masked.text) for masked, _ in sentences]
        )
        banned = self._slots | (has_numbers.unsqueeze(1) & self._digits)
        suffixes = None if self.taught else FORBIDDEN * self._suffixes.to(device)
        return Constraints(
            stack(required).to(device), FORBIDDEN * banned.to(device), reward, suffixes
        )

    def _rank(self, digits: int) -> list[str]:
        """The stand-ins for a number of so many digits, or for a word if 0, best first."""

        def fitness(symbol: str) -> float:
            word = self.translator.source.subwords.word_of(symbol) or ""
            if word.isdecimal() != bool(digits):
                return self._copy_scores[symbol] - _OTHER_KIND
            return self._copy_scores[symbol] - _EACH_DIGIT * bool(digits) * abs(len(word) - digits)

        return sorted(self._copy_scores, key=fitness, reverse=True)

    @cached_property
    def _copy_scores(self) -> dict[str, float]:
        """How surely each name or number of one subword is copied as a sentence, in nats."""
        source, target = self.tokenizers
        words = {symbol: source.subwords.word_of(symbol) or "" for symbol in source.symbols}
        symbols = [
            symbol
            for symbol, word in words.items()
            if word.isalnum() and (word[0].isupper() or word.isdecimal()) and word != "1"
            if target.vocabulary.index(symbol) != UNK
        ][:_MOST_PROBED]
        if not symbols:
            return {}

        def sentences(side: Tokenizer) -> Tensor:
            stop = side.indices("x.")[-1]
            rows = [[side.vocabulary.index(symbol), stop, EOS] for symbol in symbols]
            return torch.tensor(rows, device=self.translator.device)

        scores = self.translator.backend.log_probs(sentences(source), sentences(target))
        return dict(zip(symbols, (scores[:, 0] + 0.5 * scores[:, 1]).tolist(), strict=True))

    @cached_property
    def _slots(self) -> Tensor:
        return torch.tensor([symbol in SLOT_SYMBOLS for symbol in self._target_symbols])

    @cached_property
    def _digits(self) -> Tensor:
        symbols = self._target_symbols
        return torch.tensor([any(map(str.isdecimal, s)) and not is_byte(s) for s in symbols])

    @cached_property
    def _suffixes(self) -> Tensor:
        """What would make a longer word of a stand-in."""
        return torch.tensor([*map(self.translator.target.subwords.is_suffix, self._target_symbols)])

    @property
    def _target_symbols(self) -> Sequence[str]:
        return self.translator.target.vocabulary.symbols
