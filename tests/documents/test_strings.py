"""Translating and reading the strings files of apps."""

import pytest

from mgnmt_fairseq.text.files import TextFile
from mgnmt_fairseq.text.formats.strings import texts_by_key
from tests.support.documents import (
    before_and_after,
    read,
    says,
    translated,
)

JSON = r"""{"@@locale": "en", "a": "«a \"dog\"→A \"DOG\"»",
    "@a": {"description": "a note"},   "n": [1, null, "«b\u00e4r→BÄR»", "\u0031"],
  "web": {"message": "«hello→HELLO» {name}", "description": "a note"},
  "error": {"message": "«no→NO»", "title": "«oh→OH»"}, "a": "«again→AGAIN»"}"""
ANDROID = r"""<?xml version="1.0" encoding="utf-8"?>
<resources xmlns:xliff="urn:oasis:names:tc:xliff:document:1.2">
  <!-- für alle --><color name="c">red</color><string name="e"/>
  <string name="app" translatable="false">Browser</string>
  <string name="ref">@string/app</string>
  <string name="a">«can\'t &amp; won\'t\nstop→CAN\'T &amp; WON\'T\nSTOP»</string>
  <string name="b">«"it's "→IT\'S\u0020»</string>
  <string name="c"><b>«see→SEE»</b> <xliff:g id="n">%1$s</xliff:g></string>
  <string name="d">«<![CDATA[<i>dog</i>]]>→&lt;i&gt;DOG&lt;/i&gt;»</string>
  <string-array name="l"><item>«cat→CAT»</item><!-- x --><item>12</item></string-array>
  <plurals name="p">
    <item quantity="one">«one dog→ONE DOG»</item>
    <item quantity="other">%d «dogs→DOGS»</item>
  </plurals>
</resources>
"""
PROPERTIES = r"""# a comment
! another = comment
a\ b=«b\u00e4r \uD83D\uDE00→B\u00c4R \ud83d\ude00»
empty =
long : «one \
    two→ONE TWO»
open.accesskey = o
count   «it''s→IT''S» {0}"""
FLUENT = """### a comment
-brand = Firefox
hello = «Hello→HELLO», { $name }, «from→FROM» { -brand(case: "x") }!
button =
    .label = «Open→OPEN»
    .accesskey = o
mails =
    { $n ->
        [one] «one mail→ONE MAIL»
       *[other] { NUMBER($n) } «mails→MAILS»
    }
lines =
    «First→FIRST».
    «Second→SECOND».
"""
FILES = {"json": JSON, "android": ANDROID, "properties": PROPERTIES, "fluent": FLUENT}


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("name", FILES)
def test_only_the_values_change(name, end):
    before, after = before_and_after(FILES[name].replace("\n", end))
    assert translated(name, before) == after


def test_a_singular_that_also_serves_0_does_not_read_one():
    assert "one dog" not in read("android", before_and_after(ANDROID)[0], target="fr")
    assert "one mail" not in read("fluent", before_and_after(FLUENT)[0], target="fr")


def test_android_numbers_arguments_that_change_places():
    text = '<resources><string name="a">copy %s to %s</string></resources>'
    assert ">%2$s %1$s<" in translated("android", text, says("⟨1⟩ ⟨0⟩"))


@pytest.mark.parametrize(
    ("name", "kind", "some"),
    [
        ("a.json", "json", {"n.2": "bär", "web.message": "hello {name}"}),
        ("a.xml", "android", {"l.0": "cat", "p[other]": "%d dogs", "b": "it's "}),
        ("a.properties", "properties", {"a b": "bär \U0001f600", "long": "one two"}),
        ("a.ftl", "fluent", {"button.label": "Open", "mails[other]": "{ $n } mails"}),
    ],
)
def test_a_file_is_read_as_its_keys_and_texts(name, kind, some, tmp_path):
    (tmp_path / name).write_text(before_and_after(FILES[kind])[0], encoding="utf-8")
    assert some.items() <= texts_by_key(TextFile(tmp_path / name)).items()
