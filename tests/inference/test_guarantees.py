"""What translating promises, over generated text, and with models that know little or nothing."""

import random
import re
from collections import Counter
from pathlib import Path

import pytest
import torch

import mgnmt_fairseq
from mgnmt_fairseq.inference import translator as translator_module
from mgnmt_fairseq.inference.backends.pytorch import TorchBackend
from mgnmt_fairseq.inference.masking.capitals import find_names
from mgnmt_fairseq.inference.token_translator import TokenTranslator
from mgnmt_fairseq.store.external_models import ExternalModelLoader
from mgnmt_fairseq.store.model_folder import DATA_BIN, Manifest, subword_model
from mgnmt_fairseq.store.subword_files import Tokenizer, write_word_files
from mgnmt_fairseq.text.checks import loops
from mgnmt_fairseq.text.literals import literals_in, without_literals
from mgnmt_fairseq.text.subwords import PLACEHOLDER_SYMBOLS, SCHEMES
from tests.support import tiny

STORED = Path(__file__).parents[1] / "formats/1"
WORDS = ["hund", "katze", "bär", "maus", "vogel", "fisch", "löwe", "kuh", "pferd", "esel"]
SPANS = [
    *("https://a.org/b?c=1&d", "www.e.de/F", "a.b@c.org", "%s", "%1$d", "%2", "{name}", "{{n}}"),
    *("<br/>", '<img src="a.png">', "&amp;", "&#39;", "🐕", "👩\u200d🚀", "`ls`"),
]
UNSEEN = ["東京", "Привет", "ŋʃ", "→", "§"]
TEXT = [" ".join(WORDS) + ".", 'Hund Kuh kuh\'s Paris 2 30 (b) {c} <d> %s & www.e.org, "f"!'] * 5


def random_translator(folder, scheme, placeholders):
    """Untrained, so that it loops, drops and invents as no trained model would."""
    (data := folder / DATA_BIN).mkdir()
    for name in tiny.DE_EN:
        symbols = [
            *SCHEMES[scheme].learn(TEXT, 380, subword_model(data, scheme, name)),
            *placeholders,
        ]
        (data / f"dict.{name}.txt").write_text("".join(f"{symbol} 1\n" for symbol in symbols))
    write_word_files(data, tiny.DE_EN, [(line, line.swapcase()) for line in TEXT])
    source, target = (Tokenizer(data, scheme, name) for name in tiny.DE_EN)
    torch.manual_seed(0)
    network, external = tiny.mgnmt(len(source.vocabulary)), ExternalModelLoader({})
    direction = TokenTranslator(
        tiny.DE_EN, source, target, TorchBackend(folder, tiny.DE_EN, network, external)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(translator_module, "open_directions", lambda *_: {"de": direction})
        return mgnmt_fairseq.Translator(folder, "cpu", Manifest.read(STORED))


@pytest.fixture(scope="module")
def stored():
    return mgnmt_fairseq.load(STORED)


@pytest.fixture(scope="module", params=["stored", "with placeholders", "subword-nmt"])
def translate(request, stored, tmp_path_factory):
    translator, folder = stored, tmp_path_factory.mktemp("model")
    if request.param == "with placeholders":
        translator = random_translator(folder, "sentencepiece", PLACEHOLDER_SYMBOLS)
    elif request.param == "subword-nmt":
        translator = random_translator(folder, "subword-nmt", ())
    fast = request.param != "stored"
    return lambda lines, **more: translator.translate(lines, "de", "en", fast=fast, beam=2, **more)


@pytest.fixture
def chance():
    return random.Random(0)


def sentence(chance, *extras):
    words = chance.sample(WORDS, chance.randint(2, 4))
    for extra in extras:
        words.insert(chance.randint(0, len(words)), extra)
    return " ".join(words) + "."


def test_sentences_are_translated_alone_within_their_layout(translate, chance):
    pool = [sentence(chance).capitalize() for _ in range(6)]
    alone = dict(zip(pool, translate(pool), strict=True))
    layouts = [
        [chance.choice(["", "\t ", "- ", "  12. ", "a) ", "> ", "<p>"]), chance.choice(pool)]
        for _ in range(30)
    ]
    for layout in layouts:
        for _ in range(chance.randint(0, 3)):
            layout += [
                chance.choice([" ", "  ", "\t", "\n", "\r\n• ", "\t7\t"]),
                chance.choice(pool),
            ]
        layout.append(chance.choice(["", " ", "</p>"]))
    expected = ["".join(alone.get(part, part) for part in layout) for layout in layouts]
    assert translate(["".join(layout) for layout in layouts]) == expected


def test_spans_come_out_as_often_as_they_went_in(translate, chance):
    extras = [chance.choices(SPANS + UNSEEN, k=chance.choice([0, 1, 2, 3, 14])) for _ in range(40)]
    lines = [sentence(chance, *each) for each in extras]
    for line, output in zip(lines, translate(lines), strict=True):
        assert [*map(output.count, SPANS)] == [*map(line.count, SPANS)], (line, output)
        found, wanted = (Counter("".join(literals_in(each))) for each in (output, line))
        assert {**found, " ": 0} == {**wanted, " ": 0}, (line, output)
        assert [output.count(run) for run in UNSEEN] == [line.count(run) for run in UNSEEN]


def test_signs_and_brackets_are_neither_lost_nor_invented(translate, chance):
    extras = ["2 %", "$30", "a = b", "(kuh)", '"maus kuh"', "R&D", "[esel]", ">="]
    lines = ["kuh " + sentence(chance, *chance.sample(extras, 2)) for _ in range(20)]
    for line, output in zip(lines, translate(lines), strict=True):
        assert [*map(output.count, "%$=&<>{}")] == [*map(line.count, "%$=&<>{}")], (line, output)
        assert all(output.count(char) >= line.count(char) for char in '()"'), (line, output)


def test_tags_stay_paired(translate, chance):
    def tagged(depth):
        parts = [
            f"<{name}>{tagged(depth - 1)}</{name}>" if depth and chance.random() < 0.6 else word
            for name, word in zip(chance.sample("biu", 2), chance.sample(WORDS, 2), strict=True)
        ]
        return chance.choice([" ", " ", ". Die "]).join(parts)

    lines = [tagged(2) + "." for _ in range(25)]
    for line, output in zip(lines, translate(lines), strict=True):
        assert sorted(literals_in(output)) == sorted(literals_in(line))
        tags = "".join(literals_in(output))
        while (fewer := re.sub(r"<(.)></\1>", "", tags)) != tags:
            tags = fewer
        assert not tags, (line, output)


def test_tags_follow_their_words(stored):
    """The toy language swaps its first two words."""
    lines = ["<b>bär</b> vogel.", "kuh hund <b>katze</b> löwe."]
    expected = ["bird <b>bear</b>.", "dog cow <b>cat</b> lion."]
    assert stored.translate(lines, "de", "en") == expected


def test_numbers_keep_their_value(translate, chance):
    def number():
        whole = chance.randrange(10 ** chance.randint(1, 7))
        english = chance.choice([f"{whole}", f"{whole:,}", f"{whole:,}.{chance.randrange(100)}"])
        return english.translate(str.maketrans(",.", ".,")), english

    numbers = [[number() for _ in range(chance.randint(1, 3))] for _ in range(30)]
    lines = ["kuh " + sentence(chance, *(f"{de} maus" for de, _ in each)) for each in numbers]
    for each, output in zip(numbers, translate(lines), strict=True):
        assert sorted(re.findall(r"\d(?:[\d.,]*\d)?", output)) == sorted(en for _, en in each)


def test_versions_and_times_keep_their_form(stored):
    lines = ["dog version 3.10 cat 2.5 kg.", "dog 9.30 a.m. cat 1,000."]
    outputs = stored.translate(lines, "en", "de")
    found = [sorted(re.findall(r"\d[\d.,]*\d", output)) for output in outputs]
    assert found == [["2,5", "3.10"], ["1.000", "9.30"]]


def test_unseen_names_are_copied(translate, chance):
    def name():
        syllables = (chance.choice("kdfglmpv") + chance.choice("aiou") for _ in range(3))
        return "".join(syllables).capitalize()

    names = [chance.choice([name(), f"{name()} {name()}", f"{name()}-{name()}"]) for _ in range(30)]
    outputs = translate([sentence(chance, each) for each in names])
    assert [each for each, output in zip(names, outputs, strict=True) if each not in output] == []


def test_capitals_and_title_case_translate_as_ordinary_text(translate, chance):
    lines = [sentence(chance).capitalize() for _ in range(12)]
    ordinary = translate(lines)
    assert translate([line.upper() for line in lines]) == [line.upper() for line in ordinary]
    for output, plain in zip(translate([line.title() for line in lines]), ordinary, strict=True):
        assert output.lower() == plain.lower()


def test_invisible_characters_and_apostrophes_change_nothing(translate, chance):
    lines = [sentence(chance, "kuh's") for _ in range(10)]
    strays = ["", "", "", "\xad", "\u200b"]
    untidy = ["".join(char + chance.choice(strays) for char in line) for line in lines]
    assert translate([line.replace("'", "\u2019") for line in untidy]) == translate(lines)


def test_a_line_without_words_comes_back_as_it_is(translate, chance):
    bits = [*"0123456789?*-.,:> \t€", "🎉", "<br>", "%s", "00:00:01,000 --> 00:00:03,000"]
    lines = ["".join(chance.choices(bits, k=chance.randint(0, 8))) for _ in range(200)]
    lines = [line for line in lines if not re.search(r"\d%", line)]
    assert translate(lines) == lines


def test_no_loop_comes_out(translate, chance, caplog):
    lines = [*WORDS, *(sentence(chance) for _ in range(20)), "kuh, kuh, kuh, kuh."]
    outputs = translate(lines, first_line=101)
    assert not any(map(loops, map(without_literals, outputs), lines))
    assert all(outputs) and not re.search(r"\b(\w+)( \1\b){2}", "\n".join(outputs[:-1]))
    assert all(re.match(r"line 1\d\d: ", message) for message in caplog.messages)


def test_glossary_terms_come_out_as_given(translate, chance):
    glossary = {"nashorn": "RhinoTM", "großes nashorn": "big one", "IT": "I.T.", "c++": "C++"}
    glossary |= {"R&D": "F&E", "kuh (rot)": "ruby"}
    given = [*glossary.items(), ("Nashorn", "RhinoTM"), ("nashorns", None), ("it", None)]
    terms = chance.choices(given, k=25)
    outputs = translate([sentence(chance, term) for term, _ in terms], glossary=glossary)
    for (_, wanted), output in zip(terms, outputs, strict=True):
        assert [each for each in glossary.values() if each in output] == [wanted] * bool(wanted)
    glossary["nashorn"] = "Rhino2"  # the translator keeps a glossary, but not past a change
    assert "Rhino2" in translate(["hund nashorn katze."], glossary=glossary)[0]


def test_a_model_without_a_word_list_is_asked_whether_it_knows_a_word(stored, monkeypatch):
    """Its subwords alone would take a known word of many short ones for a name."""
    language = stored.sentence_translator("de", {}).masker.source
    monkeypatch.setattr(language, "usual_form", lambda word: None)
    assert list(find_names("kuh Pferd maus Kolamuvi", language, True)) == [(15, 23)]
