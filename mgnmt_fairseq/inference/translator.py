"""A model folder as a translator of plain text."""

import logging
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mgnmt_fairseq.decoding.em import EmDecoder
from mgnmt_fairseq.flags import or_default
from mgnmt_fairseq.inference.candidates import Candidate, explain, of_whole_line
from mgnmt_fairseq.inference.token_translator import TokenTranslator, open_directions
from mgnmt_fairseq.networks.tokens import UNK, lengths
from mgnmt_fairseq.store.model_folder import Manifest
from mgnmt_fairseq.text.cleaning import clean
from mgnmt_fairseq.text.languages import find_language
from mgnmt_fairseq.text.segments import cut_to_fit, rejoin

logger = logging.getLogger(__name__)

_BEAM = 5
_LONGEST_SCORED = 4096  # subwords: attention over more would take gigabytes


class Translator:
    """Translates both ways between two languages. `mgnmt_fairseq.load` makes one."""

    def __init__(self, folder: Path, device: str | None, manifest: Manifest | None = None) -> None:
        """`manifest` takes the place of the folder's model.json, which then need not exist."""
        self._manifest = manifest or Manifest.read(folder)
        self._ways = open_directions(folder, self._manifest, device)

    @property
    def languages(self) -> tuple[str, ...]:
        return tuple(self._manifest.languages)

    def translate(
        self,
        lines: Iterable[str],
        source: str,
        target: str,
        *,
        fast: bool = False,
        beam: int | None = None,
    ) -> list[str]:
        """One translation for each line. `fast` is one plain pass, without LMs or reranking."""
        way = self._way(source, target)
        sentences, counts = self._segments(way, lines)
        found = way.translate(sentences, self._decoder(way, fast, beam=or_default(beam, _BEAM)))
        texts = (way.target.decode(each.candidates[0].tokens) for each in found)
        return [rejoin(islice(texts, count)) for count in counts]

    def nbest(
        self,
        lines: Iterable[str],
        source: str,
        target: str,
        *,
        n: int = _BEAM,
        fast: bool = False,
        beam: int | None = None,
    ) -> list[list[Candidate]]:
        """Up to `n` candidates for each line, best first. A blank line has none."""
        way = self._way(source, target)
        decoder = self._decoder(way, fast, beam=or_default(beam, max(n, _BEAM)), nbest=n)
        sentences, counts = self._segments(way, lines)
        found = zip(sentences, way.translate(sentences, decoder), strict=True)
        explained = (explain(way, decoder, sentence, each, n) for sentence, each in found)
        return [of_whole_line(list(islice(explained, count))) for count in counts]

    @torch.no_grad()
    def score(
        self, lines: Iterable[str], translations: Iterable[str], source: str, target: str
    ) -> list[float]:
        """Each translation's log-probability under the translator alone, in nats a subword."""
        way = self._way(source, target)
        xs = [way.source.encode(line) for line in _cleaned(lines)]
        ys = [way.target.encode(line) for line in _cleaned(translations)]
        if len(xs) != len(ys):
            raise ValueError(f"there are {len(xs):,} lines but {len(ys):,} translations")
        sizes = [max(len(x), len(y)) for x, y in zip(xs, ys, strict=True)]
        if max(sizes, default=0) > _LONGEST_SCORED:
            place = sizes.index(max(sizes))
            raise ValueError(f"pair {place + 1} has over {_LONGEST_SCORED:,} subwords")
        decoder, scores = way.decoder({"em_iterations": 0}), [0.0] * len(xs)
        for places in way.batches(sizes):
            x, y = way.batch(xs, places), way.batch(ys, places)
            means = decoder.score(x, y).sum(1) / lengths(y)
            for place, mean in zip(places, means.tolist(), strict=True):
                scores[place] = mean
        return scores

    def _way(self, source: str, target: str) -> TokenTranslator:
        places = [find_language(language, self.languages) for language in (source, target)]
        if places[0] is None or set(places) != {0, 1}:
            raise ValueError(
                f"the model cannot translate from {source} to {target}: "
                f"it translates between {' and '.join(self.languages)}"
            )
        return self._ways[self.languages[places[0]]]

    def _decoder(self, way: TokenTranslator, fast: bool, **search: Any) -> EmDecoder:
        decoding = self._manifest.decoding[way.direction.source]
        return way.decoder({**(decoding.fast_settings if fast else decoding.settings), **search})

    def _segments(
        self, way: TokenTranslator, lines: Iterable[str]
    ) -> tuple[list[Tensor], list[int]]:
        """The sentences to translate, and how many of them each line has."""
        sentences, counts, limit = [], [], self._manifest.longest
        for line in _cleaned(lines):
            segments = cut_to_fit(line, way.source.size, limit) if line else []
            if len(segments) > 1:
                logger.warning(
                    f'"{line[:40]}..." has over {limit} subwords: '
                    f"translating it in {len(segments):,} parts"
                )
            encoded = [way.source.encode(segment) for segment in segments]
            if any(UNK in sentence for sentence in encoded):
                logger.warning(f'"{line[:40]}" has characters that the model has never seen')
            sentences += encoded
            counts.append(len(segments))
        return sentences, counts


def _cleaned(lines: Iterable[str]) -> Sequence[str]:
    if isinstance(lines, str):
        raise TypeError("expected a list of lines, not one string")
    return [clean(line) for line in lines]
