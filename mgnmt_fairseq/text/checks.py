"""What can go wrong in a translation."""

from enum import Enum


class Fault(Enum):
    """Each with what the user is told if no search avoids it, and it has to be mended."""

    LOOP = "the translation repeated itself, and the repeats were removed"
    EMPTY = "the model gave no translation, so the source is kept"
    RUNAWAY = "the model wrote far more than the source says, so the source is kept"
    NUMBERS = "the model made up a number, which was removed"
    INVENTED = "the model made up a link, tag or placeholder, which was removed"
    PUNCTUATION = "the model made up a sign, bracket or quotation mark, which was removed"
    MISSING = "the model left out a name, number or placeholder, which may be misplaced"
    LATE = "a name, number or placeholder may be misplaced"
    TOO_LONG = "a sentence is too long for the model, so it was translated in parts"
