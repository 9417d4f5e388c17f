import random

import pytest
import sacrebleu

from mgnmt_fairseq.text.scoring import (
    approximate_randomisation,
    bleu_for,
    p_values,
    scores,
    selection_metric,
)

UNSPACED = {
    "th": ("สุนัขวิ่งอยู่ในทุ่งหญ้า", "char"),
    "km": ("ឆ្កែកំពុងរត់នៅលើវាលស្មៅ", "char"),
    "lo": ("ໝາກຳລັງແລ່ນຢູ່ໃນທົ່ງຫຍ້າ", "char"),
    "my": ("ခွေးတစ်ကောင်ပြေးနေသည်", "char"),
    "bo": ("ཁྱི་ཞིག་སྤང་ཐང་དུ་རྒྱུག་གི་འདུག", "char"),
    "yue": ("有隻狗喺草地度跑緊", "zh"),
    "cn": ("这只狗在 Central Park 的草地上奔跑", "zh"),
    "jp": ("犬が草原を走っています", "ja-mecab"),
}


def sentences(chance, count):
    return [" ".join(f"w{chance.randrange(50)}" for _ in range(10)) for _ in range(count)]


def spoilt(chance, lines, rate):
    return [" ".join("x" if chance.random() < rate else w for w in line.split()) for line in lines]


@pytest.mark.parametrize("code", UNSPACED)
def test_a_perfect_translation_scores_100_in_any_script_under_any_code(code):
    line, tokeniser = UNSPACED[code]
    bleu = scores([line], [line], code)["BLEU"]
    assert bleu.value == pytest.approx(100)
    assert f"tok:{tokeniser}" in bleu.signature
    assert selection_metric(code, [line], [line]).name == "chrF"


def test_the_script_decides_and_not_the_code():
    line = "gou zai caodi shang pao"
    assert "tok:13a" in scores([line], [line], "zh")["BLEU"].signature


def test_scores_near_zero_are_told_apart_by_chrf():
    chance = random.Random(0)
    references = sentences(chance, 50)
    assert selection_metric("en", references, spoilt(chance, references, 0.3)).name == "BLEU"
    assert selection_metric("en", references, spoilt(chance, references, 0.8)).name == "chrF"


def test_counts_add_up_to_sacrebleus_score():
    chance = random.Random(0)
    references = sentences(chance, 30)
    outputs, bleu = spoilt(chance, references, 0.3), bleu_for("en", references)
    expected = sacrebleu.corpus_bleu(outputs, [references]).score
    assert bleu.from_counts(bleu.counts(outputs, references).sum(0)) == expected


def test_equally_good_systems_raise_false_alarms_at_the_stated_rate():
    chance, pairs = random.Random(0), 600
    references = sentences(chance, 25)
    bleu = bleu_for("en", references)
    alarms = 0
    for _ in range(pairs):
        counts = (bleu.counts(spoilt(chance, references, 0.3), references) for _ in range(2))
        alarms += approximate_randomisation(bleu, *counts, trials=59) <= 0.05
    assert 0.03 < alarms / pairs < 0.07


def test_one_wrong_word_is_chance_and_a_real_gap_is_not_either_way_round():
    chance = random.Random(0)
    references = sentences(chance, 100)
    good, bad = spoilt(chance, references, 0.2), spoilt(chance, references, 0.4)
    nearly = [f"wrong {good[0]}", *good[1:]]
    assert p_values(good, nearly, references, "en") == {"BLEU": 1, "chrF": 1}
    assert p_values(good, bad, references, "en") == p_values(bad, good, references, "en")
    assert max(p_values(good, bad, references, "en").values()) < 0.01
