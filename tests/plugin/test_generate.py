"""fairseq-generate and its relatives on the toy language."""

import shutil
import subprocess
import sys

import pytest
import torch

from mgnmt_fairseq import MirrorModel
from mgnmt_fairseq.store.checkpoints import Checkpoint
from tests.support.commands import (
    PLUGIN,
    accuracy,
    error_of,
    fairseq,
    generate,
    lines,
    scores,
    texts,
)


@pytest.fixture(scope="module")
def hub(data, mgnmt):
    return MirrorModel.from_pretrained(str(mgnmt.parent), mgnmt.name, str(data))


@pytest.mark.parametrize(("subset", "count"), [("test1", 1), ("test2", 6), ("test", 1003)])
def test_no_sentence_is_dropped(data, mgnmt, subset, count):
    assert len(texts(generate(data, mgnmt, "--gen-subset", subset))) == count


def test_shards_cover_the_input_once(data, mgnmt):
    shards = [
        generate(data, mgnmt, f"--batch-size 8 --num-shards 2 --shard-id {n}") for n in (0, 1)
    ]
    assert [len(texts(shard)) for shard in shards] == [24, 19]


def test_nbest_steps_and_history(data, mgnmt):
    printed = generate(data, mgnmt, "--beam 4 --nbest 3 --print-step --retain-iter-history")
    found = scores(printed)
    assert len(found) == 3 * 43
    assert all(found[i] >= found[i + 1] >= found[i + 2] for i in range(0, len(found), 3))
    steps = [int(step) for step in texts(printed, "I")]
    assert set(steps) <= {1, 2, 3}
    assert len(lines(printed, "E")) == sum(steps) + len(steps)


def test_no_rounds_is_one_plain_pass_whose_scores_the_references_repeat(data, mgnmt):
    plain = generate(data, mgnmt, "--em-iterations 0 --print-step")
    forced = generate(data, mgnmt, "--em-iterations 0 --score-reference")
    assert set(texts(plain, "I")) == {"0"}
    assert texts(forced) == texts(forced, "T")
    rows = zip(texts(plain), texts(forced), scores(plain), scores(forced), strict=True)
    differences = [abs(ours - its) for output, reference, ours, its in rows if output == reference]
    assert len(differences) > 35
    assert max(differences) < 1e-3


def test_an_ensemble_of_unlike_models(data, mgnmt, transformer):
    printed = generate(data, f"{mgnmt}:{transformer}")
    assert accuracy(printed) > 0.9
    assert scores(printed) != scores(
        generate(data, mgnmt, "--fusion-weight 0 --rerank-backward-weight 0")
    )


def test_sampling_follows_the_seed(data, mgnmt):
    def samples(seed):
        return texts(
            generate(data, mgnmt, f"--sampling --temperature 2 --beam 2 --nbest 2 --seed {seed}")
        )

    assert samples(1) == samples(1) != samples(2)


def test_interactive_answers_every_line_in_order(data, mgnmt, tmp_path):
    (tmp_path / "input").write_text("en2 en1 en3 en8\n\nen5 en4\nunheard <pad> of\n")
    flags = f"-s en -t de --path {mgnmt} --input {tmp_path}/input --buffer-size 9 --batch-size 9"
    outputs = texts(fairseq("interactive", data, PLUGIN, flags))
    assert len(outputs) == 4
    assert (outputs[0], outputs[2]) == ("de1 de2 de3 de8", "de4 de5")
    printed = fairseq("interactive", data, PLUGIN, flags, "--print-step", fails=True)
    assert "--print-step cannot be honoured" in error_of(printed)


def test_from_pretrained_serves_both_directions(hub, data, mgnmt):
    assert hub.translate(["de1 de2 de3 de8", "de4 de5"]) == ["en2 en1 en3 en8", "en5 en4"]
    backward = MirrorModel.from_pretrained(
        str(mgnmt.parent), mgnmt.name, str(data), source_lang="en", target_lang="de"
    )
    assert backward.translate("en5 en4", em_iterations=0) == "de4 de5"


@pytest.mark.parametrize(
    "option",
    [
        {"lenpen": 2},
        {"unnormalized": True},
        {"temperature": 2},
        {"min_len": 6},
        {"max_len_b": 1},
        {"em_iterations": 0},
        {"latent_samples": 2},
        {"fusion_weight": 0.7},
        {"rerank_forward_weight": 0},
        {"rerank_backward_weight": 2},
        {"rerank_source_lm_weight": 1},
        {"rerank_kl_weight": 1},
    ],
    ids=str,
)
def test_each_option_has_an_effect(hub, option):
    source = [hub.encode("de1 de2 de3")]
    assert hub.generate(source, **option)[0][0]["score"] != hub.generate(source)[0][0]["score"]


def test_the_default_length_limit_follows_the_source(hub):
    ((found, *_),) = hub.generate(
        [hub.encode("de1 de2 " * 60)], beam=1, min_len=250, em_iterations=0
    )
    assert len(found["tokens"]) > 250
    rules = hub.task.build_generator(hub.models, hub.cfg.generation).decoder.search.rules
    assert rules.limits(torch.tensor([300])) > 600


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"diverse_beam_groups": 2}, "--diverse-beam-groups is not supported"),
        ({"match_source_len": True}, "--match-source-len is not supported"),
        ({"constraints": "ordered"}, "--constraints is not supported"),
        ({"retain_dropout": True}, "--retain-dropout is not supported"),
        ({"iter_decode_max_iter": 3}, "--iter-decode-max-iter is not supported"),
        ({"sampling_topk": 3}, "need --sampling"),
        ({"nbest": 9}, "needs at least --beam 9"),
        ({"em_iterations": -1}, "--em-iterations must be at least 0"),
        ({"em_iterations": 0, "draft_beam": 2}, "--draft-beam cannot be honoured"),
        ({"em_iterations": 0, "rerank_share": 0.6}, "cannot be honoured: nothing is reranked"),
        ({"rerank_share": 0}, "--rerank-share must be above 0 and at most 1"),
        ({"rerank_share": 3}, "--rerank-share must be above 0 and at most 1"),
        ({"em_iteration": 1}, "no generation option called em_iteration"),
        ({"prefix_allowed_tokens_fn": print}, "prefix_allowed_tokens_fn is not supported"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(hub, option, message):
    with pytest.raises(ValueError, match=message):
        hub.translate("de1 de2", **option)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--print-alignment", "--print-alignment is not supported"),
        ("--em-iterations 2", "--em-iterations cannot be honoured: the model has no latent"),
        ("--mono-ratio 2", "--mono-ratio cannot be honoured: it is a flag of training"),
        ("--fusion-weight 0.3", "the model has no en language model"),
        ("-s en -t de", "cannot translate en-de: it translates de-en"),
    ],
)
def test_a_plain_transformer_refuses_what_it_lacks(data, transformer, flags, message):
    assert message in error_of(generate(data, transformer, flags, fails=True))


def test_a_dictionary_with_two_rows_swapped_is_refused(data, mgnmt, tmp_path):
    other = shutil.copytree(data, tmp_path / "data")
    first, second, *rest = (data / "dict.en.txt").read_text().splitlines(keepends=True)
    (other / "dict.en.txt").write_text("".join([second, first, *rest]))
    error = error_of(generate(other, mgnmt, fails=True))
    assert f"{other}/dict.en.txt has other symbols on 2 lines, first 'de1' on line 1" in error


def test_a_newer_format_is_refused(data, mgnmt, tmp_path):
    state = Checkpoint.read(mgnmt).state
    state["model"]["version.format"] += 1
    torch.save(state, tmp_path / "newer.pt")
    assert "upgrade mgnmt_fairseq" in error_of(generate(data, tmp_path / "newer.pt", fails=True))


def test_the_package_may_be_imported_before_fairseq_and_named_as_well(data, mgnmt, tmp_path):
    code = "import mgnmt_fairseq; from fairseq_cli.generate import cli_main; cli_main()"
    flags = f"{data} {PLUGIN} --path {mgnmt} --gen-subset test2".split()
    command = [sys.executable, "-c", code, *flags]
    done = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)
    assert len(texts(done.stdout)) == 6
