"""Telling which language a file name, a column heading or a tag stands for.

langcodes is imported only when two labels differ, to keep `mgnmt translate` quick to start.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

_CODE = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_WORD_BREAK = re.compile(r"[\s_\-/.,:;()\[\]@\"']+|(?<=[a-z]{2})(?=[A-Z])")
_FILLER = re.compile(
    r"(text|sentence|segment|string|phrase|word|term|translation)s?|source|target|original"
    r"|src|tgt|trg|lang|language|in|to|from"
)
_LONGEST_NAME = 3  # words
_LONGEST_LABEL = 60  # characters


@dataclass(frozen=True)
class Label:
    """What a label such as `pt_BR` or `German (Austria) notes` says."""

    language: str
    script: str | None = None
    territory: str | None = None
    stray_words: int = 0  # such as "notes"

    @property
    def likely_script(self) -> str | None:
        from langcodes import Language

        tag = Language.make(self.language, script=self.script, territory=self.territory)
        return tag.maximize().script


def check_languages(languages: Sequence[str]) -> None:
    distinct = len({language.lower() for language in languages})
    if len(languages) != 2 or distinct != 2 or not all(map(_CODE.fullmatch, languages)):
        raise ValueError(f"--langs takes two language codes, as de,en, not {','.join(languages)}")


def find_language(wanted: str, labels: Sequence[str]) -> int | None:
    """The place of the label that fits best: `de` is also de-DE, deu, German or text_de."""
    for place, label in enumerate(labels):
        if label.strip().lower() == wanted.lower():
            return place
    fits = {place: fit for place, label in enumerate(labels) if (fit := misfit(wanted, label))}
    best = [place for place, fit in fits.items() if fit == min(fits.values()) and not fit[0]]
    if len({parse_label(labels[place], primary_code(wanted)) for place in best}) > 1:
        rivals = " or ".join(labels[place] for place in best)
        raise ValueError(f"{wanted} could be {rivals}: say which")
    return best[0] if best else None


def find_directions(
    known: Sequence[tuple[str, str]], source: str | None, target: str | None
) -> list[tuple[str, str]]:
    """Those of the `known` directions that the user may mean. A language left out may be any."""
    languages = list(dict.fromkeys(language for direction in known for language in direction))
    found = list(known)
    for side, wanted in enumerate((source, target)):
        if wanted:
            place = find_language(wanted, languages)
            found = [direction for direction in found if languages.index(direction[side]) == place]
    if not found:
        asked = [f"{word} {each}" for word, each in (("from", source), ("to", target)) if each]
        offered = " and ".join(f"from {first} to {second}" for first, second in known)
        raise ValueError(
            f"the model cannot translate {' '.join(asked)}: it translates only {offered}"
        )
    return found


def misfit(wanted: str, label: str) -> tuple[int, int] | None:
    """The label's stray words and its distance from `wanted`; None if it is another language."""
    if label.strip().lower() == wanted.lower():
        return 0, 0
    ours = parse_wanted(wanted)
    theirs = parse_label(label, ours.language)
    if theirs is None or theirs.language != ours.language:
        return None
    if (ours.script, ours.territory) == (theirs.script, theirs.territory):
        return theirs.stray_words, 1
    if not (theirs.script or theirs.territory):
        return theirs.stray_words, 4
    if not (ours.script or ours.territory):
        return theirs.stray_words, 2
    if ours.likely_script != theirs.likely_script:
        return None
    if ours.territory and theirs.territory and ours.territory != theirs.territory:
        return None
    return theirs.stray_words, 2 if ours.territory in (None, theirs.territory) else 3


@lru_cache(maxsize=4096)
def is_language_code(code: str) -> bool:
    """Whether a word is a two-letter code, or a longer one of a language that CLDR has data on."""
    from babel.localedata import exists

    return _has_short_code(code) or exists(code)


def primary_code(language: str) -> str:
    """`zh` for zh-CN, zh-formal, ZHO or cmn."""
    return parse_wanted(re.split("[-_]", language)[0]).language


@lru_cache(maxsize=256)
def parse_wanted(language: str) -> Label:
    """A language that the user has named, whose code may be one of their own making."""
    first = re.split("[-_]", language.lower())[0]
    known = _from_code(first) or _from_name(first)
    label = parse_label(language, known.language) if known else None
    return label if label and not label.stray_words else Label(language.lower())


@lru_cache(maxsize=4096)
def parse_label(label: str, expected: str | None = None) -> Label | None:
    """The first language in a label. One with no two-letter code counts only if `expected`.

    That is because so many words, "label" and "the" among them, are some language's name or code.
    """
    if len(label) > _LONGEST_LABEL:
        return None
    words = [word for word in _WORD_BREAK.sub(" ", label).lower().split() if word]
    for start, word in enumerate(words):
        if _FILLER.fullmatch(word) and len(words) > 1:
            continue
        found, length = _leading_language(words[start:])
        if found and (found.language == expected or _has_short_code(found.language)):
            before = sum(not _FILLER.fullmatch(word) for word in words[:start])
            return _with_variety(replace(found, stray_words=before), words[start + length :])
    return None


def _leading_language(words: Sequence[str]) -> tuple[Label | None, int]:
    """The language that `words` begin with, and how many of them name it."""
    if len(words[0]) <= 3 and (code := _from_code(words[0])):
        return code, 1
    found, length = None, 0
    for count in range(1, min(len(words), _LONGEST_NAME) + 1):
        longer = _from_name(" ".join(words[:count]))
        if longer not in (None, found):  # langcodes overlooks whatever follows a name
            found, length = longer, count
    if found and words[length:] and _from_code(words[length]) == found:
        length += 1  # "Swedish (sv)" is not spoken in El Salvador
    return found, length


def _with_variety(label: Label, words: Sequence[str]) -> Label:
    """Add the script and the territory that `words` name, and count the other words."""
    from langcodes import Language
    from language_data.names import name_to_code  # type: ignore[import-untyped]

    for place, word in enumerate(words):
        is_code = word.isascii() and word.isalnum()
        if is_code and len(word) == 4 and Language.make(script=word.title()).is_valid():
            label = replace(label, script=word.title())
        elif is_code and len(word) <= 3 and Language.make(territory=word.upper()).is_valid():
            label = replace(label, territory=word.upper())
        elif _FILLER.fullmatch(word) or _from_name(word) == Label(label.language):
            continue
        elif script := name_to_code("script", word):
            label = replace(label, script=script)
        elif territory := name_to_code("territory", " ".join(words[place:])):
            return replace(label, territory=territory)
        else:
            label = replace(label, stray_words=label.stray_words + 1)
    return label


def _from_code(code: str) -> Label | None:
    from langcodes import Language

    if not re.fullmatch("[a-z]{2,3}", code) or code == "und":
        return None
    tag = Language.get(code).prefer_macrolanguage()
    language = "no" if tag.language == "nb" else tag.language  # files use the two alike
    return Label(language or code, tag.script, tag.territory)


def _from_name(name: str) -> Label | None:
    import langcodes

    try:
        tag = langcodes.find(name)
    except LookupError:
        return None
    code = _from_code(tag.language or "")
    return code and Label(code.language, tag.script, tag.territory)


def _has_short_code(language: str) -> bool:
    from langcodes import Language

    return len(language) == 2 and Language.make(language).is_valid()
