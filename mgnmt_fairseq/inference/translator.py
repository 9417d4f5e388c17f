"""A model folder or an exported one as a translator of text."""

import copy
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from mgnmt_fairseq.documents.document import readable
from mgnmt_fairseq.flags import or_default
from mgnmt_fairseq.inference.glossary import Glossary, Terms, read_glossary
from mgnmt_fairseq.inference.masking.language import Language
from mgnmt_fairseq.inference.masking.masker import Masker
from mgnmt_fairseq.inference.masking.placeholders import PlaceholderTokens
from mgnmt_fairseq.inference.memory import MemoryLike, as_memory
from mgnmt_fairseq.inference.results import (
    Candidate,
    Result,
    ScoredSentence,
    SplitMessages,
    estimate,
)
from mgnmt_fairseq.inference.sentence_translator import Attempt, SentenceTranslator
from mgnmt_fairseq.inference.token_translator import TokenTranslator, open_directions, open_exported
from mgnmt_fairseq.store.model_folder import ExportRecord, Manifest, Settings, is_exported
from mgnmt_fairseq.text.cleaning import clean
from mgnmt_fairseq.text.languages import find_directions
from mgnmt_fairseq.text.messages import Message

logger = logging.getLogger(__name__)

_Line = TypeVar("_Line")

_BEAM = 5
_LONGEST_SCORED = 4096  # Attention over more subwords would take gigabytes.


class Translator:
    """Translates between two languages, in its `directions`. `mgnmt_fairseq.load` makes one."""

    def __init__(self, folder: Path, device: str | None, manifest: Manifest | None = None) -> None:
        """`manifest` takes the place of the folder's model.json, which then need not exist."""
        if manifest is None and is_exported(folder):
            record = ExportRecord.read(folder)
            opened = open_exported(folder, record, device)
            self._languages, self._longest = (record.source, record.target), record.longest
            self._settings = {record.source: (record.settings, record.settings)}
            self._confidence = {record.source: record.confidence}
        else:
            manifest = manifest or Manifest.read(folder)
            opened = open_directions(folder, manifest, device)
            first, second = manifest.languages
            self._languages, self._longest = (first, second), manifest.longest
            self._decode_by(manifest)
        self._tokens = opened  # keyed by source language, as the settings and confidences are
        self._placeholders: dict[str, PlaceholderTokens] = {}
        self._glossaries: dict[str, tuple[dict[str, str], Glossary]] = {}

    def retuned(self, manifest: Manifest) -> "Translator":
        """Share these weights with a translator that has the decoding settings of `manifest`."""
        other = copy.copy(self)
        other._decode_by(manifest)
        return other

    def _decode_by(self, manifest: Manifest) -> None:
        self._settings = {s: (d.settings, d.fast_settings) for s, d in manifest.decoding.items()}
        self._confidence = {s: d.confidence for s, d in manifest.decoding.items()}

    @property
    def languages(self) -> tuple[str, ...]:
        return self._languages

    @property
    def directions(self) -> tuple[tuple[str, str], ...]:
        """Each (source, target) that it translates. An exported or imported model may have one."""
        pairs = (each.direction for name, each in self._tokens.items() if name in self._settings)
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
        memory: MemoryLike | None = None,
        first_line: int = 1,
    ) -> list[str]:
        """One translation for each line. `fast` is one plain pass, without LMs or reranking.

        `glossary` maps terms to their translations, or is a file of them. `memory` holds
        earlier translations to use again. Warnings count the lines from `first_line`.
        """
        results = self.translate_messages(
            lines, source, target, fast=fast, beam=beam, glossary=glossary, memory=memory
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
        memory: MemoryLike | None = None,
        first_line: int = 1,
    ) -> list[list[Candidate]]:
        """Up to `n` candidates for each line, best first. A blank line has none."""
        results = self.translate_messages(
            lines, source, target, n=n, fast=fast, beam=beam, glossary=glossary, memory=memory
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
        memory: MemoryLike | None = None,
        confidence: bool = False,
    ) -> list[Result]:
        """A result for each line or message, with up to `n` candidates. It logs nothing.

        The results have a `confidence` only on request, since it takes a pass in each direction.
        """
        direction, count = self._direction(source, target), or_default(n, 1)
        search = {"beam": or_default(beam, max(count, _BEAM)), "nbest": count}
        tuned, plain = self._settings[direction[0]]
        worker = self.sentence_translator(
            direction[0], (plain if fast else tuned) | search, glossary
        )
        listed = ([each] if isinstance(each, str) else each for each in _listed(messages))
        language = worker.masker.source.code
        split = SplitMessages(listed, language, worker.fits, as_memory(memory, direction), n)
        attempts = worker.search(split.sentences, count)
        results = worker.results(attempts, bool(n))
        if confidence:
            results = self._with_confidence(worker, split.sentences, attempts, results)
        return split.results(results)

    def score(
        self, lines: Iterable[str], translations: Iterable[str], source: str, target: str
    ) -> list[float]:
        """Each translation's log-probability under the translator alone, in nats a subword."""
        translator = self._tokens[self._direction(source, target)[0]]
        xs = [translator.source.encode(clean(line)) for line in _listed(lines)]
        ys = [translator.target.encode(clean(line)) for line in _listed(translations)]
        if len(xs) != len(ys):
            raise ValueError(f"there are {len(xs):,} lines but {len(ys):,} translations")
        sizes = [max(len(x), len(y)) for x, y in zip(xs, ys, strict=True)]
        if max(sizes, default=0) > _LONGEST_SCORED:
            place = sizes.index(max(sizes))
            raise ValueError(f"pair {place + 1} has over {_LONGEST_SCORED:,} subwords")
        return [each.mean().item() for each in translator.log_probs(xs, ys)]

    def token_translator(self, source: str) -> TokenTranslator:
        """The network of one direction, which takes subwords as they are, without masking."""
        return self._tokens[source]

    def sentence_translator(
        self, source: str, settings: Settings, glossary: Terms | None = None
    ) -> SentenceTranslator:
        """The steps that translate a sentence from `source`, with `settings` for the search."""
        tokens = self._tokens[source]
        if source not in self._placeholders:  # What is learnt about a direction is kept.
            reverse = self._tokens.get(tokens.direction.target)
            languages = Language(tokens.source, reverse), Language(tokens.target, tokens)
            self._placeholders[source] = PlaceholderTokens(tokens, *languages)
        placeholders = self._placeholders[source]
        if glossary is not None and not isinstance(glossary, Mapping):
            glossary = read_glossary(Path(glossary), tokens.direction)
        masker = Masker(*placeholders.languages, self._glossary(source, dict(glossary or {})))
        return SentenceTranslator(placeholders, masker, tokens.decoder(settings), self._longest)

    def _glossary(self, source: str, terms: dict[str, str]) -> Glossary:
        """The last one is kept, since a caller may bring the same terms for each line."""
        if source not in self._glossaries or self._glossaries[source][0] != terms:
            encode = self._placeholders[source].languages[0].alphabet.encode
            encoded = ((encode(term), translation) for term, translation in terms.items())
            self._glossaries[source] = terms, Glossary(encoded, source)
        return self._glossaries[source][1]

    def _with_confidence(
        self,
        worker: SentenceTranslator,
        sentences: Sequence[Message],
        attempts: Sequence[Attempt],
        results: Sequence[Result],
    ) -> list[Result]:
        """Scores each output after any mending, because that is what the user gets."""
        forward = worker.translator
        backward = self._tokens.get(forward.direction.target)
        fitted = self._confidence[forward.direction.source]
        xs = [each.job.source for each in attempts]
        ys = [
            worker.tokens.encode(next(iter(a.outputs.values())), 1, a.job.symbols) for a in attempts
        ]
        there, back = forward.log_probs(xs, ys), backward and backward.log_probs(ys, xs)

        def rated(index: int, result: Result) -> Result:
            features = ScoredSentence(
                readable(sentences[index]),
                readable(result.message),
                forward.source.decode(xs[index]),
                forward.target.decode(ys[index]),
                there[index].tolist(),
                back[index].tolist() if back else None,
            ).features
            value, is_calibrated = estimate(features, fitted)
            return replace(result, confidence=value, is_calibrated=is_calibrated, features=features)

        return [rated(index, result) for index, result in enumerate(results)]

    def _direction(self, source: str, target: str) -> tuple[str, str]:
        if not (source and target):
            raise ValueError("give both the source and the target language")
        return find_directions(self.directions, source, target)[0]


def log_faults(results: Sequence[Result], first_line: int = 1) -> Sequence[Result]:
    """Warns of each fault with the number of its line, and returns `results`."""
    for number, result in enumerate(results, start=first_line):
        for fault in result.faults:
            logger.warning(f"line {number:,}: {fault.value}")
    return results


def _listed(lines: Iterable[_Line]) -> Iterable[_Line]:
    if isinstance(lines, str):
        raise TypeError("expected a list of lines, not one string")
    return lines
