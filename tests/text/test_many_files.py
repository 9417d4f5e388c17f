"""Corpora that are folders, patterns and zips, and files that are paired by key."""

import json

import pytest

from mgnmt_fairseq.text.corpora import ParallelCorpus, Tally
from tests.support.corpus_files import po, read, read_mono, tmx, write_tree, xliff1, zipped

DOG, CAT, COW = ("Ein Hund.", "A dog."), ("Eine Katze.", "A cat."), ("Eine Kuh.", "A cow.")
FRENCH = ("Un chien.", "A dog.")


def android(**texts):
    strings = "".join(f'<string name="{key}">{text}</string>' for key, text in texts.items())
    return f'<?xml version="1.0"?><resources>{strings}</resources>'


def keyed_xliff(language, *texts):
    languages = f'source-language="en" target-language="{language}"'
    return xliff1(zip(("animal.dog", "animal.cat"), texts, strict=True), languages)


TREES = {
    "gettext": {
        "a/locale/de/LC_MESSAGES/a.po": po([DOG]),
        "a/locale/de/LC_MESSAGES/a.mo": "\0\0\0",
        "a/locale/de_CH/LC_MESSAGES/a.po": po([COW], "de_CH"),
        "a/locale/en_GB/LC_MESSAGES/a.po": po([("A hound.", "A dog.")], "en_GB"),
        "a/locale/fr/LC_MESSAGES/a.po": po([FRENCH], "fr"),
        "a/locale/a.pot": po([("", "A dog.")], ""),
        "b/po/de.po": po([CAT], "de_DE"),
        ".git/de.po": po([COW]),
    },
    "gettext with headers of templates": {
        "ast/LC_MESSAGES/a.po": po([("Un perru.", "A dog.")], ""),
        "de/LC_MESSAGES/a.po": po([DOG], ""),
        "po/de.po": po([CAT], "en"),
    },
    "several formats": {
        "README.txt": "Pairs, in two columns\nMade by us, for you\n",
        "a.tmx": tmx([DOG]),
        "b.tsv": "\t".join(CAT),
        "c.tmx": tmx([FRENCH], "fr"),
        "d.csv": "fr,en\n" + ",".join(FRENCH),
        "en-fr.tsv": "\t".join(FRENCH),
        "logo.png": "\0\0\0",
        "notes.txt": "First, read this\nThen, read that\n",
        "package.json": '{"name": "app"}',
    },
    "a file for each language": {
        "a.de-en.de": DOG[0],
        "a.de-en.en": DOG[1],
        "b.de-fr.de": COW[0],
        "b.de-fr.fr": "Une vache.",
        "b.en-fr.en": DOG[1],
        "b.en-fr.fr": FRENCH[0],
        "de/fin-de-siecle.txt": CAT[0],
        "en/fin-de-siecle.txt": CAT[1],
    },
    "JSON": {
        "de.json": json.dumps({"pets": {"dog": DOG[0], "cat": CAT[0]}, "old": "Alt"}, indent=1),
        "en.json": json.dumps({"new": "New", "pets": {"cat": CAT[1], "dog": DOG[1]}}),
        "fr.json": json.dumps({"pets": {"dog": FRENCH[0]}}),
    },
    "Android": {
        "res/values/strings.xml": android(cat=CAT[1], dog=DOG[1]),
        "res/values/colors.xml": android(dog="#fff"),
        "res/values-de-rDE/strings.xml": android(dog=DOG[0], cat=CAT[0]),
        "res/values-en-rAU/strings.xml": android(dog="A dingo."),
        "res/values-en-rGB/strings.xml": android(dog="A hound."),
        "res/values-fr/strings.xml": android(dog=FRENCH[0]),
        "res/layout/main.xml": '<?xml version="1.0"?><LinearLayout/>',
    },
    "Java and Fluent": {
        "app.properties": f"dog={DOG[1]}",
        "app_de.properties": f"dog = {DOG[0]}",
        "de/main.ftl": f"cat = {CAT[0]}\n",
        "en-US/main.ftl": f"cat = {CAT[1]}\n",
    },
    "XLIFF with keys": {
        "messages.de.xlf": keyed_xliff("de", DOG[0], CAT[0]),
        "messages.en.xlf": keyed_xliff("en", DOG[1], CAT[1]),
    },
}


@pytest.mark.parametrize("tree", TREES)
def test_a_folder_a_pattern_and_a_zip_give_the_pairs_of_the_two_languages(tmp_path, tree):
    folder = write_tree(tmp_path / "files", TREES[tree])
    (tmp_path / "download").write_bytes(zipped(TREES[tree]))
    for path in (folder, folder / "**", tmp_path / "download"):
        assert read(path) == [DOG, CAT]


def test_what_is_passed_over_is_counted_by_its_reason(tmp_path):
    corpus = ParallelCorpus.find(write_tree(tmp_path, TREES["gettext"]), ["de", "en"], None)
    tally = Tally()
    places = [str(place) for place, _ in corpus.placed_pairs(tally)]
    assert places[1] == f"line 6 of {tmp_path}/b/po/de.po"
    assert corpus.account(tally) == (
        f"{tmp_path} (2 files): read 2, kept 2; "
        "passed over 3 files in other languages, 1 file of other kinds, "
        "1 file beside a copy or a closer variety"
    )


def test_a_prefix_finds_strings_files_and_comes_before_a_folder(tmp_path):
    write_tree(tmp_path, {**TREES["Java and Fluent"], "x.de": COW[0], "x.en": COW[1], "x/y": ""})
    assert read(tmp_path / "app") == [DOG]
    assert read(tmp_path / "x") == [COW]


def test_a_default_file_is_not_taken_for_any_language(tmp_path):
    with pytest.raises(
        ValueError, match=r"no corpus in de and it; .* 1 file without a counterpart"
    ):
        read(write_tree(tmp_path, TREES["Android"]), langs="de,it")


def test_monolingual_files_of_other_languages_and_kinds_are_passed_over(tmp_path):
    files = {"a.txt": DOG[0], "b.de-en.de": CAT[0], "c/wiki_00": COW[0]}
    others = {
        "b.de-en.en": CAT[1],
        "fr/a.txt": FRENCH[0],
        "LICENSE": "MIT",
        "run.py": "pass",
        "package.json": '{"name": "app"}',
    }
    assert read_mono(write_tree(tmp_path, files | others)) == [*files.values()]


REFUSED = {
    "an empty folder": {},
    r"b\.po, line 6: this entry is not valid PO": {"a.po": po([DOG]), "b.po": po([CAT]) + "x"},
    r"de\.json, line 1: this is not valid JSON": {"de.json": '{"a": ', "en.json": '{"a": "b"}'},
    "1 file without a counterpart": {"de.xlf": keyed_xliff("de", DOG[0], CAT[0])},
    "only one of .* has keys": {"de.json": '{"a": "b"}', "en.txt": "b"},
    "named test and train, which should stay apart": {
        f"{split}.tsv": "\t".join(DOG) for split in ("train", "test")
    },
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_folder_is_refused_with_the_cause(tmp_path, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        read(write_tree(tmp_path, REFUSED[message]))


def test_tables_named_after_two_directions_are_not_two_sides(tmp_path):
    files = {"de-fr.txt": "de\tfr\nJa\tOui", "fr-de.txt": "fr\tde\nNon\tNein"}
    assert read(write_tree(tmp_path, files), langs="de,fr") == [("Ja", "Oui"), ("Nein", "Non")]


def test_linked_folders_are_read_once(tmp_path):
    write_tree(tmp_path, {"a/po/de.po": po([DOG]), "elsewhere/de.po": po([CAT])})
    for link, target in {"again": "po", "more": "../elsewhere", "up": "."}.items():
        (tmp_path / "a" / link).symlink_to(target)
    assert read(tmp_path / "a") == [CAT, DOG]


def test_scripts_are_not_mixed(tmp_path):
    write_tree(tmp_path, {"a/zh_CN.po": po([("狗", "dog")], "zh_CN")})
    write_tree(tmp_path, {"b/zh_TW.po": po([("貓", "cat")], "zh_TW")})
    assert read(tmp_path, langs="zh-Hant,en") == [("貓", "cat")]
    with pytest.raises(ValueError, match="zh could be zh_CN or zh_TW"):
        read(tmp_path, langs="zh,en")
