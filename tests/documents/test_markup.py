"""Translating HTML and Markdown."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.support.documents import (
    LINE_ENDS,
    before_and_after,
    read,
    says,
    translated,
)

PAGE = """<!DOCTYPE html>
<html lang=«en→"de"»><HEAD><title>«a title→A TITLE»</title>
<style>p > a { content: "words" }</style><script>if (a<b) say("</p>words")</script></HEAD>
<body onload='go("now")'><!-- a comment -->
<p>
  «b&auml;r→BÄR» &amp; <A href="?a&b" title="«words→WORDS»">«dog→DOG»</A>«
  and→ AND» &lt;script&gt; <code>keep <b>it</b></code> <span translate="no">a&#32;name</span>
<p translate=no>kept <b translate=yes>«but this→BUT THIS»</b> kept
<p>«next→NEXT»<br/>&copy; 2024
<ul><li class="x notranslate">kept<li>«item→ITEM»</ul>
<div translate="NO"><div>kept</div>kept</div>«after→AFTER»
<pre>kept
  too</pre><textarea><b>kept</textarea><svg><text>kept</text></svg>
«R&D→R&amp;D»<img alt="never ends"""
FORM = """<html«→ lang="de"»><meta name=description content='«Tom&#39;s→TOM&#x27;S» "«x→X»"'>
<meta name="viewport" content="width=device-width"><link rel=stylesheet title="dark">
<p lang="«en-GB→de»">«see→SEE» <img src=a.png alt=«dog→"DOG"»> <q lang="fr" title="mot">non</q>
<input placeholder="«name→NAME»" value="mine"><input type=submit value="«save→SAVE»">
<input type=submit name=act value="delete"><textarea placeholder="«say→SAY»">mine</textarea>
<select><option«→ value="red car"»>«red  car→RED CAR»<option value=b>«blue→BLUE»</select>
<p>{% if a < b and c %}«hello→HELLO» {{ user|default:"a>b" }}{% endif %}
<img alt="{% trans "dog" %}" title="«cat→CAT» {{ n }}"><b translate=no title="kept">kept</b>"""


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("marked", [PAGE, FORM])
def test_only_what_people_read_of_a_page_changes(marked, end):
    before, after = before_and_after(marked.replace("\n", end))
    assert translated("html", before) == after


@pytest.mark.parametrize(
    ("page", "messages"),
    [
        ("<p>a <b>b</b> <code>c</code>.<p>d", ["a [b] @.", "d"]),
        ("<a>home</a>\n<a>about us</a>", ["home", "about us"]),
        ("<b>one</b> and <b>two</b>", ["[one] and [two]"]),
        ("a.<sup><a>[1]</a></sup> b", ["a.* b"]),
        ("<td>a<td>12<br>b", ["a", "b"]),
        ("a <ruby>dog<rt>hound</ruby> runs", ["a [dog*] runs"]),
        ("with <a>@<span>ann</span></a> in <a>#<span>water</span></a>", ["with @ in @"]),
    ],
)
def test_what_the_model_reads_of_a_page(page, messages):
    assert read("html", page) == messages


def test_a_page_gets_the_direction_of_its_new_script():
    assert translated("html", "<html>", target="ar") == '<html lang="ar" dir="rtl">'


FRAGMENTS = (
    "<p> </p> <b> </b> <code> </code> <br> <a> </a> <sup> </sup> <script> </script> <!--x--> x"
)


@given(st.lists(st.sampled_from([*FRAGMENTS.split(), " ", "<i translate=no>", "</i>", "word"])))
def test_any_soup_of_tags_comes_back_whole(fragments):
    page = "".join(fragments)
    assert translated("html", page, list).replace(" ", "") == page.replace(" ", "")


MARKDOWN = r"""---
title: «Getting started→GETTING STARTED»
layout: page
---
# 1. «First steps→FIRST STEPS» {#first}

«Create a→CREATE A» *«new→NEW»* «page and save→PAGE AND SAVE»
`` a`b `` «before&nbsp;you \* go→BEFORE&nbsp;YOU \* GO».\
«See→SEE» [«docs→DOCS»][d], [«notes]→NOTES][notes]»,
<https://a.org/b> «and→AND» ![«a dog→A DOG»](a.png "t").[^1]

```sh
make install
```

    indented code

{% highlight ruby %}
def go

end
{% endhighlight %}

> [!WARNING]
> «Do not delete→DO NOT DELETE»
> «this file→THIS FILE».

- [ ] «Press→PRESS» <kbd>Ctrl</kbd> «for→FOR» $x_i$ «in→IN» {{ site.url }}

| «name→NAME» | «name→NAME» |
|---|---|
| `a\|b` «or→OR» | 12 |

<p align="center">
  <img src="a.png" alt="«logo→LOGO»"> «hello→HELLO»
</p>

[^1]: «A note of some words→A NOTE OF SOME WORDS».

[d]: https://example.org/docs "the docs"
[notes]: https://example.org/notes
"""


@LINE_ENDS
def test_only_the_prose_of_markdown_changes(end):
    before, after = before_and_after(MARKDOWN.replace("\n", end))
    assert translated("markdown", before) == after


def test_a_wrapped_sentence_of_markdown_is_read_whole():
    text = "[![Build](a.svg)](b)\nIt runs [on any\nmachine](x) with\n`pip`.\nIt is small."
    assert read("markdown", text) == ["It runs [on any machine] with @.", "It is small.", "Build"]


@pytest.mark.parametrize(
    ("source", "output", "written"),
    [
        ("a dog", "2 * 3_4", "2 * 3_4"),
        ("a dog", "1. *Hund*", r"1\. \*Hund\*"),
        ("a **dog** runs", "⟨0⟩「犬」⟨1⟩が", "<strong>「犬」</strong>が"),
        ("see [it](a) now", "da!⟨0⟩es⟨1⟩", r"da\![es](a)"),
        ("---\ntitle: dog\n---\n", "Hund: ja", '---\ntitle: "Hund: ja"\n---\n'),
    ],
)
def test_a_translation_cannot_become_markup(source, output, written):
    assert translated("markdown", source, says(output)) == written


def test_a_real_readme_renders_with_the_same_elements():
    def elements(text):
        page = MarkdownIt("commonmark").enable("table").render(text)
        return re.findall(r'(?s)<code.*?</code>|<\w+|(?:href|src)="[^"]*"', page)

    source = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
    output = translated("markdown", source)
    assert output != source and elements(output) == elements(source)
