"""`mgnmt align`, from the lattice to the command."""

import math
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from mgnmt_fairseq.prepare.aligning import lattice
from mgnmt_fairseq.prepare.aligning.aligner import align
from mgnmt_fairseq.prepare.aligning.evidence import Sentence
from tests.support.cli import error_of, mgnmt
from tests.support.corpus_files import po, read, write_tree
from tests.support.made_up_text import corpus, lexicon

PAIRS = corpus(600, ("ru", "en"))  # no word is spelt alike on both sides


def damaged(pairs):
    """Beads in which a tenth of the sentences has no counterpart, and a tenth is merged."""
    chance, waiting, beads = random.Random(0), list(pairs), []
    while waiting:
        lot, side, bead = chance.random(), chance.randrange(2), [[text] for text in waiting.pop()]
        if lot < 0.1:
            bead[side] = []
        elif lot < 0.2 and waiting:
            bead = [[*texts, more] for texts, more in zip(bead, waiting.pop(), strict=True)]
            bead[side] = [" ".join(bead[side])]
        beads.append(bead)
    return beads


def sides_of(beads):
    return tuple([Sentence(text) for bead in beads for text in bead[side]] for side in (0, 1))


def f1(texts, found, beads):
    """Strict F1, in which a bead must have exactly the right sentences."""
    right = [bead for bead in beads if all(bead)]
    spelt = ([[texts[n][at].text for at in bead.sides[n]] for n in (0, 1)] for bead in found)
    return 2 * sum(bead in right for bead in spelt) / (len(found) + len(right))


def test_the_probabilities_are_those_of_enumerating_all_paths():
    table, skip = np.random.default_rng(0).normal(size=(len(lattice.SHAPES), 5, 6)), -1.0
    passages = {n: lattice.PASSAGE_OPENS + (n - 1) * lattice.PASSAGE_GOES_ON for n in range(1, 6)}
    gaps = [((1, 0), skip), *(((0, n), n * skip) for n in passages)]
    gaps += [(shape, step) for n, step in passages.items() for shape in ((n, 0), (0, n), (n, n))]
    weights = Counter()

    def walk(i, j, score, beads, after_target_gap):
        if (i, j) == (4, 5):
            weights.update(dict.fromkeys(["all", *beads], math.exp(score)))
        paired = zip(lattice.SHAPES, table[:, i, j], strict=True)
        for steps, is_bead in ((paired, True), (gaps, False)):
            for (a, b), step in steps:
                if i + a <= 4 and j + b <= 5 and (a or not after_target_gap):
                    bead = [(range(i, i + a), range(j, j + b))] * is_bead
                    walk(i + a, j + b, score + step, beads + bead, a == 0)

    walk(0, 0, 0, [], False)
    total = weights.pop("all")
    tiles = [lattice.Tile(rows, range(6)) for rows in (range(2), range(2, 4), range(4, 5))]
    found, _ = lattice.likely_beads(tiles, lambda r, c: table[:, r % 5][..., c % 6], [skip, skip])
    expected = {bead: weight / total for bead, weight in weights.items() if weight > 0.05 * total}
    assert len(expected) > 5
    assert {bead.sides: bead.probability for bead in found} == pytest.approx(expected, rel=1e-4)


def test_the_band_grows_in_step_with_the_length():
    def area(length):
        tiles = lattice.band(range(length), range(2 * length), [])
        return sum(len(rows) * len(columns) for rows, columns in tiles)

    assert area(20_000) < 11 * area(2_000)


@pytest.mark.parametrize("has_spaces", [True, False])
def test_merges_and_omissions_are_found_by_a_learnt_word_table(has_spaces):
    han = {word: chr(0x4E00 + n) for n, word in enumerate(lexicon("ru"))}
    unspaced = [("".join(han[word] for word in x[:-1].split()) + "。", y) for x, y in PAIRS]
    beads = damaged((PAIRS if has_spaces else unspaced)[:300])
    assert f1(sides_of(beads), *align([sides_of(beads)]), beads) > 0.97


def test_a_missing_chapter_and_an_unrelated_one_are_left_out():
    beads = damaged(PAIRS[:200])
    beads[120:120] = [[[], [y]] for _, y in PAIRS[200:500]]
    beads[60:60] = [[[x], []] for x, _ in PAIRS[500:550]] + [[[], [y]] for _, y in PAIRS[550:]]
    assert f1(sides_of(beads), *align([sides_of(beads)]), beads) > 0.95


def test_unrelated_documents_give_nothing_even_beside_related_ones():
    related = sides_of(damaged(PAIRS[:100]))
    unrelated = sides_of(damaged(PAIRS[100:200]))[0], sides_of(damaged(PAIRS[200:300]))[1]
    assert align([unrelated]) == [[]]
    assert [bool(beads) for beads in align([unrelated, related, ([], [])])] == [False, True, False]


def alike_in_length(count):
    """Beads that neither their lengths nor their words can tell apart."""
    words = iter(random.Random(0).sample(range(len(PAIRS)), count))
    pairs = [(PAIRS[n][0].replace(" ", "")[:14], PAIRS[n][1].replace(" ", "")[:14]) for n in words]
    return [[[x], [y] * bool(n % 7)] for n, (x, y) in enumerate(pairs, 1)]


@pytest.mark.parametrize(("rate", "lag"), [(1, 0), (1, 7), (25 / 24, 2)])
def test_times_align_subtitles_that_run_late_or_fast(rate, lag):
    beads = alike_in_length(40)
    starts = np.cumsum(np.random.default_rng(0).uniform(2, 6, len(beads)))
    texts = tuple(
        [
            Sentence(text, False, a * start + b, a * (start + 1.5) + b)
            for bead, start in zip(beads, starts, strict=True)
            for text in bead[side]
        ]
        for side, (a, b) in enumerate([(1, 0), (rate, lag)])
    )
    assert f1(sides_of(beads), *align([sides_of(beads)]), beads) < 0.7
    assert f1(texts, *align([texts]), beads) == 1


@pytest.mark.parametrize("side", [0, 1])
def test_a_models_drafts_in_either_direction_align_what_nothing_else_does(side):
    beads, drafts = alike_in_length(40), [(), ()]
    drafts[side] = ["".join(bead[1 - side]) for bead in beads if bead[side]]
    assert f1(sides_of(beads), *align([sides_of(beads)], drafts), beads) > 0.95


GERMAN = [
    "Der Hund schläft im Garten. Er ist müde.",
    "Morgen fahren wir nach Berlin. Der Zug geht um 8 Uhr und kommt um 12 Uhr an.",
    "Dieser Satz fehlt in der Übersetzung ganz und gar, wie man sieht.",
    "Wo ist Anna?",
]
ENGLISH = [
    "The dog is sleeping in the garden. It is tired.",
    "Tomorrow we are going to Berlin. The train leaves at 8 sharp. It arrives at 12.",
    "",
    "Where is Anna?",
]
FOUND = [
    ("Der Hund schläft im Garten.", "The dog is sleeping in the garden."),
    ("Er ist müde.", "It is tired."),
    ("Morgen fahren wir nach Berlin.", "Tomorrow we are going to Berlin."),
    (
        "Der Zug geht um 8 Uhr und kommt um 12 Uhr an.",
        "The train leaves at 8 sharp. It arrives at 12.",
    ),
    ("Wo ist Anna?", "Where is Anna?"),
]
WRITERS = {
    "txt": "\n".join,
    "md": lambda texts: "\n\n".join(texts).replace("Anna", "**Anna**").replace(" 8", "\n8"),
    "html": lambda texts: "<p>".join(["", *texts]).replace("Anna", "<code>Anna</code>"),
    "srt": lambda texts: "".join(
        f"{n}\n00:0{n}:00,000 --> 00:0{n}:09,000\n<i>{text}</i>\n\n"
        for n, text in enumerate(texts, 1)
        if text
    ),
}


def aligned(tmp_path, *arguments):
    """The pairs, as --train reads them from what the command prints."""
    printed = mgnmt("align", *arguments, "--langs de,en").stdout
    assert printed.startswith("de\ten\tscore\n")
    (tmp_path / "pairs.tsv").write_text(printed, "utf-8")
    return read(tmp_path / "pairs.tsv")


@pytest.mark.parametrize("ending", WRITERS)
def test_each_format_gives_the_same_pairs(tmp_path, ending):
    write = WRITERS[ending]
    write_tree(tmp_path, {f"a.{ending}": write(GERMAN), f"b.{ending}": write(ENGLISH)})
    assert aligned(tmp_path, tmp_path / f"a.{ending}", tmp_path / f"b.{ending}") == FOUND


def test_lines_that_are_sentences_are_not_split(tmp_path):
    write_tree(tmp_path, {"a": "\n".join(GERMAN), "b": "\n".join(ENGLISH)})
    lines = [pair for pair in zip(GERMAN, ENGLISH, strict=True) if all(pair)]
    assert aligned(tmp_path, tmp_path / "a", tmp_path / "b", "--sentences") == lines


def test_two_folders_are_paired_by_name_and_strings_by_key(tmp_path):
    german = {
        "a.de.txt": "\n".join(GERMAN),
        "b.json": '{"y": "Ja", "n": "Nein"}',
        "c.md": "Allein.",
    }
    english = {"a.en.txt": "\n".join(ENGLISH), "b.json": '{"n": "No", "y": "Yes"}', "d.png": ""}
    both = {"empty.json": "{}", "sitemap.xml": '<?xml version="1.0"?><urlset/>'}
    folders = write_tree(tmp_path / "x", german | both), write_tree(tmp_path / "y", english | both)
    assert aligned(tmp_path, *folders) == [("Ja", "Yes"), ("Nein", "No"), *FOUND]


def test_a_catalogue_gives_its_text_in_the_wanted_language(tmp_path):
    entries = [(text, f"Message {n}") for n, text in enumerate(GERMAN)]
    write_tree(tmp_path, {"a.po": po(entries), "b.txt": "\n".join(ENGLISH)})
    assert aligned(tmp_path, tmp_path / "a.po", tmp_path / "b.txt") == FOUND


def test_unrelated_documents_get_a_warning_and_bad_input_an_error(tmp_path):
    texts = {"a": [x for x, _ in PAIRS[:60]], "b": [y for _, y in PAIRS[60:120]], "empty": []}
    write_tree(tmp_path, {name: "\n".join(lines) for name, lines in texts.items()})
    command = "align --langs ru,en --sentences", tmp_path / "a"
    result = mgnmt(*command, tmp_path / "b")
    assert result.stdout == "ru\ten\tscore\n"
    assert "seem not to translate each other" in result.stderr
    assert "empty has no text" in error_of(*command, tmp_path / "empty")
    assert "not one of each" in error_of(*command, tmp_path)


def test_a_model_must_have_the_two_languages(tmp_path):
    write_tree(tmp_path, {"a": "\n".join(GERMAN), "b": "\n".join(ENGLISH)})
    arguments = tmp_path / "a", tmp_path / "b", "--model", Path(__file__).parents[1] / "formats/2"
    assert aligned(tmp_path, *arguments) == FOUND
    assert "a model of de and en, not of de and fr" in error_of("align --langs de,fr", *arguments)
