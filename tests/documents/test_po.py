"""Translating gettext catalogues, and the messages of programs in any format."""

import shutil
import subprocess
from pathlib import Path

import polib
import pytest

from mgnmt_fairseq.inference.results import Result
from mgnmt_fairseq.text.checks import Fault
from mgnmt_fairseq.text.messages import Role
from tests.support.documents import (
    LINE_ENDS,
    before_and_after,
    each_text,
    read,
    reviewed,
    says,
    translated,
)

NEEDS_GETTEXT = pytest.mark.skipif(not shutil.which("msgfmt"), reason="needs gettext")


def entry(source, flag="", plural=None):
    flags = f"#, {flag}\n" if flag else ""
    forms = f'msgid_plural "{plural}"\nmsgstr[0] ""\nmsgstr[1] ""' if plural else 'msgstr ""'
    return f'{flags}msgid "{polib.escape(source)}"\n{forms}\n\n'


def first(text, model=None, **job):
    return polib.pofile(translated("po", text, model, **job))[0]


CATALOGUE = r"""# A translator's comment
msgid ""
msgstr ""
"Language: de\n"
"Content-Type: text/plain; charset=UTF-8\n"
"Plural-Forms: nplurals=2; "
"plural=(n != 1);\n"

«→# mgnmt: model
»#. a programmer's comment
#: src/b.c:2   src/a.c:1
#,«→ fuzzy,» c-format
msgctxt "verb"
msgid   "Open \"%s\"\tin C:\\ f\303\274r"
msgstr "«→OPEN \"%s\"\tIN C:\\ FÜR»"

#, fuzzy
#~ msgid "gone"
#~ msgstr ""

«→# mgnmt: model
#, fuzzy
»#| msgid "a file"
msgid "one file"
msgid_plural "%d files"
msgstr[0] "«→ONE FILE»"
msgstr[1] "«→%d FILES»"
«→# mgnmt: model
#, fuzzy
»msgid "one dog"
msgid_plural "%d dogs"
msgstr[0] "ein Hund"
msgstr[1] "«→%d DOGS»"


#, fuzzy
msgid "doubtful"
msgstr "zweifel"
       "haft"

«→# mgnmt: model
»#, fuzzy
msgid ""
"\n"
"  two "
"lines\n"
msgstr ""«→
"\n"
"  TWO LINES\n"»

#~ msgid "last"
#~ msgstr "letzte"
"""


@LINE_ENDS
def test_po_gets_fuzzy_translations_where_it_had_none(end):
    before, after = before_and_after(CATALOGUE.replace("\n", end))
    assert translated("po", before) == after
    assert translated("po", after, each_text(str.lower)) == after


@pytest.mark.parametrize(
    ("language", "count", "forms"),
    [
        ("de", 2, ["A FILE", "%d FILES"]),
        ("hi", 2, ["%d FILES"] * 2),  # its first form serves 0 too
        ("ja", 1, ["%d FILES"]),
        ("pl", 3, ["A FILE", "%d FILES", "%d FILES"]),
        ("ru", 3, ["%d FILES"] * 3),  # its first form serves 21 too
        ("ar", 6, ["%d FILES", "A FILE", *["%d FILES"] * 4]),
        ("madeup", 2, ["A FILE", "%d FILES"]),
    ],
)
def test_a_template_gets_the_plural_forms_of_the_target(language, count, forms):
    template = r"""msgid ""
msgstr ""
"Language: \n"
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

msgid "a file"
msgid_plural "%d files"
msgstr[0] ""
msgstr[1] ""
"""
    catalogue = polib.pofile(translated("po", template, target=language))
    assert catalogue.metadata["Language"] == language
    assert catalogue.metadata["Content-Type"].endswith("UTF-8")
    assert catalogue.metadata["Plural-Forms"].startswith(f"nplurals={count}; plural=")
    assert list(catalogue[0].msgstr_plural.values()) == forms


def test_a_singular_that_shows_its_count_serves_0_and_21():
    forms = first(entry("%d file", "c-format", "%d files"), target="ru").msgstr_plural
    assert list(forms.values()) == ["%d FILE", "%d FILES", "%d FILES"]


def test_a_template_in_the_language_of_its_sources_is_relabelled():
    header = 'msgid ""\nmsgstr "Language: en\\nPlural-Forms: nplurals=2; plural=n!=1;\\n"\n\n'
    catalogue = polib.pofile(translated("po", header + 'msgid "cat"\nmsgstr "cat"', target="ja"))
    assert (catalogue.metadata["Language"], catalogue[0].msgstr) == ("ja", "CAT")
    assert catalogue.metadata["Plural-Forms"].startswith("nplurals=1;")


@pytest.mark.parametrize(
    ("flag", "source", "outputs", "written"),
    [
        ("c-format", "%s has %5d, or 9%%", ["⟨1⟩ hat ⟨0⟩, ⟨2⟩"], "%2$5d hat %1$s, 9%%"),
        ("c-format", "copy %s to %s: %m", ["⟨2⟩: nach ⟨1⟩ ⟨0⟩"], "%m: nach %2$s %1$s"),
        ("c-format", "at %H:%M see %s.bak", ["⟨0⟩ ⟨1⟩ 100%"], "%H:%M %s.bak 100%%"),
        ("c-format", "%.*s has %d", ["⟨1⟩ hat ⟨0⟩", "⟨0⟩ mit ⟨1⟩"], "%.*s mit %d"),
        ("python-format", "copy %s to %s", ["nach ⟨1⟩ ⟨0⟩"], "COPY %s TO %s"),
        ("python-format", "%(a)s has %(b)d", ["⟨1⟩ hat ⟨0⟩"], "%(b)d hat %(a)s"),
        ("python-brace-format", "{} of {:.1f}", ["⟨1⟩ von ⟨0⟩"], "{} OF {:.1f}"),
        ("", "copy %@ to %@", ["nach ⟨1⟩ ⟨0⟩"], "COPY %@ TO %@"),
        ("java-format", "it''s {0}", ["c'est ⟨0⟩"], "c''est {0}"),
        ("", "for example::", ["zum Beispiel."], "zum Beispiel::"),
        ("", "the {name}", ["l'{name}"], "l\u2019{name}"),
    ],
)
def test_arguments_still_reach_their_directives(flag, source, outputs, written):
    assert first(entry(source, flag), says(*outputs)).msgstr == written


@pytest.mark.parametrize(
    ("flag", "source", "messages"),
    [
        ("python-format", 'see <a href="%(url)s">the page</a>', ["see [the page]"]),
        ("", "at https://a.org/my%20file now", ["at @ now"]),
        ("", "see %#@dogs@ and %name% at 50% off", ["see @ and @ at 50% off"]),
        ("c-format", "%sError: it is 100% done", ["@Error: it is @"]),
        ("", "Options:\n  -f, --force   go on\n", ["Options:", "|go on"]),
        ("", "translator-credits", []),
    ],
)
def test_what_the_model_reads_of_a_message(flag, source, messages):
    assert read("po", entry(source, flag)) == messages


@pytest.mark.parametrize(
    ("target", "marked"),
    [
        ("de", "{n, plural, offset:1 =0 {«none→NONE»} one {«a dog→A DOG»} other {# «dogs→DOGS»}}"),
        ("fr", "{n, plural, one {«one dog→# DOGS»} other {# «dogs→DOGS»}}"),
        ("fr", "{n, plural, =0 {«no→NO»} one {«one dog→ONE DOG»} other {# «dogs→DOGS»}}"),
        ("de", "«I see →»{n, plural, one {«it→I SEE IT.»} other {«# of {x}→I SEE # OF {x}.»}}«.→»"),
        ("de", "{a, select, b {{n, plural, other {# «c→C»}}}} «or→OR» {d, select, e {«f→F»}}"),
    ],
)
def test_the_branches_of_icu_messages_are_translated_as_whole_sentences(target, marked):
    before, after = before_and_after(marked)
    assert first(entry(before), target=target).msgstr == after


@pytest.mark.parametrize(
    ("label", "seen", "output", "written"),
    [
        ("_Open", "Open", "Datei holen", "Datei h_olen"),
        ("E&xit %s", "Exit @", "⟨0⟩ beenden", "%s &beenden"),
        ("Sa_ve", "Save", "Sichern", "_Sichern"),
        *[(same, same, same, same) for same in ("R&D", "a &amp; b", "set max_size", "A & B")],
    ],
)
def test_the_model_does_not_see_shortcut_keys(label, seen, output, written):
    assert read("po", entry(label)) == [seen]
    assert first(entry(label), says(output)).msgstr == written


def test_a_wrapped_message_is_translated_as_one_sentence():
    source = "This sentence is long and so it goes\non in the next line.\nname\nsize"
    sentence = "This sentence is long and so it goes on in the next line."
    assert read("po", entry(source)) == [sentence, "name", "size"]
    assert first(entry(source)).msgstr == source.upper()


def test_finished_entries_come_first_then_the_memory_and_then_the_model():
    text = 'msgctxt "a"\nmsgid "cat"\nmsgstr "Katze"\n\n#, fuzzy\nmsgid "cow"\nmsgstr "Hund"\n\n'
    text += entry("cat") + entry("_Two\nlines") + entry("%d dogs", "c-format")
    text += 'msgctxt "b"\n' + entry("cow")
    stored = {"cat": "Kater", "_Two\nlines": "_Zwei\nZeilen", "%d dogs": "%s Hunde"}
    found = polib.pofile(translated("po", text, recall=stored.get))[2:]
    assert [(each.msgstr, each.tcomment) for each in found] == [
        ("Katze", "mgnmt: memory"),
        ("_Zwei\nZeilen", "mgnmt: memory"),
        ("%d DOGS", "mgnmt: model"),  # the stored one would crash the program
        ("COW", "mgnmt: model"),  # a fuzzy entry is no memory
    ]
    assert polib.pofile(translated("po", text, reuses_entries=False))[2].msgstr == "CAT"


def test_drafts_are_replaced_on_request_with_their_notes():
    text = '# mine\n# mgnmt: memory\n#, fuzzy\n#| msgid "dog"\nmsgid "cat"\nmsgstr "Hund"\n'
    assert first(text).msgstr == "Hund"
    model = lambda _: Result(("Katze",), (Fault.LOOP,))  # noqa: E731
    output, (review,) = reviewed("po", text, model, replaces_drafts=True)
    notes = f"# mine\n# mgnmt: model\n# mgnmt: {Fault.LOOP.value}\n"
    assert output.endswith(notes + '#, fuzzy\nmsgid "cat"\nmsgstr "Katze"\n')
    assert (review.name, output.splitlines()[review.line - 1]) == ("cat", "# mine")


def swap_and_add_signs(message):
    places = [n for n, p in enumerate(message) if getattr(p, "role", None) is Role.PLACEHOLDER]
    swapped = dict(zip(places, reversed(places), strict=True))
    parts = [message[swapped.get(n, n)] for n in range(len(message))]
    return each_text(lambda text: text.replace("the", "l'100% x"))(parts)


@NEEDS_GETTEXT
@pytest.mark.parametrize(("name", "target"), [("gettext-tools", "fr"), ("gettext-runtime", "ru")])
def test_msgfmt_accepts_a_real_catalogue_whatever_the_model_writes(name, target):
    prefix = Path(shutil.which("msgfmt")).resolve().parents[1]
    if not (compiled := prefix / f"share/locale/de/LC_MESSAGES/{name}.mo").exists():
        pytest.skip("gettext's own catalogues are not installed")
    calls = (
        'ngettext("{}", "{}", n);' if each.msgid_plural else 'gettext("{}");'
        for each in polib.mofile(str(compiled))
    )
    program = "\n".join(
        call.format(polib.escape(each.msgid), polib.escape(each.msgid_plural))
        for call, each in zip(calls, polib.mofile(str(compiled)), strict=True)
    )
    template = run("xgettext -L C --from-code=utf-8 -o - -", program)
    output = translated("po", template, swap_and_add_signs, target=target)
    assert not polib.pofile(output).untranslated_entries()
    run("msgfmt -c --use-fuzzy -o /dev/null -", output)


@NEEDS_GETTEXT
@pytest.mark.parametrize("target", ["de", "fr", "ar", "ja"])
def test_msgfmt_accepts_each_kind_of_format_in_a_file_without_a_header(target):
    sources = {
        "c": "the %'d of %<PRIu64>, %.*s, %ju and % d",
        "python": "the %(a)s is %(b)d%%",
        "python-brace": "the {a} is {b:>3} {{c}}",
        "java": "the {0} isn''t {1,number}",
        "csharp": "the {0} is {1:N}",
        "qt": "the %1 is %L2",
        "sh": "the $a is ${b}",
        "php": "the %s is %d",
        "ruby": "the %<a>d is %{b}",
        "scheme": "the ~a is ~d~%",
    }
    text = "".join(entry(source, f"{name}-format") for name, source in sources.items())
    text += entry("the file in %s", "c-format", "the %d files in %s")
    text += entry("the one of %(a)s", "python-format", "the %(n)d of %(a)s")
    text += entry("the one", "python-format", "the %d")
    output = translated("po", text, swap_and_add_signs, target=target)
    run("msgfmt -c --use-fuzzy -o /dev/null -", output)


def run(command, text):
    done = subprocess.run(command.split(), input=text, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout
