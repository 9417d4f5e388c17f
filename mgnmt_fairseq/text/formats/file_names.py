"""Listing the files of a folder, a pattern or a zip, and telling their languages by their names.

A name is a path with forward slashes, from the folder on. It may give the language anywhere, as
gl/intro.md, values-gl/strings.xml, messages_gl.properties and train.gl do.
"""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import permutations
from pathlib import Path, PurePosixPath

from mgnmt_fairseq.text.files import TextFile
from mgnmt_fairseq.text.languages import find_language, is_language_code, misfit

_COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst)$", re.IGNORECASE)
_PLAIN_ENDING = re.compile(r"\.(txt|sgml?|xml|jsonl?|parquet)$", re.IGNORECASE)
# A word, and whatever may be its script, its territory or gettext's modifier.
_LABEL = re.compile(
    r"(?<![^\W_])(?=(?:b\+)?([^\W\d_]{2,})(?![^\W_])"
    r"((?:[-_+][A-Za-z]{4}(?![^\W_]))?(?:[-_+](?:r?[A-Za-z]{2}|\d{3})(?![^\W_]))?(?:@\w+)?))"
)
# Many words are also codes, so one counts only as a whole part of a name, or at the end of a part.
_CODE = re.compile(
    r"(?<![^/.])[a-z]{2,3}(?=(?:[-_](?:[A-Za-z]{2}|[A-Z][a-z]{3}))?(?:[/.@]|$))"
    r"|(?<=[-_])[a-z]{2}(?=(?:[-_]r?[A-Z]{2})?(?:[/.]|$))"
)
_ANDROID_REGION = re.compile(r"-r(?=[A-Z]{2}$)|\+")
_ANY = "\0"  # stands where a name has its language

_Rivals = dict[str, dict[str, str]]


def list_files(path: Path, encoding: str | None) -> dict[str, TextFile]:
    """The files of a folder, a pattern or a zip by their names, with those inside any zip there."""
    if path.is_file() and path.suffix.lower() == ".zip":
        return list_members(TextFile(path, encoding))
    if path.is_dir():
        root, paths = path, list(_walk(path))
    else:
        pattern = path.expanduser()
        root = next(each for each in pattern.parents if not glob.has_magic(str(each)))
        matches = map(Path, glob.glob(str(pattern), recursive=True))
        paths = [file for each in matches for file in (_walk(each) if each.is_dir() else [each])]
    files: dict[str, TextFile] = {}
    # A link is left out if its target is there too, and otherwise stands for it.
    distinct = {each.resolve(): each for each in sorted(paths, key=_is_direct)}
    for each in sorted(filter(Path.is_file, distinct.values())):
        name, file = Path(os.path.relpath(each, root)).as_posix(), TextFile(each, encoding)
        if each.suffix.lower() == ".zip":
            files |= {f"{name}/{inner}": member for inner, member in list_members(file).items()}
        else:
            files[name] = file
    return files


def list_members(archive: TextFile) -> dict[str, TextFile]:
    """The files in a zip archive, by name, without the hidden ones."""
    return {
        name: replace(archive, member=name)
        for name in sorted(archive.members())
        if not any(part.startswith(".") and part != "." for part in name.split("/"))
    }


def _is_direct(path: Path) -> bool:
    return path.resolve() == path.absolute()


def _walk(folder: Path) -> Iterator[Path]:
    """Yield the files that are not hidden. A link is followed unless it leads to a folder above."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        above = {each.resolve() for each in (Path(parent), *Path(parent).parents)}
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".") and Path(parent, name).resolve() not in above
        ]
        yield from (Path(parent, name) for name in names if not name.startswith("."))


def extension(name: str) -> str:
    """The name's ending in small letters, without its dot and before any of a compressor."""
    return PurePosixPath(_COMPRESSED.sub("", name)).suffix[1:].lower()


def bare(name: str) -> str:
    """The name without the endings that say nothing about what a file is the other side of."""
    name = _PLAIN_ENDING.sub("", _COMPRESSED.sub("", name))
    return re.sub(r"\.[A-Z]{3,}$", lambda ending: ending[0].lower(), name)


def labels_in(name: str, language: str) -> Iterator[tuple[int, int, str]]:
    """Each place where a name gives the language: its start, its end and the label there."""
    for found in _LABEL.finditer(name):
        if label := _fitting_label(found[1], found[2], language):
            yield found.start(), found.end(2 if label != found[1] else 1), label


@lru_cache(maxsize=65536)
def _fitting_label(word: str, rest: str, language: str) -> str | None:
    """What follows a code may be its territory, as in pt-BR, or anything else, as in pt-v2."""
    if word.lower() != re.split("[-_]", language.lower())[0] and misfit(language, word) is None:
        return None
    for label in (_ANDROID_REGION.sub("-", word + rest), word):
        fit = misfit(language, label)
        if not (fit and fit[0]):
            return label if fit else None
    return None


def names_language(name: str, language: str) -> bool:
    return any(labels_in(name, language))


def ends_in(name: str, language: str) -> bool:
    """Whether the language is the name's ending, as in train.gl and train.gl.txt.gz."""
    ending = PurePosixPath(bare(name)).suffix[1:]
    return any(end - start == len(ending) for start, end, _ in labels_in(ending, language))


def ends_in_a_language(name: str) -> bool:
    return is_language_code(extension(bare(name)))


def names_other_language(name: str, languages: Sequence[str]) -> bool:
    """Whether a name has the code of a third language, as fr/a.tsv, a_fr.txt and de-fr.tsv do."""
    name = _COMPRESSED.sub("", name)
    ours = {
        place
        for language in languages
        for start, end, _ in labels_in(name, language)
        # The fr of de-fr is a territory only for someone who has asked for one.
        for place in (range(start, end) if re.search("[-_]", language) else [start])
    }
    return any(
        code.start() not in ours and is_language_code(code[0]) for code in _CODE.finditer(name)
    )


def _templates(name: str, language: str, languages: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each way to take the language out of a name, with the label that is taken out.

    Two files translate each other if they have a template in common. There may be several,
    because the "it" of it/what-is-it.md is a language only once.
    """
    name = re.sub(r"-(?:src|ref)(?=\.)", "", bare(name))  # as WMT names the two sides
    directions = {f"{one}-{other}" for one, other in permutations(languages, 2)}
    # If both languages are wanted, de-fr is a direction and not the German of France.
    places = [p for p in labels_in(name, language) if p[2].replace("_", "-") not in directions]
    alike = [[each for each in places if each[2] == label] for label in {p[2]: 0 for p in places}]
    for chosen in [*(each for each in alike if len(each) > 1), *([p] for p in reversed(places))]:
        template = name
        for start, end, _ in reversed(chosen):
            template = template[:start] + _ANY + template[end:]
        yield template, chosen[0][2]


def _rivals(names: Iterable[str], language: str, languages: Sequence[str]) -> _Rivals:
    """For each template, the names that have it, by their label. `languages` are all wanted."""
    rivals: _Rivals = defaultdict(dict)
    for name in names:
        for template, label in _templates(name, language, languages):
            rivals[template].setdefault(label, name)
    return rivals


def _best(names_by_label: Mapping[str, str], language: str) -> str | None:
    names = list(names_by_label.values())
    try:
        place = find_language(language, list(names_by_label))
    except ValueError as error:
        raise ValueError(f"{' and '.join(names[:2])}: {error}, in --langs") from None
    return None if place is None else names[place]


def best_varieties(names: Sequence[str], languages: Sequence[str]) -> Sequence[str]:
    """The names, without pt_BR/app.po if pt is wanted and there is also pt/app.po."""
    for language in languages:
        rivals = _rivals(names, language, languages)
        best = {template: _best(each, language) for template, each in rivals.items()}
        names = [
            name
            for name in names
            if all(best[key] == name for key, _ in _templates(name, language, languages))
        ]
    return names


def pair_names(
    sides: Sequence[Sequence[str]], languages: Sequence[str], unlabelled: Sequence[Sequence[str]]
) -> list[tuple[str, str]]:
    """The names of the two `sides` that differ only in their language.

    `unlabelled` has, for each side, the names that may stand for it without saying so, as
    messages.properties does beside messages_gl.properties.
    """
    rivals = [_rivals(sides[n], languages[n], languages) for n in (0, 1)]
    defaults = [{bare(name): name for name in names} for names in unlabelled]
    candidates = []
    for template in {**rivals[0], **rivals[1]}:
        named = [each.get(template, {}) for each in rivals]
        for side, language in enumerate(languages):
            default = defaults[side].get(re.sub(f"[-_.]{_ANY}|{_ANY}/", "", template))
            # An app's values-en-rGB has only the few strings that differ from its default English.
            if default and named[1 - side] and (not named[side] or misfit("en", language)):
                named[side] = {"en" if named[side] else language: default} | named[side]
        if all(named):
            first, second = map(_best, named, languages)
            candidates += [(first, second)] if first and second else []
    pairs, taken = [], set[str]()
    for pair in candidates:
        if pair[0] != pair[1] and taken.isdisjoint(pair):
            pairs.append(pair)
            taken.update(pair)
    return sorted(pairs)
