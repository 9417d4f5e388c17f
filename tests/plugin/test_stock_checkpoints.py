"""Stock fairseq's transformer, wherever a checkpoint of ours is taken."""

import shutil
import sys
from argparse import Namespace
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
from fairseq import options
from fairseq.data import Dictionary
from fairseq.models import ARCH_MODEL_REGISTRY

from mgnmt_fairseq.networks.tokens import decoder_input, lengths
from mgnmt_fairseq.store.checkpoints import Checkpoint
from mgnmt_fairseq.store.external_models import load_translators
from mgnmt_fairseq.store.vocabulary import Vocabulary
from tests.support import commands, tiny
from tests.support.checkpoints import MakesAFolder, edited, weights
from tests.support.commands import SMALL, error_of, fairseq, generate, scores, texts, train

SAME_SHAPE = f"--arch mirror_transformer_base {SMALL} --untie-output-embeddings"


@pytest.fixture
def untrained(tmp_path):
    """Builds a stock model from flags, and the state that old fairseq would have saved of it."""
    path = tmp_path / "data/dict.en.txt"
    path.parent.mkdir()
    path.write_text("".join(f"w{number} 1\n" for number in range(12)))
    dictionary = Dictionary.load(str(path))
    task = SimpleNamespace(source_dictionary=dictionary, target_dictionary=dictionary)

    def build(flags=""):
        words = f"nowhere -s de -t en --arch transformer {SMALL} --encoder-layers 2 {flags}".split()
        args = options.parse_args_and_arch(options.get_training_parser(), words)
        model = tiny.scramble(ARCH_MODEL_REGISTRY[args.arch].build_model(args, task)).eval()
        plain = {k: v for k, v in vars(args).items() if isinstance(v, str | int | float | None)}
        return model, {"args": Namespace(**plain), "model": dict(model.state_dict())}

    def convert(state, **saving):
        torch.save(state, tmp_path / "stock.pt", **saving)
        vocabularies = dict.fromkeys(tiny.DE_EN, Vocabulary.load(path))
        return load_translators(tmp_path / "stock.pt", [tiny.DE_EN], vocabularies)

    return SimpleNamespace(build=build, convert=convert)


def assert_computes_the_same(stock, network):
    source, previous = tiny.batch(5, 5), decoder_input(tiny.batch(4, 4))
    ours = network.translator(tiny.DE_EN)
    found = ours.output_layer.log_probs(ours(previous, source, None))
    expected = stock(source, lengths(source), previous)[0].log_softmax(2)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(
    "flags",
    [
        "--encoder-normalize-before --activation-fn gelu --decoder-attention-heads 2",
        "--decoder-normalize-before --share-decoder-input-output-embed --decoder-ffn-embed-dim 8",
        "--share-all-embeddings --encoder-layerdrop 0.5",
        "--share-all-embeddings --no-scale-embedding",
    ],
)
def test_these_compute_what_fairseq_does(untrained, flags):
    stock, state = untrained.build(flags)
    assert_computes_the_same(stock, untrained.convert(state))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        *(
            (flag, flag)
            for flag in (
                *("--decoder-learned-pos", "--layernorm-embedding", "--activation-fn tanh"),
                *("--no-token-positional-embeddings", "--cross-self-attention"),
            )
        ),
        ("--decoder-normalize-before --no-decoder-final-norm", "--no-decoder-final-norm"),
        ("--decoder-embed-dim 16", "different widths"),
        ("--decoder-output-dim 16", "different widths"),
        ("--arch transformer_align", "but a transformer_align"),
    ],
)
def test_the_others_are_refused_with_their_cause(untrained, flags, cause):
    with pytest.raises(ValueError, match=f"stock.pt .*{cause}"):
        untrained.convert(untrained.build(flags)[1])


def test_a_forks_swiglu_is_not_taken_for_ours(untrained):
    _, state = untrained.build()
    state["args"].activation_fn = "swiglu"
    with pytest.raises(ValueError, match="trained with --activation-fn swiglu"):
        untrained.convert(state)


def test_other_tasks_weights_and_dictionaries_are_refused(untrained, tmp_path):
    _, state = untrained.build()
    with pytest.raises(ValueError, match=r"does not: decoder\.adapter"):
        untrained.convert(state | {"model": state["model"] | {"decoder.adapter": torch.ones(1)}})
    (tmp_path / "dict.en.txt").write_text("".join(f"w{11 - n} 1\n" for n in range(12)))
    with pytest.raises(ValueError, match="other symbols on 12 lines"):
        untrained.convert(state)
    state["args"].task = "translation_multi_simple_epoch"
    with pytest.raises(ValueError, match="--task translation_multi_simple_epoch"):
        untrained.convert(state)


def test_a_checkpoint_of_fairseq_0_6_is_read_without_running_it(untrained, monkeypatch, tmp_path):
    stock, state = untrained.build()
    old = state["model"]
    for key in [key for key in old if ".q_proj." in key]:
        parts = [old.pop(key.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        old[key.replace("q_proj.", "in_proj_")] = torch.cat(parts)
    for key in [key for key in old if key.startswith("encoder.layers") and "layer_norm" in key]:
        numbered = key.replace("self_attn_layer_norm", "layer_norms.0")
        old[numbered.replace("final_layer_norm", "layer_norms.1")] = old.pop(key)
    old["decoder.embed_out"] = old.pop("decoder.output_projection.weight")
    del state["args"].activation_fn
    state["args"].data = ["nowhere"]

    meters = ModuleType("fairseq.meters")
    meters.AverageMeter = type("AverageMeter", (), {"__module__": meters.__name__})
    monkeypatch.setitem(sys.modules, meters.__name__, meters)
    meter = meters.AverageMeter()
    meter.val = np.float64(1)
    state["extra_state"] = {"train_meters": {"loss": meter}}
    legacy = {"_use_new_zipfile_serialization": False}
    assert_computes_the_same(stock, untrained.convert(state, **legacy))

    meter.val = MakesAFolder(tmp_path / "ran")
    with pytest.raises(ValueError, match="more than plain data"):
        untrained.convert(state, **legacy)
    assert not (tmp_path / "ran").exists()


def test_generate_prints_what_stock_fairseq_does_and_runs_no_stored_setting(stock, tmp_path):
    data, flags = (
        stock / "data-bin",
        "--user-dir mgnmt_fairseq --gen-subset valid --num-workers 0 --cpu",
    )
    expected = fairseq("generate", data, "--path", stock / "de-en.pt", flags)

    def add_code(state):
        code = f"__import__('os').mkdir('{tmp_path}/ran')"
        state["cfg"]["task"]["eval_bleu_args"] = state["cfg"]["common"]["user_dir"] = code
        state["cfg"]["model"].encoder_embed_path = code

    found = generate(data, edited(stock / "de-en.pt", tmp_path / "a.pt", add_code))
    assert texts(found) == texts(expected) and not (tmp_path / "ran").exists()
    assert scores(found) == pytest.approx(scores(expected), abs=1e-3)
    reranked = generate(data, stock / "de-en.pt", "--backward-path", stock / "en-de.pt")
    assert max(scores(reranked)) < max(scores(found))
    validated = fairseq(
        "validate",
        data,
        commands.PLUGIN,
        f"--path {stock}/de-en.pt -s de -t en --cpu --batch-size 8",
    )
    assert "loss" in error_of(validated)


def test_mgnmt_starts_from_it_and_is_taught_by_it(stock, tmp_path):
    data = shutil.copytree(stock / "data-bin", tmp_path / "data")
    for suffix in ("bin", "idx"):
        shutil.copy(data / f"train.de-en.en.{suffix}", data / f"train.en-None.en.{suffix}")
    flags = f"--finetune-from-model {stock}/de-en.pt --teacher-path {stock}/en-de.pt"
    small = "--arch mgnmt_base --latent-dim 4 --lm-hidden-dim 8 --posterior-hidden-dim 8"
    train(data, tmp_path, SAME_SHAPE, small, flags, "--lr 1e-9 --max-update 2 --disable-validation")
    before = Checkpoint.read(stock / "de-en.pt").weights
    after = weights(tmp_path, "network.translators.")
    for ours, theirs in [
        ("[de-en].encoder.layers.0.feed_forward.block.expand", "encoder.layers.0.fc1"),
        ("[en-de].encoder.input.embedding", "decoder.embed_tokens"),
    ]:
        torch.testing.assert_close(after[f"{ours}.weight"], before[f"{theirs}.weight"])


def test_training_neither_misreads_it_nor_overwrites_it(stock, tmp_path):
    data, start = stock / "data-bin", f"--finetune-from-model {stock}/de-en.pt"
    printed = train(data, tmp_path, SAME_SHAPE, start, "--encoder-attention-heads 4", fails=True)
    assert "--encoder-attention-heads 8" in error_of(printed)
    shutil.copy(stock / "de-en.pt", tmp_path / "checkpoint_last.pt")
    printed = train(data, tmp_path, SAME_SHAPE, "--max-update 1", fails=True)
    assert "does not hold a mgnmt_fairseq model" in error_of(printed)
