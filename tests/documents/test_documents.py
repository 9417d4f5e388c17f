"""Translating PO, XLIFF, SRT and HTML, and leaving all else in them as it was."""

import random
import re

import polib
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree

from mgnmt_fairseq.documents.html import read_html
from mgnmt_fairseq.documents.po import Catalogue
from mgnmt_fairseq.documents.srt import read_srt
from mgnmt_fairseq.documents.xliff import Xliff
from tests.support.shouting import shout

LINE_ENDS = pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
REVIEW_1 = 'state="needs-review-translation" state-qualifier="mt-suggestion"'
REVIEW_2 = 'state="translated" subState="mgnmt:needs-review"'


def translated(document, translate=shout):
    return document.translated([*map(translate, document.lines)])


def before_and_after(marked):
    """Both versions of a text in which «old→new» stands for each change."""
    return [re.sub("«([^→]*)→([^»]*)»", side, marked) for side in (r"\1", r"\2")]


def po(text, translate=shout, target="de"):
    return translated(Catalogue(text).document("en", target), translate)


def xliff(text, translate=shout):
    return translated(Xliff(text).document("en", "de"), translate)


CATALOGUE = r"""# A translator's comment
msgid ""
msgstr ""
"Language: de\n"
"Plural-Forms: nplurals=2; "
"plural=(n != 1);\n"

#. a programmer's comment
#: src/b.c:2   src/a.c:1
#,«→ fuzzy,» c-format
msgctxt "verb"
msgid   "Open \"%s\"\tin C:\\ f\303\274r"
msgstr "«→OPEN \"%s\"\tIN C:\\ FÜR»"

#, fuzzy
#~ msgid "gone"
#~ msgstr ""

«→#, fuzzy
»#| msgid "a file"
msgid "one file"
msgid_plural "%d files"
msgstr[0] "«→ONE FILE»"
msgstr[1] "«→%d FILES»"
«→#, fuzzy
»msgid "one dog"
msgid_plural "%d dogs"
msgstr[0] "ein Hund"
msgstr[1] "«→%d DOGS»"


#, fuzzy
msgid "doubtful"
msgstr "zweifel"
       "haft"

#, fuzzy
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
    assert po(before) == after
    assert po(after, translate=str.lower) == after


@pytest.mark.parametrize(
    ("language", "count", "forms"),
    [
        ("de", 2, ["A FILE", "%d FILES"]),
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
    catalogue = polib.pofile(po(template, target=language))
    assert catalogue.metadata["Language"] == language
    assert catalogue.metadata["Content-Type"].endswith("UTF-8")
    assert catalogue.metadata["Plural-Forms"].startswith(f"nplurals={count}; plural=")
    assert list(catalogue[0].msgstr_plural.values()) == forms


@pytest.mark.parametrize(
    ("flag", "source", "output", "written"),
    [
        ("c-format", "%s has %5d, 9%%", "%5d hat %s, 9%%", "%2$5d hat %1$s, 9%%"),
        ("python-format", "%s has %d", "%d hat %s", "%s hat %d"),
        ("python-brace-format", "{} of {:.1f}", "{:.1f} von {}", "{} von {:.1f}"),
        ("python-format", "%(a)s has %(b)d", "%(b)d hat %(a)s", "%(b)d hat %(a)s"),
    ],
)
def test_arguments_still_reach_their_directives(flag, source, output, written):
    text = po(f'#, {flag}\nmsgid "{source}"\nmsgstr ""\n', lambda _: output)
    assert polib.pofile(text)[0].msgstr == written


@pytest.mark.parametrize(
    ("label", "read", "output", "written"),
    [
        ("_Open", "Open", "Datei holen", "Datei h_olen"),
        ("E&xit %s", "Exit %s", "%s beenden", "%s &beenden"),
        ("Zoom _Out", "Zoom Out", "Zoom Out", "Zoom _Out"),
        ("Sa_ve", "Save", "Sichern", "_Sichern"),
        *[(same, same, same, same) for same in ("R&D", "a &amp; b", "set max_size", "A & B")],
        *[(same, same, "x " + same, "x " + same) for same in ("no _id", "at http://a.org/?b&cd")],
    ],
)
def test_the_model_does_not_see_shortcut_keys(label, read, output, written):
    text = po(f'msgid "{label}"\nmsgstr ""\n', {read: output}.__getitem__)
    assert polib.pofile(text)[0].msgstr == written


def test_a_wrapped_message_is_translated_as_one_sentence():
    lines = [
        r"This sentence is long and so it goes\n",
        r"on in the next line.\n",
        r"name\n",
        "size",
    ]
    document = Catalogue(f'msgid "{"".join(lines)}"\nmsgstr ""').document("en", "de")
    assert document.lines == [
        "This sentence is long and so it goes on in the next line.",
        *["name", "size"],
    ]
    text = polib.pofile(translated(document))[0]
    assert text.msgstr == text.msgid.upper()


XLIFF_1 = f"""<?xml version='1.0' encoding="UTF-8" ?>
<!DOCTYPE xliff SYSTEM "xliff.dtd">
<xliff version = '1.2' xmlns="urn:oasis:names:tc:xliff:document:1.2"><!-- für <a> -->
<file source-language="en" original="a&#x20;b"«→ target-language="de"»><body>
\t<trans-unit id="1">
\t\t<source>b&#228;r &amp; <g id='1'>dog</g> <ph id="2">&lt;img alt="cat"></ph></source>«→
\t\t<target {REVIEW_1}>BÄR &amp; <g id='1'>DOG</g> <ph id="2">&lt;img alt="cat"></ph></target>»
\t\t<alt-trans><source>dog</source><target/></alt-trans><note>a&#11;note</note>
\t</trans-unit>
<trans-unit id="2"><source>a > b</source><target«/→ {REVIEW_1}>A &gt; B</target»></trans-unit>
<trans-unit id="3"><source><![CDATA[<b>cat</b>]]></source>
  <target «state='new'→{REVIEW_1}»>«<![CDATA[<b>cat</b>]]>→&lt;b&gt;CAT&lt;/b&gt;»</target>
</trans-unit>
<trans-unit id="4"><source>cat</source><target state="new">Katze</target></trans-unit>
<trans-unit id="5"><source>OK</source><target>OK</target></trans-unit>
<trans-unit id="6"><source>left out</source><target state="final"/></trans-unit>
<group translate="no"><trans-unit id="7"><source>brand</source></trans-unit>
<trans-unit id="8" translate="yes" xml:space="preserve"><source> one
  <mrk mtype="protected">two</mrk></source>«→<target {REVIEW_1}> ONE
  <mrk mtype="protected">two</mrk></target>»</trans-unit></group>
<trans-unit id="9"><source>One. Two.</source>
<seg-source><mrk mtype="seg" mid="1">One.</mrk> <mrk mtype="seg" mid="2">Two.</mrk></seg-source>
<target«→ {REVIEW_1}»><mrk mtype="seg" mid="1">Eins.</mrk>
<mrk mtype="seg" mid="2"«/→>TWO.</mrk»></target></trans-unit>
</body></file></xliff>
"""
XLIFF_2 = f"""
<x:xliff xmlns:x="urn:oasis:names:tc:xliff:document:2.0" version="2.1" srcLang="en" trgLang="de">
 <x:file id="f"><x:unit id="1">
  <x:originalData><x:data id="d">bold</x:data></x:originalData>
  <x:segment«→ {REVIEW_2}»>
   <x:source xml:space="preserve">a <x:pc id="1">dog</x:pc> <x:ph id="2"/></x:source>«→
   <x:target xml:space="preserve">A <x:pc id="1">DOG</x:pc> <x:ph id="2"/></x:target>»
  </x:segment>
  <x:ignorable><x:source>skip</x:source></x:ignorable>
  <x:segment «state="initial"→{REVIEW_2}»>
   <x:source>a <x:sm id="3" translate="no"/>cat<x:em startRef="3"/> sat</x:source>
   <x:target>«a→A» <x:sm id="3" translate="no"/>cat<x:em startRef="3"/> «sat→SAT»</x:target>
  </x:segment>
  <x:segment><x:source>cow</x:source><x:target>Kuh</x:target></x:segment>
 </x:unit>
 <x:unit id="2" translate="no"><x:segment><x:source>brand</x:source></x:segment></x:unit></x:file>
</x:xliff>"""


@LINE_ENDS
@pytest.mark.parametrize("marked", [XLIFF_1, XLIFF_2], ids=["1.2", "2"])
def test_xliff_gets_targets_to_review_where_it_had_none(marked, end):
    before, after = before_and_after(marked.replace("\n", end))
    assert xliff(before) == after
    assert xliff(after, translate=str.lower) == after


def unit(source):
    body = f"<body><trans-unit><source>{source}</source></trans-unit></body>"
    return f'<xliff version="1.2"><file>{body}</file></xliff>'


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ('a <x id="1"/> b', ["a {c0x1} b"]),
        ('a<x id="1" ctype="lb"/>b', ["a", "<c0x1/>", "b"]),
        ('<bpt id="1">[</bpt>a<ept id="1">]</ept>', ["<c0x0>a</c0x0>"]),
        ('<x equiv-text="&lt;b>"/>a<x equiv-text="&lt;/b>"/>', ["<c0x0>a</c0x0>"]),
        ('<bx id="1"/>a', ["<c0x0/>a"]),
        ("&lt;c0x1> <x/>", ["<c0x1> {c1x1}"]),
        ("a long\n    line", ["a long line"]),
    ],
)
def test_what_the_model_reads_of_inline_elements(source, lines):
    assert Xliff(unit(source)).document("en", "de").lines == lines


def test_elements_move_with_their_words_unless_that_is_barred():
    def target(source):
        text = xliff(unit(source), lambda _: "{c0x3} <c0x0>b</c0x0>")
        return re.search("<target.*?>(.*)</target>", text)[1]

    assert target("<g>a</g><x/>") == "<x/> <g>b</g>"
    assert target('<g canReorder="no">a</g><x/>') == '<g canReorder="no"> </g>b<x/>'


@given(st.integers(0, 10**6))
def test_whatever_the_model_does_each_element_is_there_once_and_nested_as_before(seed):
    rng = random.Random(seed)

    def scramble(line):
        parts = re.split(r"(<[^>]*>|\{[^}]*\})", line)
        return "".join(rng.sample(parts * 2 if seed % 3 == 0 else parts, len(parts) - seed % 2))

    source = 'a <g id="1">b <g id="2">&lt;c</g></g> <x id="3"/> <g id="4">d</g> &amp; e'
    target = etree.fromstring(xliff(unit(source), scramble)).find(".//target")
    parents = [(each.get("id"), each.getparent().get("id")) for each in target.iter("g")]
    assert sorted(parents) == [("1", None), ("2", "1"), ("4", None)]
    assert len(target.findall(".//x")) == 1


SUBTITLES = """1
00:00:01,000 --> 00:00:03,000  X1:10 X2:20
{\\an8}<font color="red" face="a b">«one sentence in→ONE SENTENCE IN»</font>
«two lines→TWO LINES»

2
00:00:04,000 --> 00:00:06,500
- «who→WHO»
- 1984
3
0:00:07.0 --> 0:00:08.0


00:00:09,000 --> 00:00:10,000
«first→FIRST».
«second→SECOND»."""


@LINE_ENDS
def test_only_the_text_of_subtitles_changes(end):
    before, after = before_and_after(SUBTITLES.replace("\n", end))
    document = read_srt(before)
    assert translated(document) == after
    assert document.lines[0].endswith("one sentence in</font> two lines")
    assert document.lines[1:] == ["- who", "- 1984", "first.", "second."]


@pytest.mark.parametrize(
    ("output", "written"),
    [
        ("one", "one"),
        ("a bit more than that", "a bit more\nthan that"),
        ('<font color="red">x y</font>', '<font color="red">x\ny</font>'),
        ("今天没有下雨", "今天没\n有下雨"),
    ],
)
def test_a_cue_is_broken_again_but_not_in_a_tag_or_into_an_empty_line(output, written):
    cue = "1\n00:00:01,000 --> 00:00:02,000\n{}\n\n"
    assert translated(read_srt(cue.format("aaa bbb\nccc ddd")), lambda _: output) == cue.format(
        written
    )


PAGE = """<!DOCTYPE html>
<html lang=en><HEAD><title>«a title→A TITLE»</title>
<style>p > a { content: "words" }</style><script>if (a<b) say("</p>words")</script></HEAD>
<body onload='go("now")'><!-- a comment -->
<p>
  «b&auml;r→BÄR» &amp; <A href="?a&b" title="words">«dog→DOG»</A>«
  and→ AND» &lt;script&gt; <code>keep <b>it</b></code> <span translate="no">a&#32;name</span>
<p translate=no>kept <b translate=yes>«but this→BUT THIS»</b> kept
<p>«next→NEXT»<br/>&copy; 2024
<ul><li class="x notranslate">kept<li>«item→ITEM»</ul>
<div translate="NO"><div>kept</div>kept</div>«after→AFTER»
<pre>kept
  too</pre><textarea><b>kept</textarea><svg><text>kept</text></svg>
«R&D→R&amp;D»<img alt="never ends"""


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_only_the_text_of_a_page_changes(end):
    before, after = before_and_after(PAGE.replace("\n", end))
    assert translated(read_html(before)) == after


@pytest.mark.parametrize(
    ("page", "lines"),
    [
        ("<p>a <b>b</b> <code>c</code>.<p>d", ["a <c0x2>b</c0x2> {c0x6}.", "d"]),
        ("<a>home</a>\n<a>about us</a>", ["home", "about us"]),
        ("<b>one</b> and <b>two</b>", ["<c0x0>one</c0x0> and <c0x6>two</c0x6>"]),
        ("a.<sup><a>[1]</a></sup> b", ["a.<c0x1/> b"]),
        ("<td>a<td>12<br>b", ["a", "b"]),
    ],
)
def test_what_the_model_reads_of_a_page(page, lines):
    assert read_html(page).lines == lines


FRAGMENTS = (
    "<p> </p> <b> </b> <code> </code> <br> <a> </a> <sup> </sup> <script> </script> <!--x--> x"
)


@given(st.lists(st.sampled_from([*FRAGMENTS.split(), " ", "<i translate=no>", "</i>", "word"])))
def test_any_soup_of_tags_comes_back_whole(fragments):
    page = "".join(fragments)
    assert translated(read_html(page), str).replace(" ", "") == page.replace(" ", "")
