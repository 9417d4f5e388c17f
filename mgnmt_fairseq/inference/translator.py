"""A model folder or an exported one as a translator of plain text."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import torch

from mgnmt_fairseq.flags import or_default
from mgnmt_fairseq.inference.candidates import Candidate, of_whole_line, score_parts
from mgnmt_fairseq.inference.glossary import Glossary, Terms, read_glossary
from mgnmt_fairseq.inference.masking import Masker
from mgnmt_fairseq.inference.sentence_translator import Attempt, SentenceTranslator
from mgnmt_fairseq.inference.source_language import SourceLanguage
from mgnmt_fairseq.inference.stand_ins import StandIns
from mgnmt_fairseq.inference.token_translator import TokenTranslator, open_directions
from mgnmt_fairseq.networks.tokens import lengths
from mgnmt_fairseq.store.exported_folder import ExportRecord, is_exported
from mgnmt_fairseq.store.model_folder import Manifest, Settings, find_direction
from mgnmt_fairseq.text.cleaning import clean, visible
from mgnmt_fairseq.text.segments import cut_to_fit, has_words, rejoin, split_sentences
from mgnmt_fairseq.text.subwords import SLOTS

logger = logging.getLogger(__name__)

_BEAM = 5
_LONGEST_SCORED = 4096  # subwords: attention over more would take gigabytes
_LONGEST_MASKED = 10_000  # characters: no sentence so long fits a model, whatever it holds


@dataclass
class _Direction:
    """What is learnt about a direction when it is first used, and then kept."""

    tokens: TokenTranslator
    reverse: TokenTranslator | None
    settings: Settings
    fast_settings: Settings

    @cached_property
    def language(self) -> SourceLanguage:
        return SourceLanguage(self.tokens, self.reverse)

    @cached_property
    def stand_ins(self) -> StandIns:
        return StandIns(self.tokens)


class Translator:
    """Translates between two languages, in its `directions`. `mgnmt_fairseq.load` makes one."""

    def __init__(self, folder: Path, device: str | None, manifest: Manifest | None = None) -> None:
        """`manifest` takes the place of the folder's model.json, which then need not exist."""
        if manifest is None and is_exported(folder):
            from mgnmt_fairseq.inference.exported import open_exported  # CTranslate2 is an extra

            record = ExportRecord.read(folder)
            opened = open_exported(folder, record, device)
            self._languages, self._longest = (record.source, record.target), record.longest
            settings = {record.source: (record.settings, record.settings)}
        else:
            manifest = manifest or Manifest.read(folder)
            opened = open_directions(folder, manifest, device)
            first, second = manifest.languages
            self._languages, self._longest = (first, second), manifest.longest
            settings = {s: (d.settings, d.fast_settings) for s, d in manifest.decoding.items()}
        self._directions = {
            source: _Direction(each, opened.get(each.direction.target), *settings[source])
            for source, each in opened.items()
            if source in settings
        }

    @property
    def languages(self) -> tuple[str, ...]:
        return self._languages

    @property
    def directions(self) -> tuple[tuple[str, str], ...]:
        """Each (source, target) that it translates. An exported or imported model may have one."""
        pairs = (each.tokens.direction for each in self._directions.values())
        return tuple((source, target) for source, target in pairs)

    def translate(
        self,
        lines: Iterable[str],
        source: str,
        target: str,
        *,
        fast: bool = False,
        beam: int | None = None,
        glossary: Terms | None = None,
        first_line: int = 1,
    ) -> list[str]:
        """One translation for each line. `fast` is one plain pass, without LMs or reranking.

        `glossary` maps terms to their translations, or is a file of them. Warnings count the
        lines from `first_line`.
        """
        worker = self._worker(source, target, fast, glossary, or_default(beam, _BEAM), 1)
        return [
            rejoin(layout, [worker.texts(each)[0] for each in attempts])
            for layout, attempts in self._search(worker, lines, first_line)
        ]

    def nbest(
        self,
        lines: Iterable[str],
        source: str,
        target: str,
        *,
        n: int = _BEAM,
        fast: bool = False,
        beam: int | None = None,
        glossary: Terms | None = None,
        first_line: int = 1,
    ) -> list[list[Candidate]]:
        """Up to `n` candidates for each line, best first. A blank line has none."""
        worker = self._worker(source, target, fast, glossary, or_default(beam, max(n, _BEAM)), n)

        def candidates(attempt: Attempt) -> list[Candidate]:
            ranks, found = list(attempt.outputs), attempt.found
            tokens = attempt.source.to(worker.translator.device)
            scores = [found.candidates[rank].score for rank in ranks]
            parts = score_parts(worker.decoder, tokens, found, ranks)
            return [*map(Candidate, worker.texts(attempt), scores, parts)]

        return [
            of_whole_line(layout, [*map(candidates, attempts)])
            for layout, attempts in self._search(worker, lines, first_line)
        ]

    @torch.no_grad()
    def score(
        self, lines: Iterable[str], translations: Iterable[str], source: str, target: str
    ) -> list[float]:
        """Each translation's log-probability under the translator alone, in nats a subword."""
        translator = self._direction(source, target).tokens
        xs = [translator.source.encode(clean(line)) for line in _listed(lines)]
        ys = [translator.target.encode(clean(line)) for line in _listed(translations)]
        if len(xs) != len(ys):
            raise ValueError(f"there are {len(xs):,} lines but {len(ys):,} translations")
        sizes = [max(len(x), len(y)) for x, y in zip(xs, ys, strict=True)]
        if max(sizes, default=0) > _LONGEST_SCORED:
            place = sizes.index(max(sizes))
            raise ValueError(f"pair {place + 1} has over {_LONGEST_SCORED:,} subwords")
        scores = [0.0] * len(xs)
        for places in translator.batches(sizes):
            x, y = translator.batch(xs, places), translator.batch(ys, places)
            means = translator.plain_decoder.score(x, y).sum(1) / lengths(y)
            for place, mean in zip(places, means.tolist(), strict=True):
                scores[place] = mean
        return scores

    def _direction(self, source: str, target: str) -> _Direction:
        return self._directions[find_direction(source, target, self.directions).source]

    def _worker(
        self, source: str, target: str, fast: bool, terms: Terms | None, beam: int, nbest: int
    ) -> SentenceTranslator:
        direction = self._direction(source, target)
        source, target = direction.tokens.direction
        settings = direction.fast_settings if fast else direction.settings
        decoder = direction.tokens.decoder({**settings, "beam": beam, "nbest": nbest})
        if terms is not None and not isinstance(terms, Mapping):
            terms = read_glossary(Path(terms), (source, target))
        masker = Masker(direction.language, target, Glossary((terms or {}).items(), source))
        return SentenceTranslator(direction.stand_ins, masker, decoder, nbest)

    def _search(
        self, worker: SentenceTranslator, lines: Iterable[str], first_line: int
    ) -> list[tuple[list[str], list[Attempt]]]:
        """Each line's layout, as `split_sentences` gives it, and the search for each sentence."""
        mask, longest = cache(worker.masker.mask), self._longest

        def fits(text: str) -> bool:
            if len(text) > _LONGEST_MASKED or len(mask(text).fills) > len(SLOTS):
                return False
            return worker.translator.source.size(mask(text).text) <= longest

        layouts = [
            _layout(line, number, worker.masker.source.code, fits)
            for number, line in enumerate(_listed(lines), start=first_line)
        ]
        sentences = {each: mask(each) for layout in layouts for each in layout[1::2]}
        attempts = dict(zip(sentences, worker.search([*sentences.items()]), strict=True))
        found = [(layout, [attempts[each] for each in layout[1::2]]) for layout in layouts]
        for number, (_, line) in enumerate(found, start=first_line):
            for fault in dict.fromkeys(fault for each in line for fault in each.faults):
                logger.warning(f"line {number:,}: {fault.value}")
        return found


def _layout(line: str, number: int, language: str, fits: Callable[[str], bool]) -> list[str]:
    """As `split_sentences`, with the sentences that are too long in parts."""
    text = visible(line)
    if not has_words(text):
        return [line if text.strip() else text]
    indent, *rest = split_sentences(text, language)
    layout = [indent]
    for sentence, gap in zip(rest[::2], rest[1::2], strict=True):
        parts = cut_to_fit(sentence, fits)
        if len(parts) > 3:
            logger.warning(
                f"line {number:,}: a sentence is too long for the model: "
                f"translating it in {len(parts) // 2:,} parts"
            )
        layout[-1] += parts[0]
        layout += parts[1:]
        layout[-1] += gap
    return layout


def _listed(lines: Iterable[str]) -> Iterable[str]:
    if isinstance(lines, str):
        raise TypeError("expected a list of lines, not one string")
    return lines
