"""Translating XLIFF 1.2 and 2."""

import pytest
from lxml import etree

from tests.support.documents import (
    LINE_ENDS,
    before_and_after,
    each_text,
    read,
    reviewed,
    says,
    translated,
)

REVIEW_1 = 'state="needs-review-translation" state-qualifier="mt-suggestion"'
REVIEW_2 = 'state="translated" subState="mgnmt:needs-review"'
NOTE = '<note from="mgnmt">model</note>'
XLIFF_1 = f"""<?xml version='1.0' encoding="UTF-8" ?>
<!DOCTYPE xliff SYSTEM "xliff.dtd">
<xliff version = '1.2' xmlns="urn:oasis:names:tc:xliff:document:1.2"><!-- für <a> -->
<file source-language="en" original="a&#x20;b"«→ target-language="de"»><body>
\t<trans-unit id="1">
\t\t<source>b&#228;r &amp; <g id='1'>dog</g> <ph id="2">&lt;img alt="cat"></ph></source>«→
\t\t<target {REVIEW_1}>BÄR &amp; <g id='1'>DOG</g> <ph id="2">&lt;img alt="cat"></ph></target>
\t\t{NOTE}»
\t\t<alt-trans><source>dog</source><target/></alt-trans><note>a&#11;note</note>
\t</trans-unit>
<trans-unit id="2">
<source>a > b</source><target«/→ {REVIEW_1}>A &gt; B</target»>«→{NOTE}»</trans-unit>
<trans-unit id="3"><source><![CDATA[<b>cat</b>]]></source>
  <target «state='new'→{REVIEW_1}»>«<![CDATA[<b>cat</b>]]>→&lt;b&gt;CAT&lt;/b&gt;»</target>«→
  {NOTE}»
</trans-unit>
<trans-unit id="4"><source>cat</source><target state="new">Katze</target></trans-unit>
<trans-unit id="5"><source>OK</source><target>OK</target></trans-unit>
<trans-unit id="6"><source>left out</source><target state="final"/></trans-unit>
<group translate="no"><trans-unit id="7"><source>brand</source></trans-unit>
<trans-unit id="8" translate="yes" xml:space="preserve"><source> one
  <mrk mtype="protected">two</mrk></source>«→<target {REVIEW_1}> ONE
  <mrk mtype="protected">two</mrk></target>{NOTE}»</trans-unit></group>
<trans-unit id="9"><source>One. Two.</source>
<seg-source><mrk mtype="seg" mid="1">One.</mrk> <mrk mtype="seg" mid="2">Two.</mrk></seg-source>
<target«→ {REVIEW_1}»><mrk mtype="seg" mid="1">Eins.</mrk>
<mrk mtype="seg" mid="2"«/→>TWO.</mrk»></target>«→
{NOTE}»</trans-unit>
</body></file></xliff>
"""
XLIFF_2 = f"""
<x:xliff xmlns:x="urn:oasis:names:tc:xliff:document:2.0" version="2.1" srcLang="en" trgLang="de">
 <x:file id="f"><x:unit id="1">
  «→<x:notes><x:note category="mgnmt">model</x:note></x:notes>
  »<x:originalData><x:data id="d">bold</x:data></x:originalData>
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
    assert translated("xliff", before) == after
    assert translated("xliff", after, each_text(str.lower)) == after
    again = translated("xliff", after, replaces_drafts=True)
    assert again.count("model</") == after.count("model</")


def units(*contents, file="", unit=""):
    body = "".join(f"<trans-unit {unit}>{each}</trans-unit>" for each in contents)
    return f'<xliff version="1.2"><file {file}><body>{body}</body></file></xliff>'


def last_target(text):
    return text.rpartition("<target")[2].partition(">")[2].partition("</target>")[0]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('a <x id="1"/> b', "a @ b"),
        ('a<x id="1" ctype="lb"/>b', "a|b"),
        ('<bpt id="1">[</bpt>a<ept id="1">]</ept>', "[a]"),
        ('<x equiv-text="&lt;b>"/>a<x equiv-text="&lt;/b>"/>', "[a]"),
        ("a long\n    line", "a long line"),
        ('{VAR_PLURAL, plural, other {<x id="n"/> dogs}}', "@ dogs"),
    ],
)
def test_what_the_model_reads_of_inline_elements(source, message):
    assert read("xliff", units(f"<source>{source}</source>")) == [message]


def test_elements_move_with_their_words_unless_that_is_barred():
    def target(source):
        text = units(f"<source>{source}</source>")
        return last_target(translated("xliff", text, says("⟨2⟩ ⟨0⟩b⟨1⟩")))

    assert target("<g>a</g><x/>") == "<x/> <g>b</g>"
    assert target('<g canReorder="no">a</g><x/>') == '<g canReorder="no">A</g><x/>'


def test_a_finished_unit_is_a_memory_and_a_draft_is_not():
    source = "<source>a <x/> cat</source>"
    done = source + '<target state="{}"><x/> Katze</target>'
    output = translated("xliff", units(done.format("translated"), source))
    assert last_target(output) == "<x/> Katze"
    assert 'state-qualifier="tm-suggestion"' in output and ">memory</note>" in output
    draft = units(done.format("needs-review-translation"), source)
    assert last_target(translated("xliff", draft)) == "A <x/> CAT"


def test_a_template_in_the_language_of_its_sources_is_relabelled():
    languages = 'source-language="en" target-language="en"'
    text = units('<source>a.key</source><target xml:lang="en">cat</target>', file=languages)
    root = etree.fromstring(translated("xliff", text))
    assert (root[0].get("target-language"), root.findtext(".//target")) == ("de", "CAT")
    assert root.xpath("//target/@xml:lang") == ["de"]


def test_a_narrow_field_gets_a_candidate_that_fits_or_a_note():
    text = units("<source>cat</source>", unit='id="7" maxwidth="5" size-unit="char"')
    assert last_target(translated("xliff", text, says("Hauskatze", "Katze"))) == "Katze"
    output, (found,) = reviewed("xliff", text, says("Hauskatze", "Kätzchen"))
    assert (last_target(output), found.name) == ("Hauskatze", "7")
    assert "9 characters, but its field holds only 5</note>" in output
