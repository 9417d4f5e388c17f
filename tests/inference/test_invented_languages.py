"""Alphabets, styles and syntaxes that the product has never seen, judged without its patterns."""

# ruff: noqa: RUF001
import random
import re
from pathlib import Path

import pytest
import torch

import mgnmt_fairseq
from mgnmt_fairseq.decoding.em import Translation
from mgnmt_fairseq.decoding.search import Hypothesis, Search
from mgnmt_fairseq.inference import translator as translator_module
from mgnmt_fairseq.inference.token_translator import TokenTranslator
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.tokens import PAD
from mgnmt_fairseq.store.model_folder import Manifest, subword_model
from mgnmt_fairseq.store.subword_files import Tokenizer, write_word_files
from mgnmt_fairseq.text.checks import Fault
from mgnmt_fairseq.text.messages import Inline, Role
from mgnmt_fairseq.text.subwords import PLACEHOLDER_SYMBOLS, SentencePiece

STORED = Path(__file__).parents[1] / "formats/2"
NOUNS = ["dog", "river", "bread", "woman", "house", "water", "night", "child", "stone", "bird"]
WORDS = ["hund", "katze", "bär", "maus", "vogel", "fisch"]


class Phrasebook:
    """A back end that knows its corpus by heart, and repeats any other sentence."""

    device, search = torch.device("cpu"), Search()

    def __init__(self, pairs, source, target):
        self.pairs, self.source, self.target = dict(pairs), source, target

    def decoder(self, config):
        return self

    def __call__(self, batch, rules, constraints):
        rows = [row[row.ne(PAD)] for row in batch]
        known = (self.pairs.get(self.source.decode(row)) for row in rows)
        outputs = (
            self.target.encode(text) if text else row for row, text in zip(rows, known, strict=True)
        )
        return [Translation([Hypothesis(each, torch.zeros(1), 0.0)], []) for each in outputs]

    def log_probs(self, source, target):
        return torch.zeros(target.shape)


def translator_of(pairs, folder, has_word_files=True):
    """The stored manifest calls the languages de and en, but they may be any."""
    lines = [line for pair in pairs for line in pair]
    for name in ("de", "en"):
        symbols = SentencePiece.learn(lines, 400, subword_model(folder, "sentencepiece", name))
        entries = (f"{symbol} 1\n" for symbol in (*symbols, *PLACEHOLDER_SYMBOLS))
        (folder / f"dict.{name}.txt").write_text("".join(entries))
    if has_word_files:
        write_word_files(folder, ("de", "en"), pairs)
    de, en = (Tokenizer(folder, "sentencepiece", name) for name in ("de", "en"))
    backward = Phrasebook([pair[::-1] for pair in pairs], en, de)
    opened = {
        "de": TokenTranslator(Direction("de", "en"), de, en, Phrasebook(pairs, de, en)),
        "en": TokenTranslator(Direction("en", "de"), en, de, backward),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(translator_module, "open_directions", lambda *_: opened)
        return mgnmt_fairseq.Translator(folder, "cpu", Manifest.read(STORED))


def corpus(chance, letters="ptkmnaiu", first=str, second=str):
    """Pairs of an invented language and English words, each side rewritten by its function."""
    stems = {"".join(chance.sample(letters, 3)): None for _ in range(50)}
    spelt = (chance.choice(letters[:5]) + stem + letters[5] for stem in stems)
    words = dict(zip(NOUNS, spelt, strict=False))
    rows = {tuple(chance.sample(NOUNS, 4)): None for _ in range(150)}
    texts = ((" ".join(map(words.get, row)), " ".join(row)) for row in rows)
    return [(first(x.capitalize() + "."), second(y.capitalize() + ".")) for x, y in texts]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("has_word_files", [True, False])
def test_signs_and_digits_that_a_language_writes_as_letters_are_kept(
    seed, has_word_files, tmp_path
):
    chance = random.Random(seed)
    script = ["ptkmna", "птклма", "ሀለመሰበተ"][seed % 3]
    signs = chance.choice("+=@#*^~|_$/`" + ":!&" * has_word_files), chance.choice("12345679")
    pairs = corpus(chance, script + "".join(signs) * 2)
    translator, (invented, english) = (
        translator_of(pairs, tmp_path, has_word_files),
        zip(*pairs[:25], strict=True),
    )
    assert translator.translate(invented, "de", "en") == list(english)
    assert translator.translate(english, "en", "de") == list(invented)


@pytest.mark.parametrize("pair", ["«{}»", "« {} »", "„{}“", "»{}«", "”{}”", "「{}」"])
def test_quotation_marks_are_those_of_the_target_text(pair, tmp_path):
    pairs = corpus(random.Random(0), first=pair.format, second='"{}"'.format)
    translator, (opening, closing) = translator_of(pairs, tmp_path), pair.split("{}")
    lines = ['Dog "%s" bird', "Dog '%s' bird", "“Dog bird", "Dog bird”"]
    expected = [f"Dog {opening}%s{closing} bird"] * 2 + [f"{opening}Dog bird", f"Dog bird{closing}"]
    assert translator.translate(lines, "en", "de") == expected


@pytest.mark.parametrize("uses_titles", [True, False])
def test_title_case_is_used_only_if_the_target_text_has_it(uses_titles, tmp_path):
    pairs = corpus(random.Random(0))
    style = str.title if uses_titles else str
    titles = [(style(x[:-1]), y[:-1].title()) for x, y in pairs[:20]]
    plain = [(x[:-1], y[:-1]) for x, y in pairs[20:]]
    (output,) = translator_of(titles + plain, tmp_path).translate([plain[0][1].title()], "en", "de")
    assert output == style(plain[0][0])


@pytest.mark.parametrize(
    "habit",
    [
        lambda line: line.replace(" ", " = ", 1),
        lambda line: line.replace(" ", ") ", 1),
        lambda line: re.sub(r" \w+", r"\g<0>\g<0>\g<0>", line, count=1),
    ],
)
def test_a_check_that_the_references_fail_is_not_enforced(habit, tmp_path):
    pairs = corpus(random.Random(0), first=habit)
    (result,) = translator_of(pairs, tmp_path).translate_messages([pairs[0][1]], "en", "de")
    assert (result.text, result.faults) == (pairs[0][0], ())


def invented_token(chance):
    name = chance.choice([*WORDS, "kuh_esel", "Vogel", "x", "X9", "grün"])
    sign, other = chance.choices("@#$%&:+=^|\\/~§¤†", k=2)
    opening, closing = chance.choice(["<<>>", "[[]]", "(())", "⟦⟦⟧⟧", "<%%>", "[::]"]), 2
    return chance.choice(
        [
            sign + name,
            sign + name + sign,
            2 * sign + name + 2 * sign,
            f"{sign}{name}({chance.choice(WORDS)})",
            f"{name}{sign.replace('/', '.')}{other}{chance.randrange(99)}",
            opening[:closing] + name + opening[closing:],
            f"-{name}={chance.choice(WORDS)}",
        ]
    )


def invented_quantity(chance):
    def unit():
        return "".join(chance.choices("bcdfgklmpqrstvxz", k=chance.randint(2, 3)))

    figures = chance.choice(["{}", "-{}", "–{}", "±{}", "{}–{}", "< {}", "{} {} {}", "{}/{}"])
    units = chance.choice(
        [unit(), f"{unit()}/{unit()}", f"µ{unit()[0]}/m²", f"°{unit()[0].upper()}"]
    )
    return f"{figures.format(*chance.sample(range(1, 999), 3))} {units}"


@pytest.mark.parametrize("invent", [invented_token, invented_quantity])
def test_what_is_no_word_arrives_whole(invent):
    chance, lines, wanted = random.Random(0), [], []
    for _ in range(150):
        wanted.append(invent(chance))
        first, second = chance.sample(WORDS, 2)
        frame = chance.choice(["{} {} {}.", "{} {}, {}!", "{} ({}) {}.", "{0} {2} {1}."])
        lines.append(frame.format(first, wanted[-1], second))
    outputs = mgnmt_fairseq.load(STORED).translate(lines, "de", "en", fast=True, beam=1)
    assert [
        (each, out) for each, out in zip(wanted, outputs, strict=True) if out.count(each) != 1
    ] == []


def test_any_message_keeps_its_inline_parts_and_their_nesting(tmp_path):
    chance = random.Random(0)
    bits = [
        *NOUNS,
        *" " * 14,
        *"\"'().,:-/&_*5«»",
        "2.5 kg",
        "%s",
        "<b>",
        "</b>",
        "DOG",
        "犬",
        "🐕",
    ]

    def parts(depth):
        for _ in range(chance.randint(1, 6)):
            name, kind = str(chance.random()), chance.random()
            if kind < 0.2 and depth:
                yield from [Inline(name, Role.OPENS, name), *parts(depth - 1)]
                yield Inline(name, Role.CLOSES, name)
            elif kind < 0.35:
                yield Inline(name, chance.choice([Role.PLACEHOLDER, Role.STANDALONE, Role.BREAK]))
            else:
                yield "".join(chance.choices(bits, k=3))

    messages = [list(parts(2)) for _ in range(300)]
    translator = translator_of(corpus(chance), tmp_path)
    for message, result in zip(
        messages, translator.translate_messages(messages, "en", "de"), strict=True
    ):
        before, after = (
            [p for p in each if isinstance(p, Inline)] for each in (message, result.message)
        )
        assert len(after) == len(before) and set(after) == set(before), (message, result)
        stack = []
        for part in after:
            if part.role is Role.OPENS:
                stack.append(part.name)
            assert part.role is not Role.CLOSES or stack.pop() == part.name, (message, result)


@pytest.mark.parametrize(
    "literal", ["data:image/png;base64," + "iVBOR+w0/" * 1400, "a1" * 6000, "🇩🇪🐕" * 5000], ids=len
)
def test_a_very_long_literal_is_one_piece(literal):
    (result,) = mgnmt_fairseq.load(STORED).translate_messages([f"hund {literal} maus."], "de", "en")
    assert literal in result.text and Fault.TOO_LONG not in result.faults
