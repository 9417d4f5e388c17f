"""The one form in which all text reaches a model."""

import re
import unicodedata

# Controls other than white space, byte order marks, halves of surrogate pairs, and the
# noncharacters, which `subwords.py` then has to itself.
_INVISIBLE = re.compile("[\0-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\ud800-\udfff\ufdd0-\ufdef\ufeff]")


def clean(line: str) -> str:
    """Composed accents, single spaces, and no control characters."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", line)).split())
