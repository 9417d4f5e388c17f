"""What a model is shown of a sentence, and how its output is put together again."""

# ruff: noqa: RUF001
from functools import cache
from string import ascii_letters

import numpy as np
import pytest

from mgnmt_fairseq.inference.glossary import Glossary
from mgnmt_fairseq.inference.masking.language import Language
from mgnmt_fairseq.inference.masking.masker import Masker
from mgnmt_fairseq.inference.masking.restoring import restored, tidied
from mgnmt_fairseq.store.folders import write_record
from mgnmt_fairseq.store.model_folder import subword_model
from mgnmt_fairseq.store.subword_files import Tokenizer, word_files
from mgnmt_fairseq.text.checks import Fault
from mgnmt_fairseq.text.conventions import Conventions
from mgnmt_fairseq.text.messages import written
from mgnmt_fairseq.text.subwords import PLACEHOLDER, PLACEHOLDERS, SentencePiece
from mgnmt_fairseq.text.words import ordinary_words, with_source_initial

ENGLISH = (
    'the brown dog and or Mr president of a team run in water: 2, (one\'s) "quiz" - see? $5 &.'
)
TEXTS = {
    "fr": "voir le chien brun",
    "he": 'הכלב של צה"ל בבית גדול',
    "hi": "क्या धीरे और या में।",
    "en": ENGLISH,
    "de": "heute sieht der Herr Präsident mit einem roten Ball ein Spiel am an der Straße.",
    "ru": "собака и кошка видят в доме большой мяч, а человек открывает окно.",
    "zh": "请， 打开 设备 的 设置 页面 然后 连接 网络 我们 可以 使用 这个 应用 程序。",
    "ko": "설정을 열고 장치를 네트워크에 연결한 다음 이 앱을 사용하세요.",
}


@pytest.fixture(scope="module")
def language(tmp_path_factory):
    @cache
    def language(name, **conventions):
        data = tmp_path_factory.mktemp(name)
        lines = [TEXTS[name], ENGLISH, ascii_letters, "/0123456789"]
        symbols = SentencePiece.learn(lines, 600, subword_model(data, "sentencepiece", name))
        (data / f"dict.{name}.txt").write_text("".join(f"{each} 1\n" for each in symbols))
        words, record = word_files(data, name)
        words.write_text("\n".join(ordinary_words([(TEXTS[name], "")], [], name)))
        write_record(record, Conventions(**conventions))
        return Language(Tokenizer(data, "sentencepiece", name))

    return language


@pytest.fixture
def french(language):
    return language("fr", quotes=("« ", " »"))


@pytest.fixture
def mask(language, french):
    def mask(name, sentence, strict=False, target=french):
        glossary = Glossary([("设备", "unit")], name)
        return Masker(language(name), target, glossary).mask((sentence,), strict)

    return mask


def finish(output, masked, target, owed):
    return restored(tidied(output, masked, target), masked, target, owed)


def shown(masked):
    """The masked text, with what each placeholder stands for between angle brackets."""
    texts = (written(each.parts) for each in masked.placeholders)
    return PLACEHOLDER.sub(lambda _: f"⟨{next(texts)}⟩", masked.text)


@pytest.mark.parametrize(
    ("name", "marked"),
    [
        ("en", "see ⟨:name⟩, ⟨%name%⟩ and ⟨__item__⟩ (⟨$t(book)⟩)."),
        ("en", "see ⟨%'d⟩ in ⟨%B⟩ and ⟨[X12X]⟩ or ⟨[[page]]⟩?"),
        ("en", "run ⟨-v --dry-run⟩ in ⟨~/.bashrc⟩, ⟨*.txt⟩ and ⟨/etc⟩."),
        ("en", "see ⟨:ref:`a b`⟩ and ⟨`a <b>`_⟩ in ⟨|sub|⟩"),
        ("en", "see ⟨#grünerpark⟩ of ⟨@a@b.org⟩ in ⟨:smile:⟩ and ⟨:-)⟩"),
        ("en", 'see ⟨f(x)⟩ (in ⟨a[0]⟩) and "⟨key=value⟩" or ⟨<file>⟩.'),
        ("en", "see ⟨0.85.x⟩ and ⟨192.168.178.100⟩ or ⟨3.10⟩ in ⟨1,2,3⟩"),
        ("en", "see ⟨5 mg/ml⟩ or ⟨2 g⟩ and ⟨–5 °C⟩ of ⟨≥ 10 IU⟩ in ⟨mg/kg⟩"),
        ("en", "see ⟨3:30 am⟩ and ⟨120/80 mmHg⟩ or ⟨5–10 µg/m²/day⟩"),
        ("en", "see ⟨(030) 123 456⟩ or ⟨6'2\"⟩ and ⟨5, 10 mg / kg⟩ in ⟨5 mg/2 ml⟩"),
        ("en", "see ⟨<%= a dog %>⟩ or ⟨$(run dog)⟩ and ⟨\\run{dog}⟩ in...the ⟨M&auml;nner⟩"),
        ("en", "see ⟨+49 170 123 456⟩ or ⟨DE89 3704 0044 0532⟩."),
        ("en", "see 2 dogs and/or the dog's well-known team, e.g. a 5-year-old dog(s)."),
        ("en", "see the ⟨MP3⟩-dog and the ⟨{name}⟩-team of ⟨COVID-19⟩"),
        ("de", "Heute sieht ⟨116 117⟩ am ⟨12. 7. 1993⟩ z.B. ein Spiel."),
        ("zh", "请打开⟨~/.bashrc⟩，使用⟨-v⟩连接⟨5 mg/ml⟩网络"),
        ("ko", "⟨--force⟩를 사용하세요 ⟨#설정⟩"),
        ("he", 'הכלב של צה"ל ב-⟨API⟩ ב-5 של ⟨#כלב_גדול⟩'),
        ("hi", "क्या, धीरे-धीरे और/या ⟨5 mg⟩ में ⟨%s⟩।"),
    ],
)
def test_whatever_is_no_word_is_copied_whole(mask, name, marked):
    assert shown(mask(name, marked.replace("⟨", "").replace("⟩", ""))) == marked


@pytest.mark.parametrize(
    ("name", "sentence", "marked"),
    [
        ("en", "see .5 mg and Ada 2.5 mg", "see ⟨0,5 mg⟩ and ⟨Ada⟩ ⟨2,5 mg⟩"),
        ("en", "see 1.250 dogs in 3.5 hours", "see ⟨1,250⟩ dogs in ⟨3,5⟩ hours"),
        ("en", "see 9.30 pm and $1,000", "see ⟨9.30 pm⟩ and ⟨$1\u202f000⟩"),
        (
            "de",
            "sieht 1.500,5 mit 1.000.000.000",
            "sieht ⟨1\u202f500,5⟩ mit ⟨1\u202f000\u202f000\u202f000⟩",
        ),
        ("de", "sieht 192.168.178.100 mit 3.10", "sieht ⟨192.168.178.100⟩ mit ⟨3.10⟩"),
    ],
)
def test_separators_change_only_in_a_quantity(mask, name, sentence, marked):
    assert shown(mask(name, sentence)) == marked


def test_a_short_word_that_the_corpus_translates_is_no_unit(language, french):
    masker = Masker(
        language("en", not_units=("s", " h"), word_shapes=("0a",)), french, Glossary([], "en")
    )
    assert shown(masker.mask(("see the 20s, 2 h and 5 s",))) == "see the 20s, 2 h and ⟨5 s⟩"


@pytest.mark.parametrize(
    ("name", "sentence", "text", "copied"),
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
        ("en", "see [b]a dog[/b] in [X0X]the water[X8X]", "see a dog in the water", 0),
        ("en", "see <a@b.org> in '%s'", 'see _ in "_"', 2),
        ("de", "z. B. Okonkwo sieht J. K. Ada.", "z. B. _ sieht _.", 2),
        ("en", "dog&team", "_", 1),
        ("en", "R&un dog", "Run dog", 0),
        ("ru", "соба\u0301ка видит", "собака видит", 0),
        ("ru", "собака видит Google Maps и 東京", "собака видит _ и _", 2),
        ("zh", "请打开设备的Zigbee页面", "请打开_的_页面", 2),
        ("ko", "Zigbee를 사용하세요.", "_를 사용하세요.", 1),
    ],
)
def test_the_model_is_shown_ordinary_text(mask, name, sentence, text, copied):
    masked = mask(name, sentence)
    assert (PLACEHOLDER.sub("_", masked.text), len(masked.placeholders)) == (text, copied)


def with_placeholders(text):
    return text.format(*PLACEHOLDERS)


@pytest.mark.parametrize(
    ("sentence", "output", "finished"),
    [
        ("see (Okonkwo) in $1,500.5", "voir ( {0}) à {1}.", "voir (Okonkwo) à $1\u202f500,5"),
        ("the dog of Okonkwo?", "le chien d' {0}.", "le chien d'Okonkwo?"),
        ("see www.a.org/b.", "voir {0}-Seite.", "voir www.a.org/b -Seite."),
        ("see -1 and 100.5%", "voir {0} {1}", "voir -1, 100,5%"),
        ("see 1-2.5 kg in 3 m²", "voir {0} à {1}", "voir 1-2,5 kg à 3 m²"),
        (
            "see 10<sup>2</sup> in <b>1</b>234",
            "voir {0} à {1}",
            "voir 10<sup>2</sup> à <b>1</b>234",
        ),
        ("see %s.", "看 {0}了。", "看%s了。"),
        ("THE DOG OF %s.", "le chien de {0}.", "LE CHIEN DE %s."),
        ('see "%s".', 'voir « {0}".', "voir « %s »."),
        ("see 'the dog'", 'voir„le chien"', "voir « le chien »"),
        ("“see the dog.", "voir le chien.", "« voir le chien."),
        ("see the dog.”", "voir le chien.", "voir le chien. »"),
        ("see the <i>brown</i> dog.", "voir le chien brun.", "voir le chien <i>brun</i>."),
        ("see the brown DOG TEAM.", "voir un brun gros chien.", "voir un brun GROS CHIEN."),
    ],
)
def test_an_output_gets_its_spaces_case_and_tags(mask, french, sentence, output, finished):
    owed = np.eye(5)[[0, 1, 3, 2, 4]] if "<i>" in sentence else np.eye(6)
    assert finish(with_placeholders(output), mask("en", sentence), french, owed) == (finished,)


@pytest.mark.parametrize(
    ("output", "fault", "repaired"),
    [
        ("voir {0} et {0} {1}.", Fault.INVENTED, "voir {0} et {1}."),
        ("voir {0} %d {1}.", Fault.INVENTED, "voir {0} {1}."),
        ("voir {0} et 7 {1}.", Fault.NUMBERS, "voir {0} et {1}."),
        ("voir {0} chien. {1}", Fault.LATE, "voir {0} chien {1}."),
        ("voir {0} et et et {1}.", Fault.LOOP, "voir {0} et {1}."),
        ("voir {0} &amps {1}.", Fault.SIGNS, "voir {0} {1}."),
        ('voir "{0} (et {1}.', Fault.UNPAIRED, "voir {0} et {1}."),
        (
            "groupe de personnes assises dans une grande ville avec {0} et {1}.",
            Fault.RUNAWAY,
            None,
        ),
        ("?", Fault.EMPTY, None),
    ],
)
def test_a_faulty_output_is_recognised_and_mended(mask, output, fault, repaired):
    checker, output = mask("en", "see %s and 47.11.").checker, with_placeholders(output)
    assert fault in checker.faults(output)
    assert checker.mended(output) == (repaired and with_placeholders(repaired))
    assert not repaired or not checker.faults(checker.mended(output))


@pytest.mark.parametrize(
    ("output", "faults"),
    [
        ("voir «le chien» (2 $).", []),
        ("voir le chien (2 $).", [Fault.PAIRS]),
        ('voir "le chien" 2 $.', [Fault.PAIRS]),
        ('voir "le chien" (2 €).', [Fault.SIGNS]),
    ],
)
def test_quotations_brackets_and_currencies_must_be_kept(mask, output, faults):
    assert mask("en", 'see "the dog" (2, $).').checker.faults(output) == faults


def test_a_second_search_is_shown_no_punctuation_that_it_could_lose(mask, french):
    masked = mask("en", '"see" dog & team ($2)', True)
    assert masked.text == with_placeholders("see dog and team {0}")
    output = with_placeholders("voir chien et bande {0}")
    assert finish(output, masked, french, np.eye(5)) == ("« voir » chien et bande ($2)",)


@pytest.mark.parametrize(
    ("title_case", "finished"), [(True, "Le Chien Brun"), (False, "Le chien brun")]
)
def test_title_case_comes_back_only_if_the_target_uses_it(mask, language, title_case, finished):
    target = language("fr", title_case=title_case)
    assert finish("Le chien brun", mask("en", "The Brown Dog", target=target), target, None) == (
        finished,
    )


@pytest.mark.parametrize(
    ("source", "output", "finished"),
    [("Dog", "chien", "Chien"), ("brown dog", "Chien brun", "chien brun"), ("a", "Ada", "Ada")],
)
def test_an_output_starts_in_its_sources_case(french, source, output, finished):
    assert with_source_initial(output, source, "fr", french.usual_form) == finished
