"""The back end for a folder of `mgnmt export`, which CTranslate2 runs."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mgnmt_fairseq.decoding.config import DecodingConfig, build_search
from mgnmt_fairseq.decoding.em import Translation
from mgnmt_fairseq.decoding.scorers import Constraints
from mgnmt_fairseq.decoding.search import Hypothesis, Rules, Search, per_token
from mgnmt_fairseq.networks.tokens import EOS, PAD, lengths, stack
from mgnmt_fairseq.store.model_folder import MAX_POSITIONS
from mgnmt_fairseq.store.vocabulary import Vocabulary

try:
    import ctranslate2
except ModuleNotFoundError:
    raise OSError("an exported model needs CTranslate2: pip install ctranslate2") from None

logger = logging.getLogger(__name__)


class CTranslate2Backend:
    """CTranslate2's translator, on our batches of tokens instead of its lists of subwords."""

    device = torch.device("cpu")  # CTranslate2 moves the tokens to a GPU itself.

    def __init__(
        self, folder: Path, source: Vocabulary, target: Vocabulary, device: str | None
    ) -> None:
        self.source, self.target = source, target
        try:
            self.model = _opened(folder, device) if device else _opened_on_best_device(folder)
        except RuntimeError as error:
            raise ValueError(f"CTranslate2 cannot run {folder}: {error}") from None

    def decoder(self, config: DecodingConfig) -> "CTranslate2Decoder":
        return CTranslate2Decoder(self, build_search(config))

    def search(
        self,
        source: Tensor,
        search: Search,
        prefix: Sequence[int] = (),
        banned: Sequence[Sequence[int]] = (),
    ) -> list[list[Hypothesis]]:
        """Runs CTranslate2's beam search, whose scores leave out the tokens of `prefix`.

        A batch has one length limit. The runs of tokens in `banned` may not follow the prefix.
        """
        limit = max(int(search.rules.limits(lengths(source)).max()), len(prefix) + 1)
        results = self.model.translate_batch(
            _subwords(source, self.source),
            [self._spelt(prefix)] * len(source) if prefix else None,
            beam_size=search.width,
            num_hypotheses=search.width,
            length_penalty=search.length_penalty,
            no_repeat_ngram_size=search.rules.no_repeat_ngram_size,
            min_decoding_length=search.rules.min_len,
            max_decoding_length=min(limit, MAX_POSITIONS - 1),
            max_input_length=0,
            suppress_sequences=[*map(self._spelt, [[PAD], *banned])],
            disable_unk=True,
            return_scores=True,
        )

        def hypothesis(subwords: Sequence[str], score: float) -> Hypothesis:
            tokens = torch.tensor([*map(self.target.index, subwords), EOS])
            return Hypothesis(tokens, torch.empty(0), score)

        return [[*map(hypothesis, each.hypotheses, each.scores)] for each in results]

    def logits(self, source: Tensor, target: Tensor) -> Tensor:
        """The logits [length, vocabulary] at each token of one sentence's translation."""
        (result,) = self.model.translate_batch(
            _subwords(source, self.source),
            [self._spelt(target[:-1].tolist())],
            beam_size=1,
            min_decoding_length=0,
            max_decoding_length=len(target),
            max_input_length=0,
            return_logits_vocab=True,
        )
        steps = (each.to(ctranslate2.DataType.float32) for each in result.logits[0])
        return torch.from_numpy(np.array([s.to_device(ctranslate2.Device.cpu) for s in steps]))

    def log_probs(self, source: Tensor, target: Tensor) -> Tensor:
        pairs = _subwords(source, self.source), _subwords(target, self.target)
        results = self.model.score_batch(*pairs, max_input_length=0)
        rows = (torch.tensor(each.log_probs)[: target.size(1)] for each in results)
        scores = torch.stack([F.pad(row, (0, target.size(1) - len(row))) for row in rows])
        return scores.masked_fill(target.eq(PAD), 0)

    def _spelt(self, tokens: Sequence[int]) -> list[str]:
        return [self.target.symbols[token] for token in tokens]


def _opened_on_best_device(folder: Path) -> ctranslate2.Translator:
    if ctranslate2.get_cuda_device_count():
        try:
            return _opened(folder, "cuda")
        except RuntimeError as error:
            logger.warning(f"CTranslate2 cannot use the GPU, so {folder} runs on the CPU: {error}")
    return _opened(folder, "cpu")


def _opened(folder: Path, device: str) -> ctranslate2.Translator:
    kind, _, index = device.partition(":")
    if kind not in ("cpu", "cuda"):
        raise ValueError(f"an exported model runs on cpu or cuda, not on {device}")
    model = ctranslate2.Translator(
        str(folder), kind, device_index=int(index or 0), intra_threads=torch.get_num_threads()
    )
    if kind == "cuda":  # It loads cuBLAS only when it first translates, and may not find it.
        model.translate_batch([["<unk>"]], max_decoding_length=1)
    return model


def _subwords(batch: Tensor, vocabulary: Vocabulary) -> list[list[str]]:
    if batch.size(1) > MAX_POSITIONS:
        raise ValueError(f"an exported model reads at most {MAX_POSITIONS - 1:,} subwords at once")
    rows = batch.tolist()
    return [[vocabulary.symbols[token] for token in row if token not in (PAD, EOS)] for row in rows]


@dataclass(frozen=True)
class CTranslate2Decoder:
    """CTranslate2's search takes no constraints, so its candidates are checked against them.

    If none meets them, the best is kept up to the likeliest place of a token that it lacks, and
    the search goes on from that token.
    """

    backend: CTranslate2Backend
    search: Search

    def __call__(
        self, source: Tensor, rules: Rules, constraints: Constraints | None
    ) -> list[Translation]:
        found: dict[int, list[Hypothesis]] = {}
        search, sizes = replace(self.search, rules=rules), lengths(source)
        for size in sizes.unique():  # so that no sentence gets the length limit of another
            rows = sizes.eq(size).nonzero().squeeze(1).tolist()
            found.update(zip(rows, self.backend.search(source[rows], search), strict=True))
        if constraints is not None:
            for row, candidates in found.items():
                own = _SentenceConstraints.of(constraints, row)
                kept = [each for each in candidates if own.are_met(each.tokens.tolist())]
                found[row] = kept or self._forced(source[row : row + 1], search, own)
        return [Translation(found[row], found[row][:1]) for row in range(len(source))]

    def score_parts(
        self, source: Tensor, found: Translation, ranks: Sequence[int]
    ) -> list[dict[str, float]]:
        return [{"translator": found.candidates[rank].score} for rank in ranks]

    def _forced(
        self, source: Tensor, search: Search, constraints: "_SentenceConstraints"
    ) -> list[Hypothesis]:
        """Search again, with one more required token in the prefix each time, until none is
        missing.
        """
        prefix: list[int] = []
        while True:
            (found,) = self.backend.search(source, search, prefix, constraints.banned_after(prefix))
            kept = [each for each in found if constraints.has_each_once(each.tokens.tolist())]
            if kept or set(constraints.required) <= set(prefix):
                return self._rescored(source, kept or found)
            best = found[0].tokens
            logits = self.backend.logits(source, best)
            prefix = constraints.longer_prefix(best.tolist(), logits, len(prefix))

    def _rescored(self, source: Tensor, found: Sequence[Hypothesis]) -> list[Hypothesis]:
        target = stack([each.tokens for each in found])
        totals = self.backend.log_probs(source.expand(len(found), -1), target).sum(1)
        scores = per_token(totals, lengths(target), self.search.length_penalty).tolist()
        rescored = (each._replace(score=score) for each, score in zip(found, scores, strict=True))
        return sorted(rescored, key=lambda each: -each.score)


@dataclass(frozen=True)
class _SentenceConstraints:
    """The constraints on one sentence, as lists of tokens."""

    required: list[int]
    banned: set[int]
    banned_next: set[int]  # directly after a required token

    @classmethod
    def of(cls, constraints: Constraints, row: int) -> "_SentenceConstraints":
        required = [token for token in constraints.required[row].tolist() if token != PAD]

        def penalised(penalties: Tensor | None) -> set[int]:
            tokens = [] if penalties is None else penalties.nonzero().flatten().tolist()
            return set(tokens) - {EOS, *required}

        after = constraints.penalties_after if required else None
        return cls(required, penalised(constraints.penalties[row]), penalised(after))

    def has_each_once(self, tokens: Sequence[int]) -> bool:
        return all(tokens.count(token) == 1 for token in self.required)

    def are_met(self, tokens: Sequence[int]) -> bool:
        following = (second for first, second in pairwise(tokens) if first in self.required)
        is_clean = self.banned.isdisjoint(tokens) and self.banned_next.isdisjoint(following)
        return is_clean and self.has_each_once(tokens)

    def banned_after(self, prefix: Sequence[int]) -> list[list[int]]:
        singles = self.banned | set(self.required).intersection(prefix)
        pairs = product(self.required, self.banned_next)
        return [*([token] for token in singles), *map(list, pairs)]

    def longer_prefix(self, tokens: list[int], logits: Tensor, fixed: int) -> list[int]:
        """Extends the first `fixed` tokens up to the next required one that is absent or repeated.

        An absent token belongs where it loses least against the one that the search chose.
        """
        margins = logits - logits.gather(1, torch.tensor(tokens).unsqueeze(1))
        places = {
            token: tokens.index(token)
            if token in tokens
            else fixed + int(margins[fixed:, token].argmax())
            for token in self.required
            if tokens.count(token) != 1 and token not in tokens[:fixed]
        }
        first = min(places, key=places.__getitem__)
        return [*tokens[: places[first]], first]
