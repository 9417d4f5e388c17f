"""The files of translation tools: TMX, XLIFF 1.2 and 2, and gettext PO."""

import re
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from pathlib import Path

import polib
import regex
from lxml import etree

from mgnmt_fairseq.text.files import TextFile
from mgnmt_fairseq.text.formats.units import UNSTATED, Unit
from mgnmt_fairseq.text.formats.xml import (
    MAX_UNIT_LENGTH,
    Element,
    elements,
    with_declared_encoding,
)
from mgnmt_fairseq.text.languages import is_language_code, misfit
from mgnmt_fairseq.text.scripts import UNSPACED


class XliffState(IntEnum):
    """How far the translation of a segment has come. Later states compare as greater."""

    UNTRANSLATED = 0  # any target is a placeholder, such as a copy of the source
    DRAFT = 1  # a machine, a fuzzy match or a person has proposed it, and it awaits review
    TRANSLATED = 2
    CLOSED = 3  # reviewed or approved


# The values of `state` in XLIFF 1.2 and 2, and those of Trados (`conf`) and memoQ (`status`).
_XLIFF_STATES = {
    name: state
    for state, names in {
        XliffState.UNTRANSLATED: "new needs-translation initial NotStarted",
        XliffState.DRAFT: (
            "needs-adaptation needs-l10n needs-review-adaptation needs-review-l10n "
            "needs-review-translation Draft RejectedTranslation RejectedSignOff PartiallyEdited "
            "PreTranslated AssembledFromFragments MachineTranslated Rejected"
        ),
        XliffState.TRANSLATED: "translated Translated ManuallyConfirmed",
        XliffState.CLOSED: (
            "reviewed signed-off final ApprovedTranslation ApprovedSignOff Reviewer1Confirmed "
            "Proofread"
        ),
    }.items()
    for name in names.lower().split()
}
# Words that mark a draft in a qualifier, a substate, or a state of a tool's own making.
_DRAFT_WORDS = re.compile(r"\b(mt|machine|fuzzy|suggestion|rejected|draft|needs)", re.IGNORECASE)

# The attributes that mark our own translations for review, in each version of XLIFF.
MACHINE_TRANSLATED = {
    1: {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"},
    2: {"state": "translated", "subState": "mgnmt:needs-review"},
}

_UNFINISHED = "not marked as translated"
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"

# Inline elements whose content is the original document's markup, not text.
_PAIRED_CODES = {"bpt", "ept", "it", "bx", "ex", "sc", "ec", "sm", "em"}
_PLACEHOLDERS = {"ph", "x", "ut", "cp"}
_BREAK = re.compile(r"</?(br|p|div|li|t[dhr]|h\d)\b|\\[nrt]|\A\s+\Z|\b(lb|pb|tab)\b", re.IGNORECASE)
_WITHIN_WORD = {"&", "_", "&shy;", "\xad"}  # the marks of shortcut keys, and soft hyphens
_OMEGAT_PAIRED = re.compile(r"</?[a-z]{1,2}\d+>")
_OMEGAT_PLACEHOLDER = re.compile(r"<[a-z]{1,2}\d+/>")
_GAP = "\ufdd0"  # a noncharacter that stands for a placeholder until its neighbours are known
_GAP_BETWEEN_WORDS = regex.compile(rf"(?<=[\w.,;:!?)]){_GAP}+(?=\w)(?![{UNSPACED}])")

PO_CHARSET = re.compile(r'(?s).*?"Content-Type:[^"]*charset=(?!CHARSET)([\w.-]+)')
_PO_PLACE = re.compile(r"(?<![^/])([a-z]{2,3})(?:[-_][A-Z]\w+)?(?:@\w+)?(?=/LC_MESSAGES/|\.po$)")
_PO_BATCH_CHARACTERS = 5000
_PO_ENTRY_START = re.compile(r"#|msgctxt\b|msgid\b")


def tmx_units(file: TextFile) -> Iterator[Unit]:
    for unit in elements(file, ["tu"]):
        texts: dict[str, str] = {}
        for variant in unit.iterfind("{*}tuv"):
            label = variant.get(_XML_LANG) or variant.get("lang", UNSTATED)
            texts.setdefault(label, _plain_text(variant.find("{*}seg")))
        yield Unit(unit.sourceline, texts)


def xliff_state(segment: Mapping[str, str], target: Mapping[str, str]) -> XliffState:
    """The state that the attributes of a <trans-unit> or <segment> and of its <target> give.

    A segment that states nothing counts as translated, because many tools never write a state.
    """
    said = {re.split("[:}]", name)[-1]: value for name, value in {**segment, **target}.items()}
    if said.get("approved") == "yes":
        return XliffState.CLOSED
    names = [said.get(attribute, "").lower() for attribute in ("conf", "status", "state")]
    stated = next((_XLIFF_STATES[name] for name in names if name in _XLIFF_STATES), None)
    if stated is None:
        is_draft = _DRAFT_WORDS.search(f"{names[-1]} {said.get('state-qualifier', '')}")
        return XliffState.DRAFT if is_draft else XliffState.TRANSLATED
    # A reviewer's tool changes the state but may leave the qualifier, so only a substate counts.
    if stated is XliffState.TRANSLATED and _DRAFT_WORDS.search(said.get("subState", "")):
        return XliffState.DRAFT
    return stated


def xliff_units(file: TextFile) -> Iterator[Unit]:
    for unit in elements(file, ["trans-unit", "unit"]):
        is_excluded = _inherited(unit, "translate") == "no"
        # Trados gives each sentence its own state, and none to a sentence that nobody has begun.
        sentence_states = {
            each.get("id"): {"conf": each.get("conf", "Draft")}
            for each in unit.iterfind("{*}seg-defs/{*}seg")
        }
        for segment in unit.findall("{*}segment") or [unit]:  # version 2 has segments
            source, target = segment.find("{*}source"), segment.find("{*}target")
            labels = (
                _inherited(unit, "source-language", "srcLang") or _language_of(source),
                _language_of(target) or _inherited(unit, "target-language", "trgLang"),
            )
            of_target = {} if target is None else dict(target.attrib)
            for key, sides in (_marked_sentences(unit) or {"": (source, target)}).items():
                state = xliff_state(segment.attrib, of_target | sentence_states.get(key, {}))
                flaw = _UNFINISHED if is_excluded or state < XliffState.TRANSLATED else None
                original, translation = map(_plain_text, sides)
                texts = {labels[0]: original, labels[1]: translation}
                yield Unit(segment.sourceline, texts, flaw, original)


def _inherited(element: Element, *attributes: str) -> str:
    values = (each.get(name) for each in (element, *element.iterancestors()) for name in attributes)
    return next(filter(None, values), UNSTATED)


def _language_of(element: Element | None) -> str:
    return UNSTATED if element is None else element.get(_XML_LANG, UNSTATED)


def _marked_sentences(unit: Element) -> dict[str, tuple[Element, Element | None]]:
    """The sentences that XLIFF 1.2 marks within a paragraph, as Trados does, by their ids."""
    sources, targets = (
        {mark.get("mid"): mark for mark in unit.iterfind(f"{{*}}{side}//{{*}}mrk[@mtype='seg']")}
        for side in ("seg-source", "target")
    )
    return {key: (mark, targets.get(key)) for key, mark in sources.items()} if targets else {}


def _plain_text(segment: Element | None) -> str:
    """The text without its formatting codes, and with a space where one of them parts words."""
    text = "" if segment is None else "".join(_text_parts(segment))
    text = _OMEGAT_PAIRED.sub("", _OMEGAT_PLACEHOLDER.sub(_GAP, text))
    return _GAP_BETWEEN_WORDS.sub(" ", text).replace(_GAP, "") if _GAP in text else text


def _text_parts(element: Element) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        name = etree.QName(child).localname
        if name in _PAIRED_CODES or name in _PLACEHOLDERS:
            code = child.text or ""
            kinds = (child.get(key, "") for key in ("type", "ctype", "subType", "equiv-text"))
            if any(map(_BREAK.search, (code, *kinds))):
                yield " "
            elif name in _PLACEHOLDERS and code not in _WITHIN_WORD:
                yield _GAP
        elif child.get("mtype") != "x-sdl-deleted":  # a tracked change
            yield from _text_parts(child)
        yield child.tail or ""


def po_units(file: TextFile) -> Iterator[Unit]:
    source, target = _po_languages({}, file)
    for offsets, catalogue in _po_catalogues(with_declared_encoding(file, PO_CHARSET)):
        if header := catalogue.metadata:
            source, target = _po_languages(header, file)
        for offset, entry in zip(offsets, catalogue, strict=True):
            flaw = _UNFINISHED if entry.fuzzy else None
            forms = [entry.msgstr_plural[key] for key in sorted(entry.msgstr_plural)]
            originals = [entry.msgid, entry.msgid_plural][-len(forms) :] if forms else [entry.msgid]
            if len(forms) > 3:  # of so many plural forms, no fixed one matches English's
                originals, forms = [entry.msgid], forms[len(forms) == 6 :]
            for original, translation in zip(originals, forms or [entry.msgstr], strict=False):
                yield Unit(offset, {source: original, target: translation}, flaw, original)


def po_languages(file: TextFile) -> tuple[str, str]:
    """The languages of a catalogue's msgid and msgstr, for which only its header is read."""
    first = next(_po_catalogues(with_declared_encoding(file, PO_CHARSET)), None)
    return _po_languages(first[1].metadata if first else {}, file)


def _po_languages(header: Mapping[str, str], file: TextFile) -> tuple[str, str]:
    """The msgid is English, as gettext has it, unless the header says otherwise.

    A header that was copied from a template has no language, or the source's. The file's place
    in gettext's folders then tells, or else its name.
    """
    target, place = header.get("Language", UNSTATED), _PO_PLACE.search(Path(str(file)).as_posix())
    if place and is_language_code(place[1]) and (not target or misfit("en", target)):
        target = place[0]
    return header.get("X-Source-Language") or (UNSTATED if misfit("en", target) else "en"), target


def _po_catalogues(file: TextFile) -> Iterator[tuple[Sequence[int], polib.POFile]]:
    """The header alone and then several entries at a time, each with its line.

    Starting polib's parser takes three times as long as parsing an entry.
    """
    batch: dict[int, str] = {}
    size = _PO_BATCH_CHARACTERS
    for offset, block in _po_blocks(file):
        batch[offset], size = block, size + len(block)
        if size > _PO_BATCH_CHARACTERS:
            yield from _parsed_po(batch, file)
            batch, size = {}, 0
    yield from _parsed_po(batch, file) if batch else ()


def _parsed_po(
    blocks: Mapping[int, str], file: TextFile
) -> Iterator[tuple[Sequence[int], polib.POFile]]:
    """If the blocks are not one entry each, they are parsed one by one, to find the odd one."""
    try:
        catalogue = polib.pofile("\n".join(blocks.values()), encoding="utf-8")
    except (OSError, ValueError, IndexError):
        if len(blocks) == 1:
            raise ValueError(f"{file}, line {min(blocks)}: this entry is not valid PO") from None
        catalogue = []
    if len(blocks) == 1:
        yield [*blocks] * len(catalogue), catalogue
    elif len(blocks) == len(catalogue):
        yield [*blocks], catalogue
    else:
        for offset, block in blocks.items():
            yield from _parsed_po({offset: block}, file)


def _po_blocks(file: TextFile) -> Iterator[tuple[int, str]]:
    """Cut a catalogue into entries with their lines, since polib would hold it all in memory."""
    block: list[str] = []
    start, size, is_complete = 1, 0, False
    for number, line in enumerate(file.lines(), 1):
        line = " ".join(line.strip().splitlines())  # polib would end a line at U+2028 too
        if is_complete and _PO_ENTRY_START.match(line):
            yield start, "\n".join(block) + "\n"
            block, start, size, is_complete = [], number, 0, False
        size += len(line) + 1
        if size > MAX_UNIT_LENGTH:
            raise ValueError(
                f"{file}, line {start}: no entry ends in {MAX_UNIT_LENGTH:,} characters"
            )
        if line.startswith("#~"):  # obsolete, and so are the flags above it
            block, start, size = [], number + 1, 0
        elif line.startswith("#,") or not line.startswith("#"):
            block.append(line)
        is_complete = is_complete or line.startswith("msgstr")
    if is_complete:
        yield start, "\n".join(block) + "\n"
    elif any(line.startswith("msg") for line in block):
        raise ValueError(f"{file}, line {start}: this entry is cut short")
