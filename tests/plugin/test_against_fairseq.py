"""Stock fairseq is the oracle for the layers, the loss and the search."""

from dataclasses import replace

import pytest
import torch
from fairseq import checkpoint_utils
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss
from fairseq.sequence_generator import SequenceGenerator

from mgnmt_fairseq.decoding.em import EmDecoder
from mgnmt_fairseq.decoding.ensemble import Ensemble
from mgnmt_fairseq.decoding.search import Rules, Search
from mgnmt_fairseq.networks.embedding import Embedding
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.tokens import PAD, decoder_input, lengths
from mgnmt_fairseq.networks.transformer import TransformerTranslator
from mgnmt_fairseq.networks.transformer_layers import StackConfig
from mgnmt_fairseq.store.stock_checkpoints import load_from_fairseq, to_fairseq
from mgnmt_fairseq.training.elbo import Elbo, joint_terms
from tests.support import tiny
from tests.support.commands import OPTIMISATION, SMALL, fairseq

VARIANTS = {
    "post-norm": "--activation-fn gelu",
    "pre-norm": "--encoder-normalize-before --decoder-normalize-before --share-all-embeddings",
}


@pytest.fixture(scope="module", params=VARIANTS)
def twins(request, data, tmp_path_factory):
    """A half-trained stock Transformer, and our network with its weights."""
    folder, pre_norm = tmp_path_factory.mktemp("stock"), request.param == "pre-norm"
    flags = f"--arch transformer {SMALL} --encoder-layers 2 --decoder-layers 2 --max-update 40"
    fairseq(
        "train",
        data,
        "-s de -t en",
        OPTIMISATION,
        flags,
        VARIANTS[request.param],
        "--save-dir",
        folder,
    )
    (stock,), _ = checkpoint_utils.load_model_ensemble([str(folder / "checkpoint_last.pt")])

    config = StackConfig(layers=2, heads=8, ffn_width=64, pre_norm=pre_norm)
    config = config if pre_norm else replace(config, activation="gelu")
    tables = [Embedding(len(stock.decoder.dictionary), 32, tied=pre_norm) for _ in range(2)]
    ours = TransformerTranslator(*tables, config, config)
    load_from_fairseq(ours.encoder, stock.state_dict(), "encoder")
    load_from_fairseq(ours.decoder, stock.state_dict(), "decoder")
    return stock.eval(), MirrorNetwork({tiny.DE_EN: ours}, {}).eval()


def test_the_smoothed_loss_is_fairseqs(twins):
    stock, ours = twins
    source, target = tiny.batch(5, 2, 4), tiny.batch(3, 6, 1)
    log_probs = stock(source, lengths(source), decoder_input(target))[0].log_softmax(2)
    expected, _ = label_smoothed_nll_loss(log_probs.flatten(0, 1), target.flatten(), 0.1, PAD)
    loss = Elbo(label_smoothing=0.1)(ours, {"de": source, "en": target}, joint_terms(ours))
    torch.testing.assert_close(loss.total, expected)


@pytest.mark.parametrize(
    ("beam", "lenpen", "temperature", "min_len", "unkpen"),
    [(1, 1.0, 1.0, 1, 0), (5, 1.0, 1.0, 1, 0), (3, 0.5, 1.5, 4, 0), (8, 2.0, 1.0, 1, -3)],
)
def test_the_nbest_lists_are_fairseqs(twins, beam, lenpen, temperature, min_len, unkpen):
    stock, ours = twins
    source = tiny.batch(*[2, 3, 4, 5] * 5, vocabulary=16)
    expected = SequenceGenerator(
        [stock],
        stock.decoder.dictionary,
        beam_size=beam,
        max_len_b=8,
        min_len=min_len,
        len_penalty=lenpen,
        unk_penalty=unkpen,
        temperature=temperature,
    ).generate([stock], {"net_input": {"src_tokens": source, "src_lengths": lengths(source)}})

    search = Search(beam, lenpen, rules=Rules(min_len, 0, 8, unkpen))
    found = EmDecoder(Ensemble([ours], tiny.DE_EN, temperature=temperature), search)(source)
    for translation, hypotheses in zip(found, expected, strict=True):
        for candidate, hypothesis in zip(translation.candidates, hypotheses, strict=True):
            assert candidate.tokens.tolist() == hypothesis["tokens"].tolist()
            assert candidate.score == pytest.approx(hypothesis["score"].item(), abs=1e-4)


def test_weights_go_back_to_fairseq_unchanged(twins):
    stock, ours = twins
    translator = ours.translators[tiny.DE_EN]
    weights = to_fairseq(translator.encoder, "encoder") | to_fairseq(translator.decoder, "decoder")
    named = stock.named_parameters(remove_duplicate=False)
    # Official fairseq also keeps copies for a fast path, such as fc1_weight.
    expected = {name: weight for name, weight in named if name.endswith((".weight", ".bias"))}
    torch.testing.assert_close(weights, expected, atol=0, rtol=0)
