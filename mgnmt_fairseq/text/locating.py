"""From what the user typed for a corpus to its files and columns."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from mgnmt_fairseq.text.files import TextFile
from mgnmt_fairseq.text.formats.detection import Format, detect_format, zip_members
from mgnmt_fairseq.text.formats.units import Selection
from mgnmt_fairseq.text.languages import find_language

_ENDINGS = re.compile(r"(\.(txt|sgml?|xml|jsonl?|parquet))?(\.(gz|bz2|xz|zst))?$")
_SETTING = re.compile(r"[#,]([A-Za-z][\w-]*)=")
_NOT_A_CORPUS = re.compile(r"(README|LICEN[CS]E|CITATION|INFO)(\..*)?|\..*", re.IGNORECASE)


def locate(
    argument: Path, languages: Sequence[str], encoding: str | None
) -> tuple[list[TextFile], Selection]:
    """One file for all `languages`, or one for each. `argument` may end in `#de=COLUMN,...`."""
    path, settings = _split_settings(argument)
    encoding = settings.pop("encoding", encoding)
    try:
        "a".encode(encoding or "utf-8")
    except LookupError:
        raise ValueError(f"{argument}: there is no encoding called {encoding}") from None
    selection = Selection(languages, _columns(settings, languages, argument))

    if len(languages) == 1 or (path.exists() and not path.is_dir()):
        file = TextFile(path, encoding)
        is_archive = detect_format(file) is Format.ZIP
        return (_members(file, languages) if is_archive else [file]), selection
    paths = [_with_suffix(path, language) for language in languages]
    if paths[0] == paths[1]:
        raise ValueError(f"{paths[0]} cannot be both {' and '.join(languages)}")
    return [TextFile(each, encoding) for each in paths], selection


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


def _with_suffix(prefix: Path, language: str) -> Path:
    """The file PREFIX.LANG, or WMT's PREFIX-src.LANG or PREFIX-ref.LANG, with any ending."""
    stem = prefix.name.removesuffix(".")
    paths = sorted(
        path for path in prefix.parent.glob(glob.escape(stem) + "[.-]*") if path.is_file()
    )
    for infix in (r"\.", r"-(?:src|ref)\."):
        named = (re.fullmatch(infix + "([^.]+)", _bare(path.name)[len(stem) :]) for path in paths)
        place = find_language(language, [match[1] if match else "" for match in named])
        if place is not None:
            return paths[place]  # sorted, so the plain file before its compressed copy
    others = f"; there is {', '.join(path.name for path in paths[:6])}" if paths else ""
    raise FileNotFoundError(
        f"{prefix} is not a file, and there is no {prefix.parent / stem}.{language}{others}"
    )


def _members(archive: TextFile, languages: Sequence[str]) -> list[TextFile]:
    """The one corpus in a zip archive: a file for each language, as from OPUS, or a single one."""
    members = zip_members(archive)
    names = [name for name in members if not _NOT_A_CORPUS.fullmatch(PurePosixPath(name).name)]
    corpora = [names] if len(names) == 1 else list(_sets_of_sides(names, languages))
    if len(corpora) != 1:
        raise ValueError(
            f"{archive} is a zip archive with {'several corpora' if corpora else 'no corpus'} "
            f"in {' and '.join(languages)}; it has {', '.join(members[:8]) or 'nothing'}. "
            "Unpack it, and name the files"
        )
    return [replace(archive, member=name) for name in corpora[0]]


def _sets_of_sides(names: Sequence[str], languages: Sequence[str]) -> Iterable[list[str]]:
    by_stem: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        stem, _, label = _bare(name).rpartition(".")
        by_stem[re.sub("-(src|ref)$", "", stem)].setdefault(label, name)
    for sides in by_stem.values():
        places = [find_language(language, list(sides)) for language in languages]
        found = [list(sides.values())[place] for place in places if place is not None]
        if len(set(found)) == len(languages):
            yield found


def _bare(name: str) -> str:
    return _ENDINGS.sub("", name, count=1)
