from collections import Counter
from fractions import Fraction
from itertools import groupby

import numpy as np
import pytest
import torch

from mgnmt_fairseq.networks.tokens import EOS, PAD, UNK
from mgnmt_fairseq.plugin.data.batch_stream import BatchLimits, BatchStream
from mgnmt_fairseq.plugin.data.corpus import BinarisedCorpus, Side
from mgnmt_fairseq.plugin.data.training import Favoured, Mixture, TrainingData

LIMITS = BatchLimits(120, None, 8, {"de": 50, "en": 50})


def side(sizes, token=4):
    sentences = [torch.tensor([token] * (size - 1) + [EOS]) for size in sizes]
    return Side("memory", sentences, np.array(sizes), vocabulary_size=10)


def corpus(lines, *languages):
    return BinarisedCorpus(
        {name: side(torch.randint(2, 14, (lines,)).tolist()) for name in languages}
    )


def planned(mixture, batches_per_update=1, parallel=True, languages=("de", "en")):
    monolingual = {name: [corpus(150, name)] for name in languages}
    data = TrainingData([corpus(101, "de", "en")] if parallel else [], monolingual, mixture)
    data.plan(LIMITS, seed=1, batches_per_update=batches_per_update)
    return data


def test_each_pass_holds_every_line_once_in_a_new_order():
    corpora = [corpus(403, "de"), corpus(77, "de")]
    stream = BatchStream("text", corpora, LIMITS, seed=1, pool_tokens=800)

    def lines_of(number):
        count = stream.batches_per_pass
        batches = [stream[number * count + offset] for offset in range(count)]
        return [(len(text), line) for text, rows in batches for line in rows.tolist()]

    everything = sorted((len(text), line) for text in corpora for line in range(len(text)))
    assert sorted(lines_of(0)) == sorted(lines_of(3)) == everything
    assert lines_of(0) != lines_of(3)


def test_a_batch_is_the_same_whatever_was_read_before():
    text = [corpus(403, "de")]
    in_order, jumping = (
        BatchStream("text", text, LIMITS, seed=1, pool_tokens=800) for _ in range(2)
    )
    expected = [in_order[position][1].tolist() for position in range(100)]
    for position in torch.randperm(100).tolist():
        assert jumping[position][1].tolist() == expected[position]


def test_an_overlong_line_is_skipped_with_a_warning(caplog):
    stream = BatchStream("text", [BinarisedCorpus({"de": side([3, 5000, 4])})], LIMITS, seed=1)
    assert sorted(stream[0][1]) == [0, 2]
    assert "skipping 1 over-long" in caplog.text


def test_updates_mix_by_the_ratio_from_the_start_on():
    data = planned(Mixture(Fraction(2, 3), start=4), batches_per_update=3)
    kinds = "".join("pm"[len(data[number]["parts"]) - 1] for number in range(30))
    assert kinds == "ppp" * 4 + "pppmmmmmm" * 2


def test_languages_take_turns_where_an_update_has_a_batch_for_each():
    data = planned(Mixture(Fraction(1)), batches_per_update=2, parallel=False)
    parts = [data[number]["parts"] for number in data.epoch(1)]
    assert [list(part) for (part,) in parts] == [["de"], ["en"]] * (len(parts) // 2)
    lines = [sum(len(part[name]) for (part,) in parts if name in part) for name in ("de", "en")]
    assert min(lines) == 150
    assert 60 < max(tokens.numel() for (part,) in parts for tokens in part.values()) <= 120


@pytest.mark.parametrize("languages", [("de", "en"), ("en",)])
def test_batches_stay_within_max_tokens(languages):
    data = planned(Mixture(Fraction(1, 2)), languages=languages)
    shapes = Counter()
    for number in range(100):
        parts = data[number]["parts"]
        shapes[tuple(tuple(part) for part in parts)] += 1
        assert sum(max(tokens.numel() for tokens in part.values()) for part in parts) <= 120
    assert shapes == {(("de", "en"),): 50, tuple((name,) for name in languages): 50}


@pytest.mark.parametrize("batches_per_update", [1, 4, 50])
@pytest.mark.parametrize("parallel", [True, False])
def test_epochs_adjoin_and_hold_whole_updates(batches_per_update, parallel):
    mixture = Mixture(Fraction(3, 5), start=7) if parallel else Mixture(Fraction(1))
    data = planned(mixture, batches_per_update, parallel)
    epochs = [data.epoch(number) for number in range(1, 6)]
    assert [number for epoch in epochs for number in epoch] == list(range(epochs[-1].stop))
    assert all(len(epoch) > 0 and len(epoch) % batches_per_update == 0 for epoch in epochs)


def test_an_epoch_is_one_pass_over_the_parallel_text():
    data = planned(Mixture(Fraction(1, 2), start=3))
    parts = [part for number in data.epoch(2) for part in data[number]["parts"]]
    assert sum(len(part["de"]) for part in parts if len(part) == 2) == 101


def test_a_literal_pad_is_an_unknown_word():
    assert side([3, 2], token=PAD).batch([0, 1], 1).tolist() == [[UNK, UNK, EOS], [UNK, EOS, PAD]]


def test_bad_corpora_are_refused():
    with pytest.raises(ValueError, match="unequal line counts"):
        BinarisedCorpus({"de": side([2, 2]), "en": side([2])})
    with pytest.raises(ValueError, match="holds token 10"):
        side([3], token=10).batch([0], 1)


def test_favoured_pairs_get_their_share_of_the_batches_and_the_others_are_all_read():
    pairs = corpus(101, "de", "en")
    favoured = Favoured([pairs.head(9)], Fraction(3, 4))
    data = TrainingData([pairs], {}, Mixture(), favoured=favoured)
    data.plan(LIMITS, seed=1, batches_per_update=1)
    batches = [data.parallel_streams[0][number] for number in data.epoch(1)]
    usual = [rows.tolist() for text, rows in batches if text is pairs]
    assert len(batches) == 4 * len(usual)
    assert sorted(line for rows in usual for line in rows) == list(range(101))
    assert {line for text, rows in batches if text is not pairs for line in rows} == set(range(9))


def test_a_pool_is_used_up_before_the_next_begins_and_is_the_same_in_every_pass():
    stream = BatchStream("text", [corpus(2000, "de")], LIMITS, seed=1, pool_tokens=1500)
    count = stream.batches_per_pass
    first, later = ([stream.locate(start + n) for n in range(count)] for start in (0, count))
    everything = [(n, at) for n in range(stream.pools) for at in range(len(stream.batches_of(n)))]
    assert sorted(first) == sorted(later) == everything and first != later
    assert len(list(groupby(pool for pool, _ in first))) == stream.pools > 5


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_learn_at_the_same_updates_which_pools_they_will_need(ranks):
    text = {"de": [corpus(20_000, "de")], "en": [corpus(13_000, "en")]}
    data = TrainingData([corpus(101, "de", "en")], text, Mixture(Fraction(4, 5)), in_bulk=True)
    data.plan(BatchLimits(2000, None, 1, {"de": 50, "en": 50}), seed=1, batches_per_update=ranks)
    updates = [update for update in range(120) if data.mixture.is_monolingual(update)]
    told_at = []
    for rank in range(ranks):
        known, told = set(), []
        for update in updates:
            ahead = data.pools_ahead(update * ranks + rank)
            known.update(ahead)
            told += [update] * bool(ahead)
            assert {place[:2] for place in data.locate(update * ranks + rank)} <= known
        told_at.append(told)
    assert all(told == told_at[0] for told in told_at) and 1 < len(told) < len(updates) / 10


def test_ranks_that_share_a_language_begin_in_different_pools():
    data = TrainingData([], {"de": [corpus(20_000, "de")]}, Mixture(Fraction(1)), in_bulk=True)
    data.plan(LIMITS, seed=1, batches_per_update=3)
    assert len({pool for rank in range(3) for _, pool, _ in data.locate(rank)}) == 3


def test_monolingual_batches_can_have_a_size_of_their_own():
    pairs, text = [corpus(200, "de", "en")], {"de": [corpus(200, "de")]}
    data = TrainingData(pairs, text, Mixture(Fraction(1, 2)), mono_max_tokens=400)
    data.plan(LIMITS, seed=1, batches_per_update=1)
    sizes = [data[number]["parts"][0]["de"].numel() for number in range(20)]
    assert max(sizes[::2]) <= 120 and 300 < max(sizes[1::2]) <= 400
