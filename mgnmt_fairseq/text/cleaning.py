"""The one form in which all text reaches a model."""

import re
import unicodedata

import regex

# Controls other than white space, soft hyphens, word joiners, byte order marks, halves of
# surrogate pairs, and the noncharacters, which `subwords.py` then has to itself.
_INVISIBLE = re.compile(
    "[\0-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u2060\ud800-\udfff\ufdd0-\ufdef\ufeff]"
)
_ZERO_WIDTH = re.compile("[\u200b-\u200d]")
_WITHOUT_JOINERS = r"[\p{Latin}\p{Cyrillic}\p{Greek}]"
_STRAY_ZERO_WIDTH = regex.compile(
    # The zero-width space parts the words of Thai, Khmer and their kin, and means nothing else.
    r"(?<!\p{Line_Break=Complex_Context})\u200b(?!\p{Line_Break=Complex_Context})"
    r"|(?<!\S)\u200b+|\u200b+(?!\S)"
    rf"|(?<={_WITHOUT_JOINERS})[\u200c\u200d]+|(?<!\S)[\u200c\u200d]+(?!\S)"
)
# In Mongolian script, a narrow no-break space joins a suffix to its word.
_SPACES = re.compile(r"(?!(?<=\S)\u202f[\u1820-\u18aa])\s+")


def clean(line: str) -> str:
    """Composed accents, single spaces, and no invisible character that means nothing."""
    return single_spaced(visible(line))


def visible(text: str) -> str:
    """Clean a text, but leave its white space as it is."""
    text = _INVISIBLE.sub("", text)
    if _ZERO_WIDTH.search(text):
        text = _STRAY_ZERO_WIDTH.sub("", text)
    return unicodedata.normalize("NFC", text)


def single_spaced(text: str) -> str:
    return _SPACES.sub(" ", text).strip() if "\u202f" in text else " ".join(text.split())
