"""What depends on a script and not on a language. Each constant is a piece of a `regex` pattern."""

from functools import cache

import regex

# The inside of a character class for the scripts that put no spaces between words.
# Complex_Context is Thai, Lao, Khmer, Burmese and their kin. Korean has spaces.
UNSPACED = (
    r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Line_Break=Complex_Context}"
    r"\p{Tibetan}\p{Yi}\p{Javanese}\p{Balinese}"
)
# The inside of a class for the full-width punctuation of East Asia, which has no spaces around it.
WIDE_PUNCTUATION = r"\u3000-\u303f\uff00-\uffef"
# A letter or mark of a script with spaces, or a joiner. A pattern that uses it needs `regex.V1`.
SPACED_LETTER = rf"[[\p{{L}}\p{{M}}\u200c\u200d]--[{UNSPACED}]]"

# The ISO 15924 codes that stand for a variant of a Unicode script, or for several scripts.
_UNICODE_SCRIPTS = {
    "Hans": ["Han"],
    "Hant": ["Han"],
    "Jpan": ["Han", "Hiragana", "Katakana"],
    "Kore": ["Han", "Hangul"],
}


@cache
def usual_script(language: str) -> str | None:
    """The inside of a character class for the script that CLDR gives a language, if it has one."""
    import langcodes
    from langcodes.data_dicts import LIKELY_SUBTAGS

    try:
        tag = langcodes.Language.get(language)
        # For a language that it does not know, CLDR would guess Latin.
        code = tag.maximize().script if tag.language in LIKELY_SUBTAGS else tag.script
        script = "".join(rf"\p{{{each}}}" for each in _UNICODE_SCRIPTS.get(code or "", [code]))
        regex.compile(script)
    except (ValueError, regex.error):
        return None
    return script
