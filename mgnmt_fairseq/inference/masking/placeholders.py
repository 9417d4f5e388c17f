"""The tokens that carry a sentence's placeholders through a model, and their constraints."""

from collections.abc import Sequence
from functools import cache, cached_property

import torch
from torch import Tensor

from mgnmt_fairseq.decoding.scorers import FORBIDDEN, Constraints
from mgnmt_fairseq.inference.masking.draft import Kind, Masked
from mgnmt_fairseq.inference.masking.language import Language
from mgnmt_fairseq.inference.token_translator import TokenTranslator
from mgnmt_fairseq.networks.tokens import EOS, PAD, UNK, stack
from mgnmt_fairseq.store.subword_files import Tokenizer
from mgnmt_fairseq.text.messages import written
from mgnmt_fairseq.text.numerals import NUMBER
from mgnmt_fairseq.text.subwords import PLACEHOLDER_SYMBOLS, is_byte

_MOST_PROBED = 1000  # subwords, the most frequent first
_OTHER_KIND = 4.0  # nats against a number that stands for a word, or the reverse
_MOST_DIGITS = 4
_EACH_DIGIT = 0.5  # nats against a number of another length: a year is not used as a count is


class PlaceholderTokens:
    """They are special symbols if the model was taught those, or else words that it copies."""

    def __init__(self, translator: TokenTranslator, source: Language, target: Language) -> None:
        self.translator, self.languages = translator, (source, target)
        self.tokenizers = (translator.source, translator.target)
        self._target_symbols = translator.target.vocabulary.symbols
        self._ranked = cache(self._rank)
        first = PLACEHOLDER_SYMBOLS[0]
        self.taught = all(each.vocabulary.index(first) != UNK for each in self.tokenizers)

    def choose(self, masked: Masked) -> dict[str, str]:
        """A symbol of the dictionaries for each placeholder's symbol, as far as there are any."""
        own = PLACEHOLDER_SYMBOLS[: len(masked.placeholders)]
        if self.taught or not own:
            return {symbol: symbol for symbol in own}
        used, chosen = set(self._pieces(masked.text, 0)), {}
        for name, each in zip(own, masked.placeholders, strict=False):
            digits = min(len(written(each.parts)), _MOST_DIGITS) * (each.kind is Kind.NUMBER)
            if symbol := next((each for each in self._ranked(digits) if each not in used), None):
                chosen[name] = symbol
                used.add(symbol)
        return chosen

    def encode(self, text: str, side: int, chosen: dict[str, str]) -> Tensor:
        symbols = (chosen.get(piece, piece) for piece in self._pieces(text, side))
        return torch.tensor([*map(self.tokenizers[side].vocabulary.index, symbols), EOS])

    def decode(self, tokens: Tensor, chosen: dict[str, str]) -> str:
        """The text of an output, with its placeholders and any that the model has made up."""
        own = {symbol: name for name, symbol in chosen.items()}
        symbols = (self._target_symbols[token] for token in tokens.tolist() if token > UNK)
        text = self.translator.target.subwords.join(own.get(symbol, symbol) for symbol in symbols)
        return self.languages[1].alphabet.encode(text)

    def constraints(
        self, sentences: Sequence[tuple[Masked, dict[str, str]]], reward: float
    ) -> Constraints | None:
        """Require each placeholder once. If they hide all the numbers, forbid digits too."""
        if not any(chosen for _, chosen in sentences):
            return None
        index, device = self.translator.target.vocabulary.index, self.translator.device
        required = [torch.tensor([*map(index, chosen.values()), PAD]) for _, chosen in sentences]
        hides_numbers = torch.tensor(
            [each.checker.counts_numbers and not NUMBER.search(each.text) for each, _ in sentences]
        )
        banned = self._placeholders | (hides_numbers.unsqueeze(1) & self._digits)
        suffixes = None if self.taught else FORBIDDEN * self._suffixes.to(device)
        return Constraints(
            stack(required).to(device), FORBIDDEN * banned.to(device), reward, suffixes
        )

    def _pieces(self, text: str, side: int) -> list[str]:
        return self.tokenizers[side].subwords.split(self.languages[side].alphabet.decode(text))

    def _rank(self, digits: int) -> list[str]:
        """The symbols to stand for a number of so many digits, or for a word if 0, best first."""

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
    def _placeholders(self) -> Tensor:
        return torch.tensor([symbol in PLACEHOLDER_SYMBOLS for symbol in self._target_symbols])

    @cached_property
    def _digits(self) -> Tensor:
        letters = set(self.languages[1].alphabet.signs)
        unlettered = (set(s) - letters if not is_byte(s) else () for s in self._target_symbols)
        return torch.tensor([any(map(str.isdecimal, chars)) for chars in unlettered])

    @cached_property
    def _suffixes(self) -> Tensor:
        """The subwords that would make a longer word of one that serves as a placeholder."""
        return torch.tensor([*map(self.translator.target.subwords.is_suffix, self._target_symbols)])
