"""The baselines of Zheng et al. 2020 learn the toy language through fairseq's commands."""

import pytest
import torch

from tests.support import toy_language
from tests.support.checkpoints import edited, run_state, teacher, weights
from tests.support.commands import (
    PLAIN,
    SMALL,
    SMALL_MGNMT,
    accuracy,
    error_of,
    fairseq,
    generate,
    logs,
    texts,
    train,
)

LATENT = (
    "--latent-dim 4 --lm-hidden-dim 32 --posterior-hidden-dim 8 --free-bits 0.5 "
    "--word-dropout 0.02 --kl-anneal-updates 50"
)
RECURRENT = "--encoder-embed-dim 32 --rnmt-hidden-dim 32 --dropout 0"
TWO_WAY = f"{PLAIN} --translators all"
BOTH_WAYS = ["-s de -t en", "-s en -t de"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "directions"),
    [
        (f"--arch mirror_rnmt_tiny {RECURRENT} --max-update 150", BOTH_WAYS[:1]),
        (
            f"--arch mgnmt_rnmt_tiny {RECURRENT} {LATENT} --mono-start-update 150 --max-update 200",
            BOTH_WAYS,
        ),
        (f"--arch gnmt_tiny {SMALL} {LATENT} --max-update 300", BOTH_WAYS[:1]),
        (f"--arch gnmt_m_ssl_tiny {SMALL} {LATENT} --mono-ratio 0.5 --max-update 450", BOTH_WAYS),
        (
            f"{TWO_WAY} --mono-start-update 200 --teacher-refresh never "
            "--pseudo-search beam --tag-pseudo-source --max-update 400",
            BOTH_WAYS,
        ),
        (f"{TWO_WAY} --mono-start-update 150 --teacher-refresh pass --max-update 330", BOTH_WAYS),
    ],
    ids=["rnmt", "mgnmt-rnmt", "gnmt", "gnmt-m-ssl", "bt", "jbt"],
)
def test_the_language_is_learnt(data, tmp_path, flags, directions):
    train(data, tmp_path, flags)
    for direction in directions:
        assert accuracy(generate(data, tmp_path / "checkpoint_last.pt", direction)) > 0.85


def test_a_frozen_teacher_teaches_from_monolingual_text_alone(data, transformer, tmp_path):
    train(
        data,
        tmp_path,
        PLAIN,
        f"-s en -t de --mono-only --teacher-path {transformer} --max-update 250",
    )
    assert accuracy(generate(data, tmp_path / "checkpoint_last.pt", "-s en -t de")) > 0.85


@pytest.mark.slow
def test_round_trips_alone_improve_both_directions(data, transformers, lms, tmp_path):
    flags = f"--finetune-from-model {transformers} --dual-learning --reward-lm {lms} --mono-only"
    train(data, tmp_path, TWO_WAY, flags, "--max-update 150 --lr 0.005")
    for direction in BOTH_WAYS:
        before = accuracy(generate(data, transformers, direction))
        after = accuracy(generate(data, tmp_path / "checkpoint_last.pt", direction))
        assert after > max(before + 0.1, 0.85)


@pytest.mark.parametrize(("refresh", "taken_at"), [("never", 3), ("pass", 7)])
def test_the_teacher_is_a_snapshot_and_resumes_exactly(data, tmp_path, refresh, taken_at):
    """Updates 4, 6, 8 and 10 are monolingual, and two of them make a pass."""
    flags = (
        f"{TWO_WAY} --teacher-refresh {refresh} --mono-start-update 2 "
        "--mono-max-lines 16 --batch-size 16 --warmup-updates 1"
    )
    train(data, tmp_path / "whole", flags, "--max-update 10")
    train(data, tmp_path / "parts", flags, "--max-update", taken_at)
    snapshot = weights(tmp_path / "parts", "network.")
    for stop in (9, 10):
        train(data, tmp_path / "parts", flags, "--max-update", stop)
    torch.testing.assert_close(teacher(tmp_path / "whole"), snapshot, atol=0, rtol=0)
    torch.testing.assert_close(
        weights(tmp_path / "parts"), weights(tmp_path / "whole"), atol=0, rtol=0
    )


def test_the_averaged_teacher_follows_every_update(data, tmp_path):
    flags = f"{TWO_WAY} --teacher-refresh average --warmup-updates 1"
    train(data, tmp_path, flags, "--max-update 2")
    before = teacher(tmp_path)
    train(data, tmp_path, flags, "--max-update 3")
    student, after = weights(tmp_path, "network."), teacher(tmp_path)
    expected = {name: before[name].lerp(student[name], 1 / 200) for name in before}
    torch.testing.assert_close(after, expected, atol=1e-7, rtol=0)


def test_a_shared_translator_can_go_on_as_two(data, tmp_path):
    def directions(folder):
        prefixes = (f"network.translators.[{name}].encoder.layers" for name in ("de-en", "en-de"))
        return [torch.cat([w.flatten() for w in weights(folder, p).values()]) for p in prefixes]

    flags = f"{TWO_WAY} --share-all-embeddings --max-update 2 --warmup-updates 1"
    train(data, tmp_path / "one", flags, "--share-networks")
    start = f"--finetune-from-model {tmp_path}/one/checkpoint_last.pt --lr 0.0001"
    train(data, tmp_path / "two", flags, "--language-tags", start)
    shared, same = directions(tmp_path / "one")
    first, second = directions(tmp_path / "two")
    assert torch.equal(shared, same) and not torch.equal(first, second)
    torch.testing.assert_close([first, second], [shared, shared], atol=0.001, rtol=0)

    back = f"--share-networks --finetune-from-model {tmp_path}/two/checkpoint_last.pt"
    refusal = error_of(train(data, tmp_path / "back", flags, back, fails=True))
    assert "which this model shares" in refusal


@pytest.mark.slow
def test_three_languages_from_triples_pairs_and_monolingual_text(data, tmp_path):
    text, triples, pairs = data.parent / "text", tmp_path / "triples", tmp_path / "pairs"
    joint = f"--srcdict {text}/dict.txt --joined-dictionary"
    for third in ("en", "fr"):
        sets = f"--trainpref {text}/train --validpref {text}/valid"
        fairseq("preprocess", f"-s de -t {third} {sets} {joint} --destdir {triples}")
    toy_language.write(tmp_path / "more", toy_language.meanings(60, seed=30), ("en", "fr"))
    fairseq("preprocess", f"-s en -t fr --trainpref {tmp_path}/more {joint} --destdir {pairs}")

    flags = (
        f"--extra-langs fr --mono-data {data} --mono-langs en --mono-start-update 260 "
        "--max-update 300 --free-bits 0.5 --word-dropout 0.02 --eval-bleu"
    )
    printed = train(f"{triples}:{pairs}", tmp_path, SMALL_MGNMT, flags)
    assert "600 lines in de, en, fr" in printed
    assert "60 lines in en, fr" in printed
    assert "monolingual de" not in printed
    bleu = [score for name, score in logs(printed, "valid")[-1].items() if name.startswith("bleu_")]
    assert len(bleu) == 6
    assert min(bleu) > 85
    assert accuracy(generate(triples, tmp_path / "checkpoint_last.pt", "-s fr -t en")) > 0.85

    flags = f"--extra-langs fr --teacher-path {tmp_path}/checkpoint_last.pt --max-update 1"
    error = error_of(train(triples, tmp_path / "taught", SMALL_MGNMT, flags, fails=True))
    assert "--teacher-path cannot be honoured: there is no monolingual text" in error


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{TWO_WAY} --dual-learning", "--dual-learning needs --reward-lm"),
        (f"{PLAIN} --dual-learning --reward-lm x", "needs two plain translators"),
        (f"{TWO_WAY} --reward-lm x", "--reward-lm cannot be honoured"),
        (f"{TWO_WAY} --teacher-path x --teacher-refresh pass", "--teacher-refresh cannot be"),
        (f"{TWO_WAY} --teacher-path /no/teacher.pt", "there is no checkpoint /no/teacher.pt"),
        (f"{TWO_WAY} --share-networks", "--share-networks needs --share-all-embeddings"),
        (f"{SMALL_MGNMT} --translators-only --free-bits 1", "--translators-only leaves z out"),
        (f"{SMALL_MGNMT} --elbo-share 0", "--elbo-share must be above 0"),
        (f"{SMALL_MGNMT} --mono-dropout-scale 2", "--mono-dropout-scale must be from 0 to 1"),
        (f"{PLAIN} --mono-langs de", "the model predicts en, not de"),
        (f"{SMALL_MGNMT} --gated-fusion", "train it without gates first"),
        ("--arch gnmt_tiny --mono-ratio 1", "needs a en-de translator"),
        ("--arch mirror_rnmt_tiny --encoder-layers 2", "the model has no Transformer"),
    ],
)
def test_what_makes_no_sense_is_refused_before_training(data, tmp_path, flags, message):
    assert message in error_of(train(data, tmp_path, flags, "--max-update 1", fails=True))
    assert not list(tmp_path.glob("*.pt"))


def test_gnmt_m_ssl_refuses_separate_vocabularies(data, tmp_path):
    fairseq("preprocess", f"-s de -t en --trainpref {data.parent}/text/train --destdir {tmp_path}")
    error = error_of(train(tmp_path, tmp_path, "--arch gnmt_m_ssl_tiny", fails=True))
    assert "one network for all languages needs one dictionary" in error


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["", "--bf16"])
def test_local_positions_learn_and_are_not_mistaken_for_sinusoids(data, tmp_path, precision):
    train(data, tmp_path, PLAIN, "--positions local --max-update 300", precision)
    checkpoint = tmp_path / "checkpoint_last.pt"
    # With one layer a side and no absolute positions, it can lose its place in the source.
    assert accuracy(generate(data, checkpoint)) > 0.75

    start = f"--finetune-from-model {checkpoint} --max-update 1"
    refusal = error_of(train(data, tmp_path / "on", PLAIN, start, fails=True))
    assert "was trained with --positions local" in refusal


def test_a_checkpoint_has_the_same_weights_before_and_after_the_teacher_begins(data, tmp_path):
    """fairseq's averaging of checkpoints needs that. An earlier release's teacher still resumes."""
    flags = f"{TWO_WAY} --teacher-refresh never --mono-start-update 2 --disable-validation"
    train(data, tmp_path, flags, "--max-update 1")
    before = list(weights(tmp_path))
    train(data, tmp_path, flags, "--max-update 4")
    assert list(weights(tmp_path)) == before
    expected, last = teacher(tmp_path), tmp_path / "checkpoint_last.pt"

    def as_in_an_earlier_release(state):
        moved = state["extra_state"]["train_iterator"].pop("teacher")
        state["model"] |= {f"teacher.{key}": weight for key, weight in moved.items()}

    edited(last, last, as_in_an_earlier_release)
    train(data, tmp_path, flags, "--max-update 6")
    assert expected and list(weights(tmp_path)) == before
    torch.testing.assert_close(teacher(tmp_path), expected, atol=0, rtol=0)


@pytest.mark.parametrize("precision", ["", "--bf16 --ema-fp32"])
def test_the_stored_average_decays_each_weight_once_and_resumes(data, tmp_path, precision):
    flags = f"{TWO_WAY} --teacher-refresh never --warmup-updates 1 --store-ema --ema-decay 0.5"
    train(data, tmp_path, flags, precision, "--max-update 2")
    before = run_state(tmp_path)["ema"]
    train(data, tmp_path, flags, precision, "--max-update 3")
    expected = {
        key: (before[key].float() + new) / 2 if new.is_floating_point() else new
        for key, new in weights(tmp_path).items()
    }
    tolerance = {"atol": 1e-6, "rtol": 0.02 if precision else 0, "check_dtype": False}
    if precision:  # an average of two rounded weights that nearly cancel is off by their rounding
        tolerance["atol"] = 1e-4
    torch.testing.assert_close(run_state(tmp_path)["ema"], expected, **tolerance)


def test_z_and_lms_that_were_never_trained_are_refused(data, transformer, tmp_path):
    flags = f"{SMALL_MGNMT} --translators-only --mono-ratio 0 --max-update 1"
    train(data, tmp_path, flags)
    last = tmp_path / "checkpoint_last.pt"
    for flag in ("--em-iterations 1", "--fusion-weight 0.1", "--rerank-lm-weight 0.1"):
        error = error_of(generate(data, last, flag, fails=True))
        assert flag.split()[0] in error and "only --translators-only" in error
    printed = generate(data, transformer, f"--lm-path {last} --lm-weight 0.1", fails=True)
    assert "are untrained" in error_of(printed)
    printed = train(data, tmp_path / "bleu", flags, "--eval-bleu --fusion-weight 0.1", fails=True)
    assert "only --translators-only" in error_of(printed)
    assert texts(generate(data, last, "--rerank-backward-weight 1 --beam 2 --max-len-b 3"))
