"""From what the user typed for a corpus to its files and columns."""

import glob
import logging
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from pathlib import Path, PurePosixPath

from mgnmt_fairseq.text.files import TextFile
from mgnmt_fairseq.text.formats import file_names, reading
from mgnmt_fairseq.text.formats.detection import CorpusFormat, detect_format
from mgnmt_fairseq.text.formats.localisation import po_languages
from mgnmt_fairseq.text.formats.units import (
    UNSTATED,
    OtherLanguagesError,
    Selection,
    refuse_mixed_scripts,
)
from mgnmt_fairseq.text.languages import find_language, is_language_code, misfit

logger = logging.getLogger(__name__)

Part = Sequence[TextFile]  # one file with all wanted languages, or one file for each

OTHER_LANGUAGES, OTHER_KINDS = "in other languages", "of other kinds"
NO_COUNTERPART = "without a counterpart"
_UNTRANSLATED, _KEYS = "without finished text", "whose sources are keys"
_DISPLACED = "beside a copy or a closer variety"

_SETTING = re.compile(r"[#,]([A-Za-z][\w-]*)=")
_NOT_A_CORPUS = re.compile(
    r"(README|LICEN[CS]E|COPYING|CITATION|INFO|AUTHORS|NOTICE|LINGUAS|POTFILES|Makefile)([.-].*)?",
    re.IGNORECASE,
)
_SPLIT = re.compile(r"(?:^|/)(train|valid|dev|test)[a-z]*\.[^/]*$")


class _Kind(Enum):
    """What one of many files may be to a corpus."""

    CATALOGUE = auto()  # has two languages, and says which
    TABLE = auto()
    RECORDS = auto()  # may have both languages, or be one side
    LINES = auto()
    STRINGS = auto()
    OTHER = auto()


_KINDS = {
    ending: kind
    for kind, endings in {
        _Kind.CATALOGUE: "po pot tmx xlf xliff sdlxliff mqxliff mxliff",
        _Kind.TABLE: "tsv tab csv xlsx",
        _Kind.RECORDS: "jsonl ndjson parquet",
        _Kind.LINES: "txt text sgm sgml",
        _Kind.OTHER: "mo",  # gettext's compiled form, and not Moldavian
    }.items()
    for ending in endings.split()
}
_KINDS_BY_CONTENT = {
    **dict.fromkeys(
        (CorpusFormat.TMX, CorpusFormat.XLIFF, CorpusFormat.PO, CorpusFormat.WMT_XML),
        _Kind.CATALOGUE,
    ),
    **dict.fromkeys((CorpusFormat.JSON_LINES, CorpusFormat.PARQUET), _Kind.RECORDS),
    **dict.fromkeys((CorpusFormat.TEXT, CorpusFormat.WMT_SGML), _Kind.LINES),
}


@dataclass(frozen=True)
class Located:
    """The files that one argument of a command stands for."""

    parts: Sequence[Part]
    columns: Mapping[str, str] = field(default_factory=dict)  # by language, if the user named them
    collection: str | None = None  # the folder, pattern or zip, if the parts were chosen from one
    passed_over: Mapping[str, str] = field(default_factory=dict)  # the reason for each other file


def locate(argument: Path, languages: Sequence[str], encoding: str | None) -> Located:
    """`argument` is a file, a prefix, a folder or a pattern, and may end in `#de=COLUMN,...`."""
    path, settings = _split_settings(argument)
    encoding = settings.pop("encoding", encoding)
    try:
        "a".encode(encoding or "utf-8")
    except LookupError:
        raise ValueError(f"{argument}: there is no encoding called {encoding}") from None
    selection = Selection(languages, _columns(settings, languages, argument))

    if path.exists() and not path.is_dir():
        file = TextFile(path, encoding)
        if reading.is_strings_file(file) or detect_format(file) is not CorpusFormat.ZIP:
            return Located([[file]], selection.columns)
        files = file_names.list_members(file)
        if len(wanted := list(filter(_may_be_corpus, files))) == 1:
            return Located([[files[wanted[0]]]], selection.columns)
    elif len(languages) == 2 and all(sides := [_side_of(path, each) for each in languages]):
        if sides[0] == sides[1]:
            raise ValueError(f"{sides[0]} cannot be both {' and '.join(languages)}")
        return Located([[TextFile(each, encoding) for each in sides if each]], selection.columns)
    else:
        files = file_names.list_files(path, encoding) or _strings_files(path, encoding)
        if not files:
            raise FileNotFoundError(_why_not_found(path, languages))
    return _Choice(files, selection).located(path)


def _split_settings(argument: Path) -> tuple[Path, dict[str, str]]:
    text = str(argument)
    start = re.search(r"#[A-Za-z][\w-]*=", text)
    if not start or argument.exists():
        return argument, {}
    _, *parts = _SETTING.split(text[start.start() :])
    return Path(text[: start.start()]), dict(zip(parts[::2], parts[1::2], strict=True))


def _columns(settings: dict[str, str], languages: Sequence[str], argument: Path) -> dict[str, str]:
    columns = {}
    for label, column in settings.items():
        place = find_language(label, languages)
        if place is None:
            raise ValueError(f"{argument}: {label} is not {', '.join(languages)} or encoding")
        columns[languages[place]] = column.strip()
    if columns and len(columns) < len(languages):
        raise ValueError(f"{argument}: name a column for each of {' and '.join(languages)}")
    return columns


def _beside(prefix: Path, separators: str) -> list[Path]:
    pattern = f"{glob.escape(prefix.name.removesuffix('.'))}[{separators}]*"
    return sorted(filter(Path.is_file, prefix.parent.glob(pattern))) if prefix.name else []


def _side_of(prefix: Path, language: str) -> Path | None:
    """The file PREFIX.LANG, or WMT's PREFIX-src.LANG or PREFIX-ref.LANG, with any ending."""
    paths, start = _beside(prefix, ".-"), len(prefix.name.removesuffix("."))
    for infix in (r"\.", r"-(?:src|ref)\."):
        named = (re.fullmatch(infix + "([^.]+)", file_names.bare(p.name)[start:]) for p in paths)
        place = find_language(language, [match[1] if match else "" for match in named])
        if place is not None:
            return paths[place]  # sorted, so the plain file before its compressed copy
    return None


def _strings_files(prefix: Path, encoding: str | None) -> dict[str, TextFile]:
    """The files of an app that a prefix stands for, such as messages_gl.properties."""
    files = (TextFile(path, encoding) for path in _beside(prefix, "._-"))
    return {file.name: file for file in files if reading.is_strings_file(file)}


def _why_not_found(path: Path, languages: Sequence[str]) -> str:
    if path.is_dir() or glob.has_magic(str(path)):
        return f"{path} is an empty folder" if path.is_dir() else f"no file matches {path}"
    if len(languages) == 1:
        return f"{path} does not exist"
    missing = next(language for language in languages if not _side_of(path, language))
    names = ", ".join(each.name for each in _beside(path, ".-")[:6])
    return f"{path} is not a file, and there is no {str(path).removesuffix('.')}.{missing}" + (
        f"; there is {names}" if names else ""
    )


def _may_be_corpus(name: str) -> bool:
    return not _NOT_A_CORPUS.fullmatch(PurePosixPath(name).name)


class _Choice:
    """Chooses the parts of a corpus among many files, and notes why each other one is not used."""

    def __init__(self, files: Mapping[str, TextFile], selection: Selection) -> None:
        self._files, self._languages = files, selection.languages
        self._selection = replace(selection, note=logger.debug)
        kinds = {name: self._kind_of(name) for name in filter(_may_be_corpus, files)}
        self._kinds = {name: kind for name, kind in kinds.items() if kind is not _Kind.OTHER}

    def located(self, path: Path) -> Located:
        reasons: dict[str, str | None] = dict.fromkeys(self._files, OTHER_KINDS)
        sides = [[n for n in self._kinds if self._is_side(n, each)] for each in self._languages]
        parts: list[Sequence[str]] = [*self._paired(sides)] if len(sides) == 2 else []
        paired = {name for part in parts for name in part}
        reasons |= {name: self._why_not_whole(name) for name in self._kinds if name not in paired}
        whole = [name for name, reason in reasons.items() if not reason]
        parts += [[name] for name in file_names.best_varieties(whole, self._languages)]
        if len(sides) == 2:
            reasons |= {name: NO_COUNTERPART for side in sides for name in side if reasons[name]}

        used = {name for part in parts for name in part}
        passed = {str(self._files[n]): reasons[n] or _DISPLACED for n in reasons if n not in used}
        if not used:
            raise ValueError(
                f"{path} has no corpus in {' and '.join(self._languages)}; "
                f"{account_of_passed(passed)}. It has {', '.join(list(self._files)[:4])}"
            )
        self._refuse_mixtures(path, used)
        files = [[self._files[name] for name in part] for part in sorted(parts, key=min)]
        return Located(files, self._selection.columns, str(path), passed)

    def _kind_of(self, name: str) -> _Kind:
        """A file is opened only if its ending leaves its kind in doubt."""
        ending, file = file_names.extension(name), self._files[name]
        if ending in _KINDS:
            return _KINDS[ending]
        if reading.is_strings_file(file):
            return _Kind.STRINGS
        is_ours = any(file_names.ends_in(name, language) for language in self._languages)
        if is_ours or ending in ("", "json", "xml") or is_language_code(ending):
            with suppress(ValueError):
                kind = _KINDS_BY_CONTENT.get(detect_format(file), _Kind.OTHER)
                is_data = ending in ("json", "xml") or "\0" in file.head()
                if not (kind is _Kind.LINES and is_data):
                    return kind
        return _Kind.LINES if is_ours else _Kind.OTHER

    def _is_side(self, name: str, language: str) -> bool:
        """Whether a file may hold this language alone."""
        if self._kinds[name] is _Kind.TABLE or not file_names.names_language(name, language):
            return False
        if self._kinds[name] is _Kind.CATALOGUE:
            with suppress(ValueError):  # damage is reported when the file is tried on its own
                return reading.is_keyed(self._files[name])
            return False
        return file_names.ends_in(name, language) or not file_names.ends_in_a_language(name)

    def _paired(self, sides: Sequence[Sequence[str]]) -> list[tuple[str, str]]:
        """An app's default strings are mostly English, so they count only if English is wanted."""
        has_english = any(misfit("en", language) for language in self._languages)
        defaults = [n for n, kind in self._kinds.items() if has_english and kind is _Kind.STRINGS]
        return file_names.pair_names(sides, self._languages, [defaults, defaults])

    def _why_not_whole(self, name: str) -> str | None:
        """Why a file does not give text in all the wanted languages, if it does not."""
        file, kind, is_foreign = self._files[name], self._kinds[name], self._is_foreign(name)
        if len(self._languages) == 1:
            is_unnamed = kind is _Kind.STRINGS and not self._is_side(name, self._languages[0])
            is_possible = not (is_foreign or is_unnamed)
        elif kind is _Kind.LINES:  # prose has commas too, so only tabs make it a table
            is_possible = "\t" in file.head().lstrip().partition("\n")[0]
        else:
            is_possible = kind is not _Kind.STRINGS
        if not is_possible:
            return OTHER_LANGUAGES if is_foreign else OTHER_KINDS
        try:
            return self._why_no_text(name, may_guess=not is_foreign and self._may_guess(name))
        except OtherLanguagesError:
            return OTHER_LANGUAGES
        except ValueError:
            if is_foreign:  # the damage of a file that is not wanted does no harm
                return OTHER_LANGUAGES
            raise

    def _why_no_text(self, name: str, may_guess: bool) -> str | None:
        file = self._files[name]
        # This spares reading all of a tree's catalogues in other languages.
        stated = po_languages(file) if file_names.extension(name) == "po" else [UNSTATED]
        is_missing = (find_language(language, stated) is None for language in self._languages)
        if UNSTATED not in stated and any(is_missing):
            return OTHER_LANGUAGES
        if len(self._languages) == 2 and reading.is_keyed(file):
            return _KEYS
        rows = reading.read_rows([file], replace(self._selection, may_guess=may_guess))
        is_usable = any(not row.flaw and all(map(str.strip, row.texts)) for row in rows)
        return None if is_usable else _UNTRANSLATED

    def _is_foreign(self, name: str) -> bool:
        """Whether a name gives another language, and not all the wanted ones as well."""
        if file_names.ends_in_a_language(name):
            return not any(file_names.ends_in(name, language) for language in self._languages)
        is_ours = all(file_names.names_language(name, each) for each in self._languages)
        return not is_ours and file_names.names_other_language(name, self._languages)

    def _may_guess(self, name: str) -> bool:
        """A PO file that leaves a language open is a template or English, if others state both."""
        if file_names.extension(name) not in ("po", "pot"):
            return True
        translated = (each for each in self._languages if not misfit("en", each))
        is_named = any(file_names.names_language(name, language) for language in translated)
        return is_named or not self._has_labelled_po

    @cached_property
    def _has_labelled_po(self) -> bool:
        files = (file for name, file in self._files.items() if file_names.extension(name) == "po")
        with suppress(ValueError):  # damage is reported when the file is tried on its own
            return any(UNSTATED not in po_languages(file) for file in files)
        return True

    def _refuse_mixtures(self, path: Path, names: Collection[str]) -> None:
        """Refuse to join two scripts of a language, or a training set and its test set."""
        for language in self._languages:
            labels = {label for name in names for *_, label in file_names.labels_in(name, language)}
            refuse_mixed_scripts(language, sorted(labels), str(path), "in --langs")
        splits = {found[1] for name in names if (found := _SPLIT.search(name))}
        if path.exists() and "train" in splits and len(splits) > 1:  # a pattern means what it says
            raise ValueError(
                f"{path} has files named {' and '.join(sorted(splits))}, which should stay apart: "
                "name each by its prefix or by a quoted pattern, and unpack a zip first"
            )


def account_of_passed(passed_over: Mapping[str, str]) -> str:
    """The number of files that were passed over for each reason, as words."""
    counts = Counter(passed_over.values()).most_common()
    reasons = (f"{count:,} {'file' if count == 1 else 'files'} {why}" for why, count in counts)
    return f"passed over {', '.join(reasons)}"
