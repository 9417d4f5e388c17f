from dataclasses import replace

import ctranslate2
import pytest
import torch
from click.testing import CliRunner

from mgnmt_fairseq.cli.main import main
from mgnmt_fairseq.convert.export import write_model
from mgnmt_fairseq.decoding.em import EmDecoder
from mgnmt_fairseq.decoding.ensemble import Ensemble
from mgnmt_fairseq.decoding.search import Rules, Search
from mgnmt_fairseq.networks.embedding import Embedding
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.transformer import TransformerTranslator
from tests.support import tiny
from tests.support.commands import generate, texts


def export(checkpoint, out, *flags):
    return CliRunner().invoke(main, ["export", str(checkpoint), "--out", str(out), *flags])


def greedy(folder, sentences, **options):
    results = ctranslate2.Translator(str(folder)).translate_batch(sentences, beam_size=1, **options)
    return [result.hypotheses[0] for result in results]


@pytest.mark.parametrize("quantization", ["float32", "int8"])
def test_ctranslate2_gives_our_greedy_output(data, mgnmt, tmp_path, quantization):
    flags = ("--from", "en", "--to", "de", "--quantization", quantization)
    assert export(mgnmt, tmp_path / "model", *flags).exit_code == 0
    ours = generate(data, mgnmt, "-s en -t de --beam 1 --em-iterations 0")
    theirs = greedy(tmp_path / "model", [line.split() for line in texts(ours, "S")])
    assert [" ".join(words) for words in theirs] == texts(ours)


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize(
    ("pre_norm", "activation"), [(False, "gelu"), (True, "relu"), (True, "swiglu")]
)
def test_every_shape_of_transformer_survives(tmp_path, pre_norm, activation, local):
    encoder = replace(tiny.STACK, pre_norm=pre_norm, activation=activation, heads=4, local=local)
    decoder = replace(encoder, layers=1, ffn_width=8)
    tables = Embedding(12, 16), Embedding(20, 16, tied=False)
    translator = tiny.scramble(TransformerTranslator(*tables, encoder, decoder, latent_dim=3))
    for stack in (translator.encoder, translator.decoder):
        stack.input.tag = torch.nn.Parameter(torch.randn(16))
    symbols = ["<s>", "<pad>", "</s>", "<unk>", *map(str, range(4, 20))]
    write_model(translator, symbols[:12], symbols, tmp_path / "model")

    source = tiny.batch(3, 5, 1, 8)
    ensemble = Ensemble([MirrorNetwork({tiny.DE_EN: translator}, {})], tiny.DE_EN)
    ours = EmDecoder(ensemble, Search(1, rules=Rules(max_len_a=0, max_len_b=6)))(source)
    words = [[symbols[token] for token in row[0, :-1]] for row in tiny.unpadded(source)]
    theirs = greedy(
        tmp_path / "model", words, max_decoding_length=6, suppress_sequences=[["<pad>"]]
    )
    assert theirs == [[symbols[token] for token in t.candidates[0].tokens[:-1]] for t in ours]

    target = tiny.batch(40)
    (scored,) = ctranslate2.Translator(str(tmp_path / "model")).score_batch(
        words[-1:], [[symbols[token] for token in target[0, :-1]]]
    )
    expected = tiny.naive_log_likelihood(translator, target, tiny.unpadded(source)[-1])
    assert sum(scored.log_probs) == pytest.approx(expected.item(), rel=1e-4)


def test_mistakes_get_one_message_and_leave_nothing(transformer, tmp_path):
    out = tmp_path / "model"
    result = export(transformer, out, "--from", "en", "--to", "de")
    assert (result.exit_code, out.exists()) == (1, False)
    assert "cannot translate en-de" in result.output

    (tmp_path / "cut.pt").write_bytes(transformer.read_bytes()[:5000])
    assert "cut short" in export(tmp_path / "cut.pt", out, "--from", "de", "--to", "en").output
    assert "exists" in export(transformer, tmp_path, "--from", "de", "--to", "en").output
