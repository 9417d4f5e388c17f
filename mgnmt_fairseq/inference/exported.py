"""A folder of `mgnmt export`, run by CTranslate2 behind the interface of our own decoder."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, product
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mgnmt_fairseq.decoding.config import DecodingConfig, build_decoder
from mgnmt_fairseq.decoding.constraints import Constraints
from mgnmt_fairseq.decoding.em import EmDecoder, Translation
from mgnmt_fairseq.decoding.ensemble import Ensemble, Latents
from mgnmt_fairseq.decoding.hypotheses import Hypothesis, per_token
from mgnmt_fairseq.decoding.scorers import Scorer
from mgnmt_fairseq.decoding.search import Search
from mgnmt_fairseq.inference.token_translator import Tokenizer, TokenTranslator
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.tokens import EOS, PAD, lengths, stack
from mgnmt_fairseq.store.exported_folder import MAX_POSITIONS, REVERSE, ExportRecord
from mgnmt_fairseq.store.external_models import ExternalModelLoader
from mgnmt_fairseq.store.model_folder import DATA_BIN
from mgnmt_fairseq.store.vocabulary import Vocabulary

try:
    import ctranslate2
except ModuleNotFoundError:
    raise OSError("an exported model needs CTranslate2: pip install ctranslate2") from None


def open_exported(
    folder: Path, record: ExportRecord, device: str | None
) -> dict[str, TokenTranslator]:
    """By source language. The reverse direction is there only to be asked about words."""
    direction = Direction(record.source, record.target)
    tokenizers = {name: Tokenizer(folder / DATA_BIN, record.subwords, name) for name in direction}
    models = {direction: folder}
    if (folder / REVERSE).is_dir():
        models[direction.reversed()] = folder / REVERSE
    opened: dict[str, TokenTranslator] = {}
    for pair, path in models.items():
        source, target = (tokenizers[name] for name in pair)
        runtime = Runtime(path, source.vocabulary, target.vocabulary, device)
        opened[pair.source] = ExportedTranslator(
            folder, pair, MirrorNetwork({}, {}), source, target, ExternalModelLoader({}), runtime
        )
    return opened


class Runtime:
    """CTranslate2's translator, on our batches of tokens instead of its lists of subwords."""

    def __init__(
        self, folder: Path, source: Vocabulary, target: Vocabulary, device: str | None
    ) -> None:
        self.source, self.target = source, target
        kind, _, index = (device or "auto").partition(":")
        if kind not in ("auto", "cpu", "cuda"):
            raise ValueError(f"an exported model runs on cpu or cuda, not on {device}")
        try:
            self.model = ctranslate2.Translator(
                str(folder),
                kind,
                device_index=int(index or 0),
                intra_threads=torch.get_num_threads(),
            )
        except RuntimeError as error:
            raise ValueError(f"CTranslate2 cannot open {folder}: {error}") from None

    def search(
        self,
        source: Tensor,
        search: Search,
        prefix: Sequence[int] = (),
        banned: Sequence[Sequence[int]] = (),
    ) -> list[list[Hypothesis]]:
        """Its own beam search, which keeps no score for each token, and counts none for `prefix`.

        It has one length limit for a batch. `banned` are runs of tokens, which `prefix` may hold.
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
        """[length, vocabulary] at each token of `target`, which translates the one `source`."""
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

    def log_probs_of(self, source: Tensor, target: Tensor) -> Tensor:
        """Shaped like `target`, with 0 at padding."""
        pairs = _subwords(source, self.source), _subwords(target, self.target)
        results = self.model.score_batch(*pairs, max_input_length=0)
        rows = (torch.tensor(each.log_probs)[: target.size(1)] for each in results)
        scores = torch.stack([F.pad(row, (0, target.size(1) - len(row))) for row in rows])
        return scores.masked_fill(target.eq(PAD), 0)

    def _spelt(self, tokens: Sequence[int]) -> list[str]:
        return [self.target.symbols[token] for token in tokens]


def _subwords(batch: Tensor, vocabulary: Vocabulary) -> list[list[str]]:
    if batch.size(1) > MAX_POSITIONS:
        raise ValueError(f"an exported model reads at most {MAX_POSITIONS - 1:,} subwords at once")
    rows = batch.tolist()
    return [[vocabulary.symbols[token] for token in row if token not in (PAD, EOS)] for row in rows]


class _RuntimeScorer(Scorer):
    def __init__(self, runtime: Runtime, source: Tensor) -> None:
        self.runtime, self.source = runtime, source

    def step(self, tokens: Tensor) -> Tensor:
        raise NotImplementedError("CTranslate2 runs a whole search, and not a step of one")

    def select(self, sentences: Tensor | None, beams: Tensor) -> None:
        raise NotImplementedError("CTranslate2 runs a whole search, and not a step of one")

    def score(self, target: Tensor) -> Tensor:
        return self.runtime.log_probs_of(self.source, target)


@dataclass(frozen=True)
class _RuntimeEnsemble(Ensemble):
    """One translator, which has no latents and nothing to fuse with."""

    runtime: Runtime = field(kw_only=True)

    def translator(self, source: Tensor, latents: Latents) -> Scorer:
        return _RuntimeScorer(self.runtime, source)

    def fused(self, source: Tensor, latents: Latents) -> Scorer:
        return self.translator(source, latents)


@dataclass(frozen=True)
class _RuntimeDecoder(EmDecoder):
    """CTranslate2's search takes no constraints, so its candidates are checked against them.

    If none meets them, the best is kept up to the likeliest place of a token that it lacks, and
    the search goes on from that token.
    """

    ensemble: _RuntimeEnsemble

    def __call__(
        self, source: Tensor, prefix: Tensor | None = None, constraints: Constraints | None = None
    ) -> list[Translation]:
        assert prefix is None
        found: dict[int, list[Hypothesis]] = {}
        sizes = lengths(source)
        for size in sizes.unique():  # so that no sentence gets the length limit of another
            rows = sizes.eq(size).nonzero().squeeze(1).tolist()
            searched = self.ensemble.runtime.search(source[rows], self.search)
            found.update(zip(rows, searched, strict=True))
        if constraints is not None:
            for row, candidates in found.items():
                demands = _Demands.of(constraints, row)
                kept = [each for each in candidates if demands.are_met(each.tokens.tolist())]
                found[row] = kept or self._forced(source[row : row + 1], demands)
        return [Translation(found[row], found[row][:1]) for row in range(len(source))]

    def _forced(self, source: Tensor, demands: "_Demands") -> list[Hypothesis]:
        """Each round moves one more required token into the prefix."""
        runtime, prefix = self.ensemble.runtime, list[int]()
        while True:
            (found,) = runtime.search(source, self.search, prefix, demands.banned_after(prefix))
            kept = [each for each in found if demands.has_each_once(each.tokens.tolist())]
            if kept or set(demands.required) <= set(prefix):
                return self._rescored(source, kept or found)
            best = found[0].tokens
            prefix = demands.longer_prefix(best.tolist(), runtime.logits(source, best), len(prefix))

    def _rescored(self, source: Tensor, found: Sequence[Hypothesis]) -> list[Hypothesis]:
        target = stack([each.tokens for each in found])
        totals = self.score(source.expand(len(found), -1), target).sum(1)
        scores = per_token(totals, lengths(target), self.search.length_penalty).tolist()
        rescored = (each._replace(score=score) for each, score in zip(found, scores, strict=True))
        return sorted(rescored, key=lambda each: -each.score)


@dataclass(frozen=True)
class _Demands:
    """The constraints on one sentence, as lists of tokens."""

    required: list[int]
    banned: set[int]
    banned_next: set[int]  # directly after a required token

    @classmethod
    def of(cls, constraints: Constraints, row: int) -> "_Demands":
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
        """`tokens`, of which the first `fixed` stay, up to the first that is lacking or repeated.

        A lacking token belongs where it loses least against the one that the search chose.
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


@dataclass(frozen=True)
class ExportedTranslator(TokenTranslator):
    """Its `network` is empty: the weights are the `runtime`'s, and so is any GPU."""

    runtime: Runtime

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    def decoder(self, settings: Mapping[str, object]) -> EmDecoder:
        config = msgspec.convert({"unkpen": math.inf, **settings}, DecodingConfig)
        search = build_decoder([], self.direction, config).search
        return _RuntimeDecoder(_RuntimeEnsemble([], self.direction, runtime=self.runtime), search)
