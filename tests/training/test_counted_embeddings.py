import pytest
import torch
from torch.nn import functional as F

from mgnmt_fairseq.networks.tokens import EOS, stack
from mgnmt_fairseq.training.counted_embeddings import counted_embeddings

WORDS, KINDS, WIDTH = 40, 4, 32
FIRST, SECOND = 4, 4 + WORDS  # word n of either language is this plus n, and of kind n % KINDS
UNPAIRED = WORDS - 1  # only monolingual text has it
SIZE = SECOND + WORDS + 1


def sentences(count, words):
    """Of one to three phrases, each with a word of every kind in turn."""
    phrases = torch.randint(words // KINDS, (count, 3, KINDS)) * KINDS + torch.arange(KINDS)
    return [each[: 1 + place % 3].flatten() for place, each in enumerate(phrases)]


def spelt(text, offset):
    return [F.pad(sentence + offset, (0, 1), value=EOS) for sentence in text]


@pytest.fixture(params=["shared", "separate"])
def tables(request):
    """The random table, then the counted ones of both languages."""
    pairs = sentences(300, WORDS - KINDS)
    texts = [torch.cat(spelt(pairs + sentences(900, WORDS), at)) for at in (FIRST, SECOND)]
    batch = stack(spelt(pairs, FIRST)), stack(spelt([each.flip(0) for each in pairs], SECOND))
    random = torch.randn(SIZE, WIDTH) / WIDTH**0.5
    given = (random, random if request.param == "shared" else random.roll(1, dims=1))
    return random, *counted_embeddings(texts, [batch], given, request.param == "shared")


def similarities(one, other):
    return F.normalize(one) @ F.normalize(other).T


def test_a_word_begins_nearest_to_its_translation_in_any_word_order(tables):
    _, first, second = tables
    paired = WORDS - KINDS
    nearest = similarities(first[FIRST:][:paired], second[SECOND:][:paired]).argmax(1)
    assert nearest.eq(torch.arange(paired)).float().mean() > 0.6  # by its kind alone, 1 in 9


def test_a_word_of_monolingual_text_begins_near_those_of_its_kind(tables):
    words = tables[1][FIRST:SECOND]
    by_kind = similarities(words[UNPAIRED:], words[:-KINDS]).view(-1, KINDS).mean(0)
    assert by_kind.argmax() == UNPAIRED % KINDS


def test_the_scale_stays_and_an_unseen_token_stays_random(tables):
    random, first, _ = tables
    assert first[FIRST:SECOND].norm(dim=1).mean() == pytest.approx(1, abs=0.1)
    assert torch.equal(first[-1], random[-1])
