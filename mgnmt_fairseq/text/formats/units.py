"""What every reader yields, and choosing the wanted languages in units that label their text."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from textwrap import shorten
from typing import NamedTuple

from mgnmt_fairseq.text.languages import find_language, parse_label, primary_code

logger = logging.getLogger(__name__)

UNSTATED = ""  # the label of text whose language the file does not give

_MOST_LABELS_SHOWN = 20


class OtherLanguagesError(ValueError):
    """A file has no text in a wanted language, or does not show which of its text that is."""


class Unit(NamedTuple):
    """A sentence and its translations, by language label."""

    line: int
    texts: Mapping[str, str]
    flaw: str | None = None  # why it is to be skipped
    source: str = ""  # of PO and XLIFF, where it may be a key that stands for the text


class Row(NamedTuple):
    """A sentence in each wanted language."""

    line: int
    texts: Sequence[str]
    flaw: str | None = None  # why it is to be skipped


@dataclass(frozen=True)
class Selection:
    """The one or two languages to read from a file."""

    languages: Sequence[str]
    columns: Mapping[str, str] = field(default_factory=dict)  # by language, if the user named them
    may_guess: bool = True  # that text whose language is not stated is in a wanted one
    note: Callable[[str], None] = logger.info  # is told how the file is read

    @property
    def how_to_name(self) -> str:
        return "FILE#" + ",".join(f"{language}=NAME" for language in self.languages)


def select_languages(units: Iterable[Unit], selection: Selection, name: str) -> Iterator[Row]:
    """Yield the text of each unit in the wanted languages. Messages call the file `name`."""
    taken: list[list[str]] = [[] for _ in selection.languages]
    present: set[str] = set()
    where = f"in --langs or as {selection.how_to_name}"

    @lru_cache(maxsize=256)
    def choose(labels: tuple[str, ...]) -> list[str | None]:
        if len(present) < _MOST_LABELS_SHOWN:
            present.update(filter(None, labels))
        try:
            chosen = _choose_labels(labels, selection)
        except ValueError as error:
            raise ValueError(f"{name}: {error}, {where}") from None
        for language, label, earlier in zip(selection.languages, chosen, taken, strict=True):
            if label is not None and label not in earlier:
                earlier.append(label)
                refuse_mixed_scripts(language, earlier, name, where)
        return chosen

    announced, is_empty = False, True
    for line, texts, flaw, _ in units:
        is_empty, labels = False, choose(tuple(texts))
        row = ["" if label is None else texts[label] for label in labels]
        if not announced and not flaw and all(text.strip() for text in row):
            announce(name, [label or "unlabelled text" for label in labels], selection, row)
            announced = True
        in_others = None in labels and len(texts) >= len(labels)
        yield Row(line, row, flaw or ("in other languages" if in_others else None))

    for language, used in zip(selection.languages, taken, strict=True):
        if not used and not is_empty:
            wanted = selection.columns.get(language, language)
            others = ", ".join(sorted(present))
            raise OtherLanguagesError(f"{name} has no {wanted} text; it has {others}")
        if len(used) > 1:
            selection.note(
                f"{name}: took {' and '.join(filter(None, used))} together as {language}"
            )


def announce(name: str, taken: Sequence[str], selection: Selection, sample: Sequence[str]) -> None:
    """Say what is read as which language, so that a wrong choice shows at once."""
    parts = [
        f"{source} as {language} ({_excerpt(text)!r})"
        for source, language, text in zip(taken, selection.languages, sample, strict=True)
    ]
    selection.note(f"{name}: reading {' and '.join(parts)}")


def _excerpt(text: str) -> str:
    return shorten(text[:200], 50, placeholder="...").removeprefix("...") or text.strip()[:25]


def _choose_labels(labels: Sequence[str], selection: Selection) -> list[str | None]:
    wanted = [selection.columns.get(language, language) for language in selection.languages]
    places = [find_language(language, labels) for language in wanted]
    for side, language in enumerate(selection.languages):
        if language in selection.columns and wanted[side] not in labels:
            places[side] = None  # a label that the user has named stands for itself alone
    chosen = [None if place is None else labels[place] for place in places]
    if len(chosen) == 2 and chosen[0] == chosen[1]:
        return [None, None]
    if (
        selection.may_guess
        and UNSTATED in labels
        and len(labels) == len(chosen) == 2
        and None in chosen
    ):
        chosen[chosen.index(None)] = UNSTATED
    return chosen


def refuse_mixed_scripts(language: str, labels: Sequence[str], name: str, where: str) -> None:
    """Refuse `labels` of different scripts as one language. `where` says how to choose one."""
    if len(labels) < 2:
        return
    parsed = (parse_label(label, primary_code(language)) for label in labels)
    if len({label.likely_script for label in parsed if label}) > 1:
        raise ValueError(
            f"{name}: {language} could be {' or '.join(labels)}, whose scripts differ: "
            f"say which, {where}"
        )
