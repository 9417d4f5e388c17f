"""Spoilt corpora are refused or thinned out, and sound ones are left alone."""

import json
import logging

import pytest

from mgnmt_fairseq.prepare.checks import garbling
from mgnmt_fairseq.prepare.clean_text import write_clean_text
from mgnmt_fairseq.prepare.sources import Sources, digest
from mgnmt_fairseq.text.cleaning import clean
from mgnmt_fairseq.text.files import read_lines
from tests.support.corpus_files import plain_tsv, write_tree, zipped
from tests.support.made_up_text import corpus, lexicon


def shifted(pairs, start, stop=None):
    stop = stop or len(pairs)
    return [(x, pairs[n - 1][1] if start <= n < stop else y) for n, (x, y) in enumerate(pairs)]


def swapped(pairs):
    return [pair[::-1] for pair in pairs]


@pytest.fixture
def prepare(tmp_path_factory):
    def run(*train, valid=None, mono=None, langs="de,en", **options):
        folder = tmp_path_factory.mktemp("checks")

        def write(name, rows):
            (folder / name).write_text("".join("\t".join(row) + "\n" for row in rows), "utf-8")
            return folder / name

        sources = Sources.find(
            langs,
            [write(f"corpus{n}", pairs) for n, pairs in enumerate(train)],
            valid=[write("dev", valid)] if valid else [],
            mono=[("de", write("news", zip(mono)))] if mono else [],
            **options,
        )
        run.account = "\n".join(write_clean_text(sources, folder / "text"))
        run.folder = folder / "text"
        return [
            list(
                zip(
                    *(read_lines(run.folder / f"{split}.{n}") for n in langs.split(",")),
                    strict=True,
                )
            )
            for split in ("train", "valid")
        ]

    return run


PAIRS, OTHERS, VALID = corpus(), corpus(100, seed=1), corpus(10, seed=2)
FRENCH = corpus(100, ("fr", "en"), seed=3)


def test_sound_text_is_kept_whole_and_in_silence(prepare, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("mgnmt_fairseq"), "level", logging.WARNING)
    by_length = sorted(OTHERS, key=lambda pair: len(pair[0]))
    mono = [x for x, _ in corpus(100, seed=4)]
    assert prepare(PAIRS, by_length, valid=VALID, mono=mono) == [PAIRS + by_length, VALID]
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert sorted(path.stem for path in prepare.folder.iterdir()) == [
        "mono",
        "train",
        "train",
        "valid",
        "valid",
    ]


def test_close_languages_may_share_whole_sentences(prepare):
    differing = dict(zip(lexicon("de")[10::10], lexicon("en")[10::10], strict=True))
    pairs = [(x, " ".join(differing.get(w, w) for w in x[:-1].split()) + ".") for x, _ in PAIRS]
    assert sum(x == y for x, y in pairs) > 100
    assert prepare(pairs, valid=[("a", "b")])[0] == pairs


@pytest.mark.parametrize("langs", ["ru,en", "src,tgt", "uz,en"])
def test_a_script_that_the_code_does_not_suggest_is_no_swap(prepare, langs):
    pairs = corpus(60, ("ru", "en"))
    assert prepare(pairs, valid=[("a", "b")], langs=langs)[0] == pairs


def test_varieties_of_one_language_may_be_alike(prepare):
    pairs = [(x, x) for x, _ in PAIRS]
    assert prepare(pairs, valid=[("a", "b")], langs="de,de-simple")[0] == pairs


@pytest.mark.parametrize("start", [0, 150, 330])
def test_a_shift_is_refused_with_its_line(prepare, start):
    with pytest.raises(
        ValueError, match=r"do not correspond from about line \d+ on.*--insist"
    ) as error:
        prepare(shifted(PAIRS, start))
    assert abs(int(str(error.value).split("line ")[1].split()[0]) - start) <= 5


def test_a_stretch_that_recovers_is_left_out(prepare):
    train, _ = prepare(shifted(PAIRS, 100, 160), valid=VALID)
    assert len(set(train) - set(PAIRS)) <= 5
    assert len(train) >= 330


SPOILT = {
    "corpus1 should be de, but much of it is what .*corpus0 has as en": (
        [PAIRS, swapped(OTHERS)],
        {},
    ),
    "de side of .*corpus1 is not in the language .* as de, nor as en": ([PAIRS, FRENCH], {}),
    "dev should be de": ([PAIRS], {"valid": swapped(VALID)}),
    "dev: the sides do not correspond": ([PAIRS], {"valid": shifted(OTHERS, 0)}),
    "news should be de": ([PAIRS], {"mono": [y for _, y in OTHERS]}),
    "news is not in the language": ([PAIRS], {"mono": [x for x, _ in FRENCH]}),
    "news is garbled": ([PAIRS], {"mono": [f"fÃ¼r {x}" for x, _ in OTHERS]}),
    "has the same text as de and as en": ([[(y, y) for _, y in PAIRS]], {}),
    "has the same language as de and as en": (
        [[(y, y.partition(" ")[2]) for _, y in corpus(600)]],
        {"keep_all_pairs": True},
    ),
    "100 of 500 pairs are partly or wholly in the wrong language, the first on line 401": (
        [PAIRS + swapped(OTHERS)],
        {},
    ),
    "has ru and en swapped": ([corpus(10, ("en", "ru"))], {"langs": "ru,en"}),
}


@pytest.mark.parametrize("message", SPOILT)
def test_spoilt_text_is_refused_unless_the_user_insists(prepare, message):
    train, options = SPOILT[message]
    with pytest.raises(ValueError, match=message):
        prepare(*train, **options)
    kept, valid = prepare(*train, **options, insist=True)
    assert set(kept + valid) >= {pair for pairs in train for pair in pairs}


def test_single_bad_pairs_are_left_out_and_listed(prepare):
    bad = {
        "untranslated": (OTHERS[0][1], OTHERS[0][1]),
        "partly or wholly in the wrong language": OTHERS[1][::-1],
        "far longer on one side": (" ".join(x for x, _ in OTHERS[2:9]), OTHERS[2][1]),
        "markup alone": ("<CHAPTER ID=2>", "<CHAPTER ID=2>"),
    }
    pairs = [*PAIRS[:10], *bad.values(), *PAIRS[10:]]
    assert prepare(pairs, valid=VALID)[0] == PAIRS
    listed = [json.loads(line) for line in read_lines(prepare.folder / "left-out.jsonl")]
    assert [(r["line"], r["reason"], tuple(r["translation"].values())) for r in listed] == [
        (line, *each) for line, each in enumerate(bad.items(), 11)
    ]
    assert all(f"skipped 1 {reason}" in prepare.account for reason in bad)
    assert prepare(pairs, valid=VALID, keep_all_pairs=True)[0] == pairs


def test_repeats_neither_fill_valid_nor_take_other_pairs_out_of_training(prepare):
    pairs = PAIRS + [("Hier klicken", "Click here")] * 3000 + PAIRS[:100] * 2
    pairs += [(f"Ja {n}", "Yes") for n in range(100)]
    train, valid = prepare(pairs)
    assert len(set(valid)) == len(valid) == 36
    assert set(valid) <= set(PAIRS[100:])
    assert set(train) == set(pairs) - set(valid)
    assert train.count(("Hier klicken", "Click here")) == 20
    assert "3,199 of 3,700 pairs are duplicates" in prepare.account


def test_the_repeats_of_interface_strings_stay(prepare):
    pairs = PAIRS + OTHERS[:4] * 40
    assert prepare(pairs, valid=VALID)[0] == pairs


def test_a_corpus_given_many_times_over_loses_a_twentieth(prepare):
    train, valid = prepare(PAIRS * 8)
    assert (len(set(train)), len(set(valid))) == (380, 20)


def test_text_is_checked_even_in_a_prepared_folder_unless_it_is_declared_exact(prepare):
    pairs = shifted(PAIRS, 0)
    prepare(PAIRS)
    for side, language in enumerate(("de", "en")):
        text = "".join(pair[side] + "\n" for pair in pairs)
        (prepare.folder / f"train.{language}").write_text(text, "utf-8")
    (prepare.folder.parent / "prepared.json").touch()
    own = [[prepare.folder / split] for split in ("train", "valid")]
    with pytest.raises(ValueError, match="the sides do not correspond"):
        write_clean_text(Sources.find("de,en", *own), prepare.folder / "refused")
    write_clean_text(Sources.find("de,en", *own, exact_pairs=True), prepare.folder / "exact")
    assert list(read_lines(prepare.folder / "exact/train.de")) == [x for x, _ in pairs]


def test_only_the_options_that_are_given_enter_a_folders_identity(tmp_path):
    (tmp_path / "x").write_text("a\tb\n")
    plain = Sources.find("de,en", [tmp_path / "x"]).identity()
    assert set(plain) == {
        "--langs",
        "--encoding",
        "--subwords",
        "--vocabulary",
        "--vocab-size",
        "--train",
    }
    assert Sources.find("de,en", [tmp_path / "x#de=2,en=1"]).identity() != plain
    assert Sources.find("de,en", [tmp_path / "x"], keep_all_pairs=True).identity() != plain


def test_no_held_out_sentence_has_a_twin_in_training(prepare):
    twins = [(x[:-1].upper(), f"{y[:-1]} !") for x, y in PAIRS]
    train, valid = prepare(PAIRS + twins, mono=[x.title() for x, _ in PAIRS])
    assert (len(valid), len(train)) == (40, 800 - 2 * len({x.lower().strip(".") for x, _ in valid}))
    held = {x.lower().strip(".") for x, _ in valid}
    seen = [*(x for x, _ in train), *read_lines(prepare.folder / "mono.de")]
    assert held.isdisjoint(x.lower().strip(".") for x in seen)


SENTENCES = [
    *("Die Tür öffnet sich.", "Дверь открывается.", "الباب مفتوح الآن", "Άνοιξε την πόρτα."),
    *("दरवाज़ा खुला है।", "门是开着的。", "הדלת פתוחה עכשיו", "በሩ ክፍት ነው።", "Drzwi są już zamknięte."),
]


@pytest.mark.parametrize("sentence", SENTENCES)
@pytest.mark.parametrize("encoding", ["cp1252", "latin-1"])
def test_garbled_text_is_noticed_in_any_script(sentence, encoding):
    garbled = clean(sentence.encode().decode(encoding, "replace"))
    assert list(garbling("x", [garbled] * 5))
    assert not list(garbling("x", [sentence] * 5))


def test_a_folder_gets_totals_and_leaves_out_a_file_of_another_language(tmp_path, caplog):
    files = {f"{n}.tsv": plain_tsv(PAIRS[n::4]) for n in range(4)}
    files |= {"stray.tsv": plain_tsv(FRENCH[:60]), "logo.png": ""}
    news = {name: plain_tsv((x,) for x, _ in each) for name, each in (("a", OTHERS), ("b", FRENCH))}
    folder, mono = write_tree(tmp_path / "pairs", files), write_tree(tmp_path / "news", news)
    with caplog.at_level(logging.INFO, "mgnmt_fairseq.text"):
        account = write_clean_text(
            Sources.find("de,en", [folder], mono=[("de", mono)]), tmp_path / "text"
        )
    assert account[:2] == [
        f"train pairs in {folder} (5 files): read 460, kept 380; skipped 20 held out as valid, "
        "or repeating it; skipped 60 in a file that is garbled or in another language; "
        "passed over 1 file of other kinds",
        f"de lines in {mono} (2 files): read 200, kept 100; "
        "skipped 100 in a file that is garbled or in another language",
    ]
    assert {record.levelname for record in caplog.records} == {"WARNING"}
    records = [json.loads(line) for line in read_lines(tmp_path / "text/files.jsonl")]
    assert [record.get("read") for record in records] == [*[100] * 4, 60, None, 100, 100]
    assert "reading column 1 as de" in records[0]["notes"][0]


def test_many_corpora_of_one_option_get_one_line(prepare):
    prepare(*(PAIRS[n::5] for n in range(5)), valid=VALID)
    assert prepare.account.startswith("train pairs in 5 corpora: read 400, kept 400\nvalid pairs")


def test_a_zip_counts_in_the_identity_as_it_did_when_it_held_one_corpus(tmp_path):
    (tmp_path / "x").write_bytes(zipped({"x.de": "a", "x.en": "b", "y.tsv": "c\td"}))
    identity = Sources.find("de,en", [tmp_path / "x"]).identity()
    assert identity["--train"] == [digest(tmp_path / "x")] * 2
