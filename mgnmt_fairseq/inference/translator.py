"""A model folder or an exported one as a translator of plain text."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TypeVar

import torch

from mgnmt_fairseq.flags import or_default
from mgnmt_fairseq.inference.faults import Fault
from mgnmt_fairseq.inference.glossary import Glossary, Terms, read_glossary
from mgnmt_fairseq.inference.masking import Masker
from mgnmt_fairseq.inference.results import Candidate, Result, of_whole_line, score_parts
from mgnmt_fairseq.inference.sentence_translator import Attempt, SentenceTranslator
from mgnmt_fairseq.inference.source_language import SourceLanguage
from mgnmt_fairseq.inference.stand_ins import StandIns
from mgnmt_fairseq.inference.token_translator import TokenTranslator, open_directions
from mgnmt_fairseq.networks.tokens import lengths
from mgnmt_fairseq.store.exported_folder import ExportRecord, is_exported
from mgnmt_fairseq.store.model_folder import Manifest, Settings, find_direction
from mgnmt_fairseq.text.cleaning import clean, visible
from mgnmt_fairseq.text.messages import Inline, Message, Role, merged, partners, written
from mgnmt_fairseq.text.segments import cut_to_fit, has_words, rejoin, split_sentences
from mgnmt_fairseq.text.subwords import SLOTS

logger = logging.getLogger(__name__)

_Line = TypeVar("_Line")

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
        results = self.translate_messages(
            lines, source, target, fast=fast, beam=beam, glossary=glossary
        )
        return [result.text for result in log_faults(results, first_line)]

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
        results = self.translate_messages(
            lines, source, target, n=n, fast=fast, beam=beam, glossary=glossary
        )
        return [list(result.candidates) for result in log_faults(results, first_line)]

    def translate_messages(
        self,
        messages: Iterable[str | Message],
        source: str,
        target: str,
        *,
        n: int | None = None,
        fast: bool = False,
        beam: int | None = None,
        glossary: Terms | None = None,
    ) -> list[Result]:
        """A result for each line or message, with up to `n` candidates. It logs nothing."""
        count = or_default(n, 1)
        beam = or_default(beam, max(count, _BEAM))
        worker = self._worker(source, target, fast, glossary, beam, count)
        flat = [_Flat([each] if isinstance(each, str) else each) for each in _listed(messages)]

        def candidates(attempt: Attempt) -> list[Candidate]:
            ranks, found = list(attempt.outputs), attempt.found
            tokens = attempt.source.to(worker.translator.device)
            scores = [found.candidates[rank].score for rank in ranks]
            parts = score_parts(worker.decoder, tokens, found, ranks)
            return [*map(Candidate, worker.texts(attempt), scores, parts)]

        results = []
        searched = self._search(worker, [each.text for each in flat])
        for line, (layout, attempts, faults) in zip(flat, searched, strict=True):
            found = of_whole_line(layout, [*map(candidates, attempts)]) if n else []
            texts = [each.text for each in found]
            texts = texts or [rejoin(layout, [worker.texts(each)[0] for each in attempts])]
            best, *others = messages_ = [*map(line.restore, texts)]
            found = [replace(c, text=written(m)) for c, m in zip(found, messages_, strict=False)]
            results.append(Result(best, faults, tuple(found), tuple(others)))
        return results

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
        self, worker: SentenceTranslator, lines: Iterable[str]
    ) -> Iterator[tuple[list[str], list[Attempt], tuple[Fault, ...]]]:
        """Each line's layout, as `split_sentences` gives it, and the search for each sentence."""
        mask, longest = cache(worker.masker.mask), self._longest

        def fits(text: str) -> bool:
            if len(text) > _LONGEST_MASKED or len(mask(text).fills) > len(SLOTS):
                return False
            return worker.translator.source.size(mask(text).text) <= longest

        layouts = [_layout(line, worker.masker.source.code, fits) for line in lines]
        sentences = {each: mask(each) for layout, _ in layouts for each in layout[1::2]}
        attempts = dict(zip(sentences, worker.search([*sentences.items()]), strict=True))
        for layout, is_cut in layouts:
            found = [attempts[each] for each in layout[1::2]]
            faults = [Fault.TOO_LONG] * is_cut + [fault for each in found for fault in each.faults]
            yield layout, found, tuple(dict.fromkeys(faults))


def log_faults(results: Sequence[Result], first_line: int = 1) -> Sequence[Result]:
    """Warns of each fault with the number of its line, and returns `results`."""
    for number, result in enumerate(results, start=first_line):
        for fault in result.faults:
            logger.warning(f"line {number:,}: {fault.value}")
    return results


class _Flat:
    """A message as one line, in the form that the masker reads."""

    def __init__(self, message: Message) -> None:
        pairs, forms = partners(message), {Role.PLACEHOLDER: "{{{}}}", Role.BREAK: "\n<{}/>\n"}
        self.inline: dict[str, Inline] = {}
        self.text = ""
        for index, part in enumerate(message):
            if isinstance(part, Inline):
                form = forms.get(part.role, "<{}/>")
                if index in pairs:
                    form = "<{}>" if part.role is Role.OPENS else "</{}>"
                tag = form.format(f"c0x{min(index, pairs.get(index, index))}")
                self.inline[tag], part = part, tag
            self.text += part

    def restore(self, text: str) -> Message:
        pieces = re.split(r"(\n<c0x\d+/>\n|</?c0x\d+/?>|\{c0x\d+\})", text)
        return merged(self.inline.get(piece, piece) for piece in pieces)


def _layout(line: str, language: str, fits: Callable[[str], bool]) -> tuple[list[str], bool]:
    """As `split_sentences`, with the sentences that are too long in parts."""
    text = visible(line)
    if not has_words(text):
        return [line if text.strip() else text], False
    indent, *rest = split_sentences(text, language)
    layout, is_cut = [indent], False
    for sentence, gap in zip(rest[::2], rest[1::2], strict=True):
        parts = cut_to_fit(sentence, fits)
        is_cut = is_cut or len(parts) > 3
        layout[-1] += parts[0]
        layout += parts[1:]
        layout[-1] += gap
    return layout, is_cut


def _listed(lines: Iterable[_Line]) -> Iterable[_Line]:
    if isinstance(lines, str):
        raise TypeError("expected a list of lines, not one string")
    return lines
