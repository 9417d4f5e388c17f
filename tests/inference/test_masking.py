"""What a model is shown of a sentence, and how its output is put together again."""

# ruff: noqa: RUF001
from functools import cache
from string import ascii_letters

import numpy as np
import pytest

from mgnmt_fairseq.inference.glossary import Glossary
from mgnmt_fairseq.inference.lexicon import lexicon_file, ordinary_words
from mgnmt_fairseq.inference.masking import Masker
from mgnmt_fairseq.inference.masking.casing import with_source_initial
from mgnmt_fairseq.inference.masking.restoring import Fault, faults, mended, restored
from mgnmt_fairseq.inference.masking.untranslated import Output, most_translated
from mgnmt_fairseq.inference.source_language import SourceLanguage
from mgnmt_fairseq.inference.token_translator import TokenTranslator
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.store.model_folder import DATA_BIN, subword_model
from mgnmt_fairseq.store.subword_files import Tokenizer
from mgnmt_fairseq.text.subwords import SLOT, SLOTS, SentencePiece

ENGLISH = 'the brown dog and Mr president of a team run in water: 2, (one\'s) "quiz" - see? $5 &.'
TEXTS = {
    "en": ENGLISH,
    "de": "heute sieht der Herr Präsident mit einem roten Ball ein Spiel an der Straße.",
    "ru": "собака и кошка видят в доме большой мяч, а человек открывает окно.",
    "zh": "请 打开 设备 的 设置 页面 然后 连接 网络 我们 可以 使用 这个 应用 程序。",
    "ko": "설정을 열고 장치를 네트워크에 연결한 다음 이 앱을 사용하세요.",
}


@pytest.fixture(scope="module")
def masker(tmp_path_factory):
    @cache
    def masker(language):
        (data := tmp_path_factory.mktemp(language) / DATA_BIN).mkdir()
        lines = [TEXTS[language], ENGLISH, ascii_letters]
        symbols = SentencePiece.learn(lines, 600, subword_model(data, "sentencepiece", language))
        (data / f"dict.{language}.txt").write_text("".join(f"{each} 1\n" for each in symbols))
        words = ordinary_words([(TEXTS[language], "")], [], language)
        lexicon_file(data, language).write_text("\n".join(words))
        lexicon_file(data, "fr").write_text("voir\nchien\nbrun")
        sides = [Tokenizer(data, "sentencepiece", language)] * 2
        tokens = TokenTranslator(Direction(language, "fr"), *sides, None)
        return Masker(SourceLanguage(tokens), "fr", Glossary([("设备", "unit")], language))

    return masker


@pytest.fixture
def mask(masker):
    return lambda language, *arguments: masker(language).mask(*arguments)


@pytest.mark.parametrize(
    ("language", "sentence", "shown", "copied"),
    [
        ("en", "Mr Brown and Mr President see O'Neil.", "Mr _ and Mr President see _.", 2),
        ("en", "Waters run in NATO and Ada van Dijk.", "Waters run in _ and _.", 2),
        ("en", "THE DOG OF OKONKWO", "The dog of _", 1),
        ("en", "The Brown Dog in Team A", "The brown dog in team A", 0),
        ("en", "see a BROWN dog in RX-V437", "see a brown dog in _", 1),
        ("en", "see <b>2</b> dogs 🐕, run", "see 2 dogs, run", 0),
        ("en", "see a.txt in /etc/x, {a}:{b} and 5 €", "see _ in _, _ and _", 4),
        ("de", "Herr Präsident, Ada sieht Leipzig.", "Herr Präsident, _ sieht _.", 2),
        ("de", "Ein roter Kakadu mit gelbem Filz.", "Ein roter Kakadu mit gelbem Filz.", 0),
        ("de", "Heute sieht Spielstraße und Teilung.", "Heute sieht Spielstraße und Teilung.", 0),
        ("de", "DER BALL AN DER STRASSE", "Der Ball an der Straße", 0),
        ("de", "Heute sieht Prof. Dr. Ball ein Spiel.", "Heute sieht _ ein Spiel.", 1),
        ("de", "Herr Ball sieht Okonkwo & Ada.", "Herr _ sieht _.", 2),
        ("en", "see R&D in C++, Ctrl+S in docs/a.md", "see _ in _, _ in _", 4),
        ("en", "see 5(2)(b) in 1999–2001 of -1.5 °C", "see _ in _ of _", 3),
        ("en", "see (COM(2000) 77 - C5-0121/2000 in 2000/50 (CNS))", "see (_ in _)", 2),
        ("en", "see (C5-0100/2000 - 1999/0070(COD))", "see (_)", 1),
        ("en", "see Mr Okonkwo (A5-0115/2000)", "see Mr _ (_)", 2),
        ("en", 'see _a dog_ in [water](a "b") [run][1]', "see a dog in water run", 0),
        ("en", "see <a@b.org> in '%s'", "see _ in _", 2),
        ("de", "z. B. Okonkwo sieht J. K. Ada.", "z. B. _ sieht _.", 2),
        ("en", "dog&team", "dog&team", 0),
        ("en", "R&un dog", "Run dog", 0),
        ("ru", "соба\u0301ка видит", "собака видит", 0),
        ("ru", "собака видит Google Maps и 東京", "собака видит _ и _", 2),
        ("zh", "请打开设备的Zigbee页面", "请打开_的_页面", 2),
        ("ko", "Zigbee를 사용하세요.", "_를 사용하세요.", 1),
    ],
)
def test_the_model_is_shown_ordinary_text(mask, language, sentence, shown, copied):
    masked = mask(language, sentence)
    assert (SLOT.sub("_", masked.text), len(masked.fills)) == (shown, copied)


def with_slots(text):
    return text.format(*SLOTS)


@pytest.mark.parametrize(
    ("sentence", "output", "finished"),
    [
        ("see (Okonkwo) in $1,500.5", "voir ( {0}) à $ {1}.", "voir (Okonkwo) à $1\u202f500,5"),
        ("the dog of Okonkwo?", "le chien d' {0}.", "le chien d'Okonkwo?"),
        ("see www.a.org/b.", "voir {0}-Seite.", "voir www.a.org/b -Seite."),
        ("see -1 and 100.5", "voir {0} {1}", "voir -1, 100,5"),
        ("see 1-2.5 kg in 3 m²", "voir {0} à {1}", "voir 1-2,5 kg à 3 m²"),
        (
            "see 10<sup>2</sup> in <b>1</b>234",
            "voir {0} à {1}",
            "voir 10<sup>2</sup> à <b>1</b>234",
        ),
        ("see %s.", "看 {0}了。", "看%s了。"),
        ("THE DOG OF %s.", "le chien de {0}.", "LE CHIEN DE %s."),
        ("The Dog of a Team", "le chien de la bande.", "Le Chien de la Bande"),
        ("see the <i>brown</i> dog.", "voir le chien brun.", "voir le chien <i>brun</i>."),
        ("see the brown DOG TEAM.", "voir un brun gros chien.", "voir un brun GROS CHIEN."),
    ],
)
def test_an_output_gets_its_spaces_case_and_marks(mask, sentence, output, finished):
    def align(text):
        return np.eye(5)[[0, 1, 3, 2, 4]] if "<i>" in sentence else np.eye(6)

    assert restored(with_slots(output), mask("en", sentence), "fr", align) == finished


@pytest.mark.parametrize(
    ("output", "fault", "repaired"),
    [
        ("voir {0} et {0} {1}.", Fault.INVENTED, "voir {0} et {1}."),
        ("voir {0} %d {1}.", Fault.INVENTED, "voir {0} {1}."),
        ("voir {0} et 7 {1}.", Fault.NUMBERS, "voir {0} et {1}."),
        ("voir {0} chien. {1}", Fault.LATE, "voir {0} chien {1}."),
        ("voir {0} et et et {1}.", Fault.LOOP, "voir {0} et {1}."),
        ("voir {0} &amps {1}.", Fault.PUNCTUATION, "voir {0} {1}."),
        ('voir "{0} (et {1}.', Fault.PUNCTUATION, "voir {0} et {1}."),
        (
            "groupe de personnes assises dans une grande ville avec {0} et {1}.",
            Fault.RUNAWAY,
            "see {0} and {1}.",
        ),
        ("?", Fault.EMPTY, "see {0} and {1}."),
    ],
)
def test_a_faulty_output_is_recognised_and_mended(mask, output, fault, repaired):
    masked = mask("en", "see %s and 47.11.")
    assert fault in faults(with_slots(output), masked)
    assert mended(with_slots(output), masked) == with_slots(repaired)
    assert not faults(with_slots(repaired), masked)


@pytest.mark.parametrize(
    ("output", "is_sound"),
    [
        ("voir «le chien» (2 $).", True),
        ("voir le chien (2 $).", False),
        ('voir "le chien" 2 $.', False),
        ('voir "le chien" (2 €).', False),
    ],
)
def test_quotations_brackets_and_currencies_must_be_kept(mask, output, is_sound):
    assert faults(output, mask("en", 'see "the dog" ($2).')) == [Fault.PUNCTUATION] * (not is_sound)


def test_a_second_search_is_shown_no_punctuation_that_it_could_lose(mask):
    masked = mask("en", '"see" dog & team ($2)', True)
    assert masked.text == with_slots("see dog and team {0}")
    output = with_slots("voir chien et bande {0}")
    assert restored(output, masked, "fr", lambda _: np.eye(5)) == '"voir" chien et bande ($2)'


@pytest.mark.parametrize(
    ("rival", "score", "winner"),
    [("chien brun", -1.05, 1), ("chien brun", -1.5, 0), ("chien brouwn", -1.05, 0)],
)
def test_a_near_rival_wins_if_it_translates_a_word(masker, rival, score, winner):
    outputs = iter([Output(0, "chien brown", -1.0), Output(1, rival, score)])
    best, *_ = most_translated(outputs, "brown dog", masker("en").source)
    assert best.rank == winner


@pytest.mark.parametrize(
    ("source", "output", "finished"),
    [("Dog", "chien", "Chien"), ("brown dog", "Chien brun", "chien brun"), ("a", "Ada", "Ada")],
)
def test_an_output_starts_in_its_sources_case(masker, source, output, finished):
    assert with_source_initial(output, source, "fr", masker("en").source.target_form) == finished
