from itertools import product

import pytest
import torch

from mgnmt_fairseq.decoding.em import EmDecoder, Reranker
from mgnmt_fairseq.decoding.ensemble import Ensemble
from mgnmt_fairseq.decoding.scorers import FORBIDDEN, Constraints
from mgnmt_fairseq.decoding.search import Rules, Search
from mgnmt_fairseq.networks.tokens import EOS, PAD
from mgnmt_fairseq.text.checks import loop_in
from mgnmt_fairseq.training.teacher import best_translations
from tests.support import tiny
from tests.support.tiny import DE_EN, VOCABULARY


def test_a_wide_search_finds_the_best_sentence_that_obeys_at_its_plain_score():
    network, x = tiny.mgnmt(vocabulary=8), tiny.batch(3, vocabulary=8)
    penalties = FORBIDDEN * torch.tensor([[1.0, 0, 0, 1, 0, 0, 1, 1]])
    search = Search(60, length_penalty=0, rules=Rules(max_len_a=0, max_len_b=3))
    decoder = EmDecoder(Ensemble([network], DE_EN), search)
    (found,) = decoder(x, constraints=Constraints(torch.tensor([[7]]), penalties, reward=3.0))

    obeying = [y for n in (1, 2, 3) for y in product((4, 5, 7), repeat=n) if y.count(7) == 1]
    scores = {y: float(decoder.score(x, torch.tensor([[*y, EOS]])).sum()) for y in obeying}
    best = max(scores, key=scores.get)
    assert found.candidates[0].tokens.tolist() == [*best, EOS]
    assert found.candidates[0].score == pytest.approx(scores[best], abs=1e-3)


@pytest.mark.parametrize("width", [1, 4])
def test_each_sentence_keeps_its_own_constraints_through_the_rounds(width):
    search = Search(width, rules=Rules(max_len_a=1, max_len_b=6))
    ensemble = Ensemble([tiny.mgnmt()], DE_EN, 0.3)
    decoder = EmDecoder(ensemble, search, Reranker(backward=0.5), rounds=3)
    source = tiny.batch(*[1, 5, 3] * 4)
    required = torch.tensor([[4, 5], [PAD, PAD], [9, PAD]] * 4)
    after = FORBIDDEN * torch.arange(VOCABULARY).eq(6)
    constraints = Constraints(required, torch.zeros(len(source), VOCABULARY), 8.0, after)
    free, found = decoder(source), decoder(source, constraints=constraints)
    for row, (plain, translation) in enumerate(zip(free, found, strict=True)):
        output = translation.candidates[0].tokens.tolist()
        for token in set(required[row].tolist()) - {PAD}:
            assert output.count(token) == 1 and output[output.index(token) + 1] != 6
        if required[row, 0] == PAD:
            assert output == plain.candidates[0].tokens.tolist()


def test_pseudo_pairs_have_no_loops():
    search = Search(1, rules=Rules(min_len=12, max_len_a=0, max_len_b=20))
    decoder, source = EmDecoder(Ensemble([tiny.mgnmt()], DE_EN), search), tiny.batch(2, 3, 4, 5)

    def count_loops(outputs):
        pairs = zip(outputs, tiny.unpadded(source), strict=True)
        return sum(bool(loop_in(y.flatten().tolist()[:-1], x[0].tolist()[:-1])) for y, x in pairs)

    assert count_loops(each.candidates[0].tokens for each in decoder(source))
    kept = tiny.unpadded(best_translations(decoder, source))
    assert not count_loops(kept) and all(y[0, -1] == EOS and y.numel() > 1 for y in kept)
