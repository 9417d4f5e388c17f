"""Telling which language a file name, a column or a tag stands for."""

import re
from collections.abc import Sequence
from functools import cache

import babel
import babel.core

_CODE = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_FILLERS = {"text", "sentence", "segment", "translation", "source", "target", "src", "tgt", "lang"}


def check_languages(languages: Sequence[str]) -> None:
    distinct = len({language.lower() for language in languages})
    if len(languages) != 2 or distinct != 2 or not all(map(_CODE.fullmatch, languages)):
        raise ValueError(f"--langs takes two language codes, as de,en, not {','.join(languages)}")


def find_language(wanted: str, labels: Sequence[str]) -> int | None:
    """The label that fits best: `de` is also DE, de-DE, deu, German, Deutsch or text_de."""
    language, *variety = _parts(wanted) or [wanted]
    fits = {}
    for place, parts in enumerate(map(_parts, labels)):
        if labels[place].strip().lower() == wanted.lower():
            return place
        if not parts or parts[0] not in _names(language):
            continue
        theirs = [part for part in parts[1:] if part == parts[0] or part not in _names(language)]
        if theirs == variety:
            fits[place] = 0
        elif not theirs or (not variety and _is_variety(theirs)):
            fits[place] = 1
    return min(fits, key=fits.__getitem__, default=None)


def primary_code(language: str) -> str:
    """`zh` for zh-CN or ZHO."""
    code = re.split("[-_]", language.lower())[0]
    return str(_aliases().get(code, code)).split("_")[0]


def is_language(label: str) -> bool:
    """Whether this is the two-letter code or the English name of any language."""
    name, *variety = _parts(label) or [""]
    english = babel.Locale("en").languages
    known = (len(name) == 2 and name in english) or name.title() in english.values()
    return known and _is_variety(variety)


def _parts(label: str) -> list[str]:
    return [word for word in re.findall(r"[^\W_]+", label.lower()) if word not in _FILLERS]


def _is_variety(words: Sequence[str]) -> bool:
    english = babel.Locale("en")
    return all(
        word.upper() in english.territories or word.title() in english.scripts for word in words
    )


def _aliases() -> dict[str, str]:
    return dict(babel.core.get_global("language_aliases"))


@cache
def _names(language: str) -> frozenset[str]:
    code = primary_code(language)
    names = {language, code, *(alias for alias, meant in _aliases().items() if meant == code)}
    for locale in ("en", code):
        if code.isalpha() and babel.localedata.exists(locale):
            names.add(babel.Locale(locale).languages.get(code, code).lower())
    return frozenset(names)
