"""Language models as teachers, through fairseq's commands."""

import re
import shutil

import pytest
import torch

from mgnmt_fairseq import MirrorModel
from mgnmt_fairseq.plugin.data.corpus import dictionary_of
from mgnmt_fairseq.store.checkpoints import Checkpoint
from mgnmt_fairseq.store.stock_checkpoints import to_fairseq
from tests.support import tiny
from tests.support.checkpoints import edited, load_model, weights
from tests.support.commands import (
    OPTIMISATION,
    PLAIN,
    PLUGIN,
    SMALL,
    SMALL_LM,
    SMALL_MGNMT,
    accuracy,
    error_of,
    fairseq,
    generate,
    logs,
    scores,
    texts,
    train,
)

LM_INIT = f"--arch lm_init_transformer_tiny {SMALL}"
STOCK_LM = (
    "--task language_modeling --sample-break-mode eos --arch transformer_lm --dropout 0 "
    "--decoder-embed-dim 32 --decoder-ffn-embed-dim 64 --decoder-layers 1 "
    "--decoder-normalize-before "
    "--decoder-attention-heads 4 --decoder-input-dim 32 --decoder-output-dim 32"
)


@pytest.fixture(scope="module")
def stock_lm(data, tmp_path_factory):
    """An English transformer_lm with untied embeddings, in its own data folder."""
    folder, text = tmp_path_factory.mktemp("stock_lm"), data.parent / "text"
    sets = f"--trainpref {text}/mono.en --validpref {text}/valid.en"
    fairseq("preprocess", f"--only-source {sets} --srcdict {text}/dict.txt --destdir {folder}")
    fairseq("train", folder, OPTIMISATION, STOCK_LM, f"--max-update 60 --save-dir {folder}")
    return folder / "checkpoint_last.pt"


def perplexity(printed):
    return float(re.findall(r"Perplexity: (\S+)", printed)[-1])


def eval_lm(data, checkpoint, flags="-s de -t en", **kwargs):
    return fairseq(
        "eval-lm", data, PLUGIN, flags, f"--path {checkpoint} --gen-subset valid", **kwargs
    )


@pytest.mark.parametrize(("source", "target"), [("de", "en"), ("en", "de")])
def test_eval_lm_repeats_the_perplexity_of_validation(data, lms, source, target):
    expected = 2 ** logs((lms.parent / "log").read_text(), "valid")[-1][f"nll_{target}"]
    assert perplexity(eval_lm(data, lms, f"-s {source} -t {target}")) == pytest.approx(
        expected, abs=0.01
    )
    assert expected < 10  # 13 would be chance among the language's words


def test_eval_lm_scores_the_lm_inside_mgnmt_at_z_zero(data, mgnmt, transformer):
    model = load_model(mgnmt)
    encode = dictionary_of(model.vocabularies["en"]).encode_line
    lines = [
        encode(line).long()[None]
        for line in (data.parent / "text/valid.en").read_text().splitlines()
    ]
    total = sum(tiny.naive_log_likelihood(model.network.language_models["en"], y) for y in lines)
    expected = (-total / sum(y.numel() for y in lines)).exp().item()
    assert perplexity(eval_lm(data, mgnmt)) == pytest.approx(expected, abs=0.01)
    assert "needs both text and an LM in en" in error_of(eval_lm(data, transformer, fails=True))


@pytest.mark.parametrize("kind", ["ours", "stock"])
def test_straight_after_transfer_the_decoder_is_the_lm(data, lms, stock_lm, tmp_path, kind):
    if kind == "ours":
        flags, expected = (
            f"--source-lm {lms} --target-lm {lms} --share-all-embeddings",
            eval_lm(data, lms),
        )
    else:
        flags = f"--target-lm {stock_lm} --untie-output-embeddings"
        expected = fairseq(
            "eval-lm",
            stock_lm.parent,
            f"--path {stock_lm} --gen-subset valid --sample-break-mode eos "
            "--required-batch-size-multiple 1",
        )
    printed = train(data, tmp_path, LM_INIT, flags, "--max-update 1 --lr 1e-12")
    assert logs(printed, "valid")[-1]["ppl"] == pytest.approx(perplexity(expected), abs=0.011)
    assert "to the de-en decoder" in printed
    assert ("to the de-en encoder" in printed) == (kind == "ours")
    (fresh,) = re.findall("not transferred: (.*)", printed)
    assert "de-en.decoder.cross_attention" in fresh
    assert ("de-en.encoder" in fresh) == (kind == "stock")


def test_one_shared_lm_starts_one_shared_translator_in_both_languages(data, tmp_path):
    shared, lm = "--share-all-embeddings --share-networks", tmp_path / "lm/checkpoint_last.pt"
    expected = logs(train(data, lm.parent, SMALL_LM, shared, "--max-update 60"), "valid")[-1]
    flags = f"--translators all --source-lm {lm} --target-lm {lm} --max-update 1 --lr 1e-12"
    found = logs(train(data, tmp_path, LM_INIT, shared, flags), "valid")[-1]
    assert found["nll_de-en"] == pytest.approx(expected["nll_en"], abs=0.002)
    assert found["nll_en-de"] == pytest.approx(expected["nll_de"], abs=0.002)


def test_a_gated_model_learns_keeps_its_lm_and_stands_alone(data, lms, tmp_path):
    own = shutil.copy(lms, tmp_path / "lm.pt")
    flags = (
        f"{LM_INIT} --source-lm {own} --target-lm {own} --gated-fusion --dropout 0.05 "
        "--weight-decay 0.01"
    )
    printed = train(data, tmp_path, flags, "--max-update 100")
    own.unlink()
    printed += train(data, tmp_path, flags, "--max-update 300")

    assert "without LM initialisation" not in printed
    first, *_, last = logs(printed, "train_inner")
    assert 0 < first["gate_lm"] != last["gate_lm"] < last["gate_translator"] <= 1
    prefix = "network.language_models.[en]."
    torch.testing.assert_close(
        weights(tmp_path, prefix), weights(lms.parent, prefix), atol=0, rtol=0
    )

    printed = generate(data, tmp_path / "checkpoint_last.pt", "--print-gates")
    assert accuracy(printed) > 0.85
    (shown,) = re.findall(r"G-0\t(.*)", printed)
    assert re.sub(r":[01]\.\d\d/[01]\.\d\d", "", shown) == texts(printed)[0] + " </s>"


def test_gates_without_lm_initialisation_warn(data, lms, transformer, tmp_path):
    flags = f"--gated-fusion --fusion-lm {lms} --finetune-from-model {transformer} --max-update 2"
    assert "gated fusion without LM initialisation" in train(data, tmp_path, PLAIN, flags)
    assert accuracy(generate(data, tmp_path / "checkpoint_last.pt")) > 0.85


@pytest.mark.slow
def test_mgnmt_from_lms_then_gates_then_em_decoding(data, lms, tmp_path):
    model = f"--arch mgnmt_tiny {SMALL} --lm-type transformer --free-bits 0.5 --word-dropout 0.02"
    first, second = tmp_path / "first", tmp_path / "second"
    printed = train(
        data, first, model, f"--source-lm {lms} --target-lm {lms} --mono-ratio 0 --max-update 250"
    )
    for part in ("de-en encoder", "en-de decoder", "de language model", "en language model"):
        assert f"to the {part}" in printed
    printed = train(
        data,
        second,
        model,
        f"--gated-fusion --finetune-from-model {first}/checkpoint_last.pt --max-update 10",
    )
    assert "without LM initialisation" not in printed
    prefix = "network.language_models."
    torch.testing.assert_close(weights(second, prefix), weights(first, prefix), atol=0, rtol=0)

    printed = generate(data, second / "checkpoint_last.pt", "--print-step --print-gates")
    assert accuracy(printed) > 0.85
    assert "0" not in texts(printed, "I")
    assert printed.count("G-") == 43


def test_gru_lms_initialise_those_inside_mgnmt(data, tmp_path):
    train(
        data,
        tmp_path / "lm",
        "--arch mirror_lm_tiny --lm-type gru --encoder-embed-dim 32 "
        "--lm-hidden-dim 32 --max-update 5",
    )
    train(
        data,
        tmp_path,
        SMALL_MGNMT,
        f"--target-lm {tmp_path}/lm/checkpoint_last.pt --max-update 1 --lr 1e-12",
    )
    prefix = "network.language_models.[en].gru."
    torch.testing.assert_close(weights(tmp_path, prefix), weights(tmp_path / "lm", prefix))


def test_shallow_fusion_equals_stock_fairseq(data, stock_lm, transformers, tmp_path):
    shutil.copytree(data, tmp_path / "data")
    data = shutil.copy(data / "dict.en.txt", tmp_path / "data/dict.txt").parent
    shape = (
        "--encoder-attention-heads 4 --decoder-attention-heads 4 "
        "--encoder-normalize-before --decoder-normalize-before"
    )
    fairseq(
        "train",
        data,
        f"-s de -t en --arch transformer {SMALL} {shape} {OPTIMISATION} "
        f"--max-update 1 --save-dir {tmp_path}",
    )
    twin, translator = (
        tmp_path / "checkpoint_last.pt",
        load_model(transformers).network.translators[tiny.DE_EN],
    )
    state = Checkpoint.read(twin).state
    state["model"] |= to_fairseq(translator.encoder, "encoder") | to_fairseq(
        translator.decoder, "decoder"
    )
    torch.save(state, twin)

    fusion = (
        f"--lm-path {stock_lm} --lm-weight 0.6 --nbest 3 --max-len-b 12 "
        "--required-batch-size-multiple 1"
    )
    # Without the plugin's list of safe types, this fairseq cannot open its own checkpoints.
    stock = f"--user-dir mgnmt_fairseq --task translation --gen-subset valid --path {twin}"
    theirs = fairseq("generate", data, "-s de -t en", stock, fusion)
    ours = generate(data, transformers, fusion)
    assert texts(ours) == texts(theirs) != texts(generate(data, transformers, "--nbest 3"))
    assert scores(ours) == pytest.approx(scores(theirs), abs=1e-4)


def test_fusion_at_weight_zero_and_in_interactive(data, transformers, lms):
    plain = generate(data, transformers)
    assert scores(generate(data, transformers, f"--lm-path {lms} --lm-weight 0")) == scores(plain)
    fusion = f"--lm-path {lms} --lm-weight 0.5"
    fused = scores(generate(data, transformers, fusion))
    typed = fairseq(
        "interactive",
        data,
        PLUGIN,
        f"-s de -t en --path {transformers} --input {data.parent}/text/valid.de",
        fusion,
    )
    assert scores(typed) == pytest.approx(fused, abs=1e-4)
    assert fused != scores(plain)


def test_a_good_backward_model_improves_the_ranking(data, transformers, transformer, lms):
    channel = (
        f"-s en -t de --backward-path {transformer} --lm-path {lms} "
        "--rerank-backward-weight 1 --rerank-lm-weight 0.3"
    )
    before = accuracy(generate(data, transformers, "-s en -t de"))
    assert accuracy(generate(data, transformers, channel)) > before + 0.05


def test_outside_models_that_do_not_fit_are_refused(data, transformer):
    hub = MirrorModel.from_pretrained(str(transformer.parent), transformer.name, str(data))
    for option, message in [
        ({"lm_weight": 0.3}, "--lm-weight needs --lm-path"),
        ({"lm_path": str(transformer)}, "models no language, not en"),
        ({"backward_path": str(transformer)}, "has no en-de translator"),
        ({"print_gates": True}, "the model has no gates"),
    ]:
        with pytest.raises(ValueError, match=message):
            hub.translate("de1 de2", **option)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            "--target-lm {lms} --encoder-embed-dim 48",
            "{lms} does not fit the de-en decoder: it has width 32, not 48",
        ),
        (
            "--source-lm {lms} --encoder-layers 2",
            "{lms} does not fit the de-en encoder: it has depth 1, not 2",
        ),
        (
            "--source-lm {lms} --target-lm {stock} --share-all-embeddings",
            "the LMs in {lms} and {stock} have different embeddings",
        ),
        (
            "--target-lm {lms} --share-all-embeddings --share-networks",
            "{lms} does not fit the de-en decoder: pre-train it with --share-networks too",
        ),
        ("--target-lm {stock}", "give --untie-output-embeddings"),
        ("--source-lm {lms} --gated-fusion", "--gated-fusion needs a trained en LM"),
        ("", "needs --source-lm, --target-lm or both"),
    ],
)
def test_an_lm_that_does_not_fit_is_refused(data, lms, stock_lm, tmp_path, flags, message):
    paths = {"lms": lms, "stock": stock_lm}
    printed = train(data, tmp_path, LM_INIT, flags.format(**paths), "--max-update 1", fails=True)
    assert message.format(**paths) in error_of(printed)


def test_an_lm_of_another_language_or_dictionary_is_refused(data, lms, stock_lm, tmp_path):
    train(data, tmp_path / "de", SMALL_LM, "--language-models source --max-update 1")
    german = tmp_path / "de/checkpoint_last.pt"
    error = error_of(train(data, tmp_path, LM_INIT, "--target-lm", german, fails=True))
    assert f"{german} models de, not en ({data}/dict.en.txt)" in error

    other = shutil.copytree(data, tmp_path / "data")
    first, second, *rest = (data / "dict.en.txt").read_text().splitlines(keepends=True)
    (other / "dict.en.txt").write_text("".join([second, first, *rest]))
    for lm in (lms, stock_lm):
        error = error_of(train(other, tmp_path, LM_INIT, "--target-lm", lm, fails=True))
        assert f"{lm} was trained with" in error
        assert f"{other}/dict.en.txt has other symbols on 2 lines" in error


def test_no_setting_of_a_stock_lm_is_evaluated(data, transformer, stock_lm, tmp_path):
    code = f"[__import__('os').mkdir('{tmp_path}/ran') or 9]"
    cutoffs = {
        "adaptive_softmax_cutoff": code,
        "adaptive_input_cutoff": code,
        "adaptive_input": True,
    }
    lm = edited(stock_lm, tmp_path / "lm.pt", lambda state: state["cfg"]["model"].update(cutoffs))
    assert texts(generate(data, transformer, f"--lm-path {lm} --lm-weight 0.1"))
    assert not (tmp_path / "ran").exists()
