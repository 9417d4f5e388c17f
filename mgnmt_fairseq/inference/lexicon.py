"""A language's ordinary words in their usual case, to tell them from names and to undo capitals."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import regex

from mgnmt_fairseq.text.languages import primary_code
from mgnmt_fairseq.text.spans import without_protected

# A word's usual form, given in any case. None if it is no ordinary word that the model knows.
Lexicon = Callable[[str], str | None]

CASED_WORD = regex.compile(r"\p{Cased_Letter}[\p{Cased_Letter}\p{M}]*")

_MOST_WORDS = 200_000
_LEARNT_NAME = 30  # times in the parallel text, from which a model copies a name unaided
_LETTERS_A_SUBWORD = 2.6  # at least, in a word whose parts were frequent in training
_CAPITALISE_NOUNS = {"de", "lb", "gsw", "nds", "bar", "ksh", "frr", "stq", "pdc"}
_ARTICLE = (
    r"(?i:d(?:er|ie|as|en|em|es)|(?:k?ein|[msd]ein|ihr|unser|eur|dies|jed|jen|all|viel|einig|"
    r"mehrer|beid|ander|welch|solch|manch)(?:e[mnrs]?)?|dessen|deren|[aiu]ns|[ai]m|beim|vom|zu[mr]|"
    r"etwas|\d+\.?|zwei|drei|vier|fünf|sechs|sieben|acht|neun|zehn)"
)
_ADJECTIVE = (
    r"\p{Ll}[\w-]+e[mnrs]?(?<!\b(?:neben|hinter|unter|über|gegen|ohne|oder|aber|wegen|zwischen|"
    r"wie|sowie|nachdem|indem|seitdem|außerdem|trotzdem))"
)
# What comes next is a common noun. An adjective looks like a verb, except after a preposition.
_BEFORE_NOUN = regex.compile(
    rf"(?<=\b(?:{_ARTICLE}|(?:mit|in|aus|von|auf|an|vor|für) {_ADJECTIVE}|(?=\w+em\b){_ADJECTIVE})"
    rf"(?:,? {_ADJECTIVE}){{0,3}} [\"„»]?)"
)


def lexicon_file(data_bin: Path, language: str) -> Path:
    return data_bin / f"words.{language}.txt"


def read_words(data_bin: Path, language: str) -> list[str] | None:
    """None for a model that was prepared without such a list."""
    path = lexicon_file(data_bin, language)
    return path.read_text(encoding="utf-8").split() if path.is_file() else None


def listed_lexicon(words: Iterable[str]) -> Lexicon:
    forms = {word.lower(): word for word in words}
    return lambda word: forms.get(word.lower())


def guessed_lexicon(encode: Callable[[str], list[int]]) -> Lexicon:
    """For a model without a list of words: its subwords are long where a word was frequent."""

    def usual_form(word: str) -> str | None:
        form = fewest_subwords(word, encode)
        size = len(encode(form))
        if size > 1 and word.istitle() and len(encode(word)) == size:
            form = word  # no sign that its capital is unusual
        return form if size == 1 or len(form) >= _LETTERS_A_SUBWORD * size else None

    return usual_form


def fewest_subwords(word: str, encode: Callable[[str], list[int]]) -> str:
    """In the case that takes fewest, or else the most frequent, which a dictionary has first."""
    forms = (word.lower(), word.capitalize(), word.upper())
    return min(forms, key=lambda form: (len(tokens := encode(form)), tokens[0]))


def capitalises_nouns(language: str) -> bool:
    return primary_code(language) in _CAPITALISE_NOUNS


def follows_article(text: str, start: int) -> bool:
    """Whether the German word at `start` stands where a common noun would, and a name not."""
    return _BEFORE_NOUN.match(text, start) is not None


def ordinary_words(
    pairs: Iterable[tuple[str, str]], monolingual: Iterable[str], language: str
) -> list[str]:
    """The words of the pairs' first sides and of `monolingual`, without the rarer names."""
    counts, copied, first = Counter[str](), Counter[str](), Counter[str]()
    for line, translation in pairs:
        words = CASED_WORD.findall(without_protected(line))
        leading = int(bool(words) and line.find(words[0]) <= 1)
        first.update(words[:leading])
        counts.update(words[leading:])
        copied.update(word for word in words if word[0].isupper() and word in translation)
    for word, count in copied.items():
        if 2 * count > counts[word] + first[word] and count < _LEARNT_NAME:
            del counts[word], first[word]
            if counts[word.lower()] < count:  # or NATO would pass for "nato" in capitals
                del counts[word.lower()]
    nouns = capitalises_nouns(language)
    counts.update(_surely_ordinary(monolingual, nouns, counts))
    forms: dict[str, str] = {}
    for word, _ in counts.most_common(_MOST_WORDS):
        forms.setdefault(word.lower(), word)
    for word in first:  # whose usual case is unknown if they only ever began a sentence
        forms.setdefault(word.lower(), word.lower() if word.istitle() and not nouns else word)
    return sorted(forms.values())  # as counted, rare words would spell out their sentences


def _surely_ordinary(lines: Iterable[str], nouns: bool, known: Counter[str]) -> Iterator[str]:
    """Without a translation, only its case or its place shows that a word is no name."""
    for line in lines:
        for match in CASED_WORD.finditer(line):
            word, start = match[0], match.start()
            if (
                word.islower()
                or (start and word in known)
                or (nouns and follows_article(line, start))
            ):
                yield word
