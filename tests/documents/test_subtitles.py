"""Translating subtitles and hard-wrapped text."""

import pytest

from tests.support.documents import (
    LINE_ENDS,
    before_and_after,
    read,
    says,
    translated,
)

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


VTT = """WEBVTT
Language: «en→de»

STYLE
::cue { color: red }

NOTE a man checked this

intro
00:01.000 --> 00:03.000 align:start
<v Ann>«Tom &amp; I→TOM &amp; I» <c.loud>«run→RUN»</c>.

NOTE so did a woman

00:04.000 --> 00:06.000
♪ «la la→LA LA» ♪
"""
ASS = r"""[Script Info]
; a comment
[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Comment: 0,0:00:00.00,0:00:01.00,Main,,0,0,0,,a remark
Dialogue: 0,0:00:01.00,0:00:03.00,Main,Ann,0,0,0,,{\an8}«a, b\hc\Nd e.→A, B\hC\ND E.»
Dialogue: 0,0:00:03.00,0:00:04.00,Main,,0,0,0,,«so→SO» {\i1}«fast→FAST»{\i0}!
Dialogue: 0,0:00:04.00,0:00:05.00,Sign,,0,0,0,,{\p1}m 0 0 l 100 0{\p0}
Dialogue: 0,0:00:05.00,0:00:06.00,Song,,0,0,0,,{\k20}ka{\k30}ra
"""


def cues(*texts, pause=0):
    cue = "{}\n00:00:{:02},000 --> 00:00:{:02},000\n{}\n\n"
    step = 1 + pause
    return "".join(cue.format(n, n * step, n * step + 1, text) for n, text in enumerate(texts, 1))


@LINE_ENDS
@pytest.mark.parametrize(("name", "marked"), [("srt", SUBTITLES), ("vtt", VTT), ("ass", ASS)])
def test_only_the_text_of_subtitles_changes(name, marked, end):
    before, after = before_and_after(marked.replace("\n", end))
    assert translated(name, before) == after


@pytest.mark.parametrize(
    ("texts", "messages"),
    [
        (["A man sees", "Peter in\nthe park.", "Yes."], ["A man sees Peter in the park.", "Yes."]),
        (["<i>A man</i>", "<i>runs\naway.</i>"], ["A man runs away."]),
        (["I think...", "...we go.", "Well...", "Yes."], ["I think we go.", "Well", "Yes."]),
        (["<i>A man</i>", "runs."], ["A man", "runs."]),
        (["{\\an8}- A dog\n<i>- A cat</i>", "- A cow."], ["A dog", "A cat", "A cow."]),
        (["She read\n<i>War and Peace</i>"], ["She read [War and Peace]"]),
        (["No stop", "At all", "in these"], ["No stop", "At all in these"]),
        (["BERLIN, 1989", "We left.", "-5 degrees."], ["BERLIN, 1989", "We left.", "-5 degrees."]),
    ],
)
def test_a_sentence_is_read_whole(texts, messages):
    assert read("srt", cues(*texts)) == messages


def test_no_sentence_runs_across_a_long_pause():
    assert read("srt", cues("A man", "runs.", pause=5)) == ["A man", "runs."]


@pytest.mark.parametrize(
    ("texts", "output", "written"),
    [
        (["aaa bbb\nccc ddd"], "one", ["one"]),
        (["aaa bbb\nccc ddd"], "a bit more than that", ["a bit more\nthan that"]),
        (["aaa bbb\nccc ddd"], "今天没有下雨", ["今天没\n有下雨"]),
        (["aaaa bbbb", "cccc dddd."], "one two, to a be four", ["one two,", "to a be four"]),
        (["<i>aa</i>\n<i>bb</i>", "<i>cc.</i>"], "x y z", ["<i>x</i>\n<i>y</i>", "<i>z</i>"]),
        (["aaa...", "...bbb..."], "x y.", ["x...", "...y..."]),
        (["aaa", "bbb", "ccc."], "x y", ["x", "y", "y"]),
    ],
)
def test_a_translation_is_shared_out_over_the_same_cues(texts, output, written):
    assert translated("srt", cues(*texts), says(output)) == cues(*written)


@LINE_ENDS
def test_a_hard_wrapped_paragraph_is_joined_on_request(end):
    text = "Title\nA sentence that goes on and\non.\n\n- an item that is long\n  too\n- more\n"
    text = text.replace("\n", end)
    messages = [
        "Title",
        "A sentence that goes on and on.",
        "- an item that is long too",
        "- more",
    ]
    assert read("text", text, joins_lines=True) == messages
    assert translated("text", text, joins_lines=True) == text.upper()
    assert len(read("text", text)) == 6
