"""A model folder or an exported one as a translator of plain text."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TypeVar

from mgnmt_fairseq.flags import or_default
from mgnmt_fairseq.inference.glossary import Glossary, Terms, read_glossary
from mgnmt_fairseq.inference.masking import Masker
from mgnmt_fairseq.inference.masking.draft import Masked
from mgnmt_fairseq.inference.results import Candidate, Result, joined
from mgnmt_fairseq.inference.sentence_translator import SentenceTranslator
from mgnmt_fairseq.inference.source_language import SourceLanguage
from mgnmt_fairseq.inference.stand_ins import StandIns
from mgnmt_fairseq.inference.token_translator import TokenTranslator, open_directions, open_exported
from mgnmt_fairseq.store.exported_folder import ExportRecord, is_exported
from mgnmt_fairseq.store.model_folder import Manifest, Settings, find_direction
from mgnmt_fairseq.text.checks import Fault
from mgnmt_fairseq.text.cleaning import clean
from mgnmt_fairseq.text.messages import Inline, Message, Role, merged, partners, written
from mgnmt_fairseq.text.segments import split_message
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
        longest = self._longest

        @cache
        def mask(sentence: str) -> Masked:
            return worker.masker.mask(sentence)

        def fits(sentence: Message) -> bool:
            text = _Flat(sentence).text
            if len(text) > _LONGEST_MASKED or len(mask(text).fills) > len(SLOTS):
                return False
            return worker.translator.source.size(mask(text).text) <= longest

        def result(sentence: Message) -> Result:
            flat = _Flat(sentence)
            attempt = attempts[flat.text]
            best, *others = outputs = [*map(flat.restore, worker.texts(attempt))]
            ranks, found = list(attempt.outputs), attempt.found
            tokens = attempt.source.to(worker.translator.device)
            scores = [found.candidates[rank].score for rank in ranks]
            parts = worker.decoder.score_parts(tokens, found, ranks) if n else []
            candidates = map(Candidate, map(written, outputs), scores, parts)
            return Result(best, tuple(attempt.faults), tuple(candidates), tuple(others))

        layouts = [
            split_message(
                [each] if isinstance(each, str) else each, worker.masker.source.code, fits
            )
            for each in _listed(messages)
        ]
        texts = {_Flat(each).text for layout, _ in layouts for each in layout[1::2]}
        sentences = [(text, mask(text)) for text in sorted(texts)]
        attempts = dict(zip(sorted(texts), worker.search(sentences), strict=True))
        results = [joined(layout, [*map(result, layout[1::2])], n) for layout, _ in layouts]
        return [
            replace(each, faults=(Fault.TOO_LONG, *each.faults)) if is_cut else each
            for each, (_, is_cut) in zip(results, layouts, strict=True)
        ]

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
        return [each.mean().item() for each in translator.log_probs(xs, ys)]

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


def _listed(lines: Iterable[_Line]) -> Iterable[_Line]:
    if isinstance(lines, str):
        raise TypeError("expected a list of lines, not one string")
    return lines
