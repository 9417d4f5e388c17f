"""Each system's criterion, built from its flags, against its equation written out by hand."""

from unittest.mock import Mock

import pytest
import torch

from mgnmt_fairseq.networks.tokens import BOS
from mgnmt_fairseq.plugin.criterion import Batch
from mgnmt_fairseq.plugin.data.batch_stream import BatchLimits
from mgnmt_fairseq.training import teacher
from tests.support import tiny
from tests.support.in_process import build
from tests.support.objectives import expected_loss

BOTH = [("en", "de"), ("de", "en")]
MIRROR = [*BOTH, ("de", None), ("en", None)]
INTO = {
    name: [(name, given) for given in ("de", "en", "fr", None) if given != name]
    for name in ("de", "en", "fr")
}
THREE = "mgnmt_tiny --extra-langs fr"


@pytest.mark.parametrize(
    ("flags", "real", "terms", "weight"),
    [
        ("mirror_transformer_tiny", "de en", [("en", "de")], 1),
        ("mirror_rnmt_tiny", "de en", [("en", "de")], 1),
        ("mirror_lm_tiny", "en", [("en", None)], 1),
        ("mirror_transformer_tiny --gated-fusion", "de en", [("en", "de")], 1),
        ("mirror_transformer_tiny --translators all", "de en", BOTH, 1),
        ("mirror_transformer_tiny --translators all", "en", [("en", "de")], 1),
        ("mgnmt_tiny", "de en", MIRROR, 1 / 2),
        ("mgnmt_rnmt_tiny", "de en", MIRROR, 1 / 2),
        ("mgnmt_rnmt_tiny", "de", [("de", "en"), ("de", None)], 1 / 2),
        ("gnmt_tiny", "de en", [("en", "de"), ("de", None)], 1),
        ("gnmt_m_ssl_tiny", "de en", MIRROR, 1 / 2),
        ("gnmt_m_ssl_tiny", "en", [("en", "de"), ("en", None)], 1),
        (THREE, "de en fr", INTO["de"] + INTO["en"] + INTO["fr"], 1 / 3),
        (THREE, "de fr", INTO["de"] + INTO["fr"], 1 / 3),
        (THREE, "en", INTO["en"], 1 / 3),
    ],
)
def test_the_loss_equals_the_equation(data, flags, real, terms, weight):
    task, model, criterion = build(data, flags)
    batch = {language: tiny.batch(3, 1 + place) for place, language in enumerate(real.split())}
    example = task.examples.complete(batch)
    sentences = example.sentences
    assert all(sentences[language] is batch[language] for language in batch)
    assert sorted(sentences) == model.network.languages or not model.network.translators

    torch.manual_seed(3)
    loss, sample_size, _ = criterion(model, Batch([example]))
    torch.testing.assert_close(loss, expected_loss(model.network, sentences, terms, weight, seed=3))
    assert sample_size == sum(batch[language].ne(1).sum() for language in dict(terms))


def test_gnmt_m_ssl_is_one_network_that_translates_text_into_itself(data):
    task, model, _ = build(data, "gnmt_m_ssl_tiny")
    network, text = model.network, tiny.batch(4)
    assert task.examples.complete({"en": text}).sentences["de"] is text
    for part in (network.translators, network.language_models):
        first, second = (dict(part[key].named_parameters()) for key in part)
        assert {name.split(".")[-1] for name in first if first[name] is not second[name]} == {"tag"}
    assert len(list(network.posterior.readers.parameters())) == len(
        list(network.posterior.readers["de"].parameters())
    )


def test_only_the_pseudo_side_is_tagged(data):
    task, _, _ = build(data, "mirror_transformer_tiny --translators all --tag-pseudo-source")
    text = tiny.batch(4, 2)
    sentences = task.examples.complete({"en": text}).sentences
    assert sentences["en"] is text
    assert sentences["de"][:, 0].tolist() == [BOS, BOS]


def passes_over_monolingual_text(data, flags):
    """The task, and a function that makes the examples of an epoch."""
    flags = f"mirror_transformer_tiny --translators all --mono-only {flags}"
    task, _, _ = build(data, flags)
    task.load_dataset("train", for_training=True)
    batches = task.training_data
    batches.plan(BatchLimits(400, None, 1, {"de": 99, "en": 99}), seed=1, batches_per_update=1)

    def examples_of(epoch):
        made = (task.examples.training_batch(batches[number]) for number in batches.epoch(epoch))
        return [example for batch in made for example in batch.examples]

    return task, examples_of


@pytest.mark.parametrize(
    ("flags", "is_kept"),
    [("", True), ("--pseudo-search beam", True), ("--pseudo-search sampling", False)],
)
def test_a_frozen_teacher_translates_in_bulk_and_once(data, mgnmt, monkeypatch, flags, is_kept):
    search = Mock(wraps=teacher.best_translations)
    monkeypatch.setattr(teacher, "best_translations", search)
    _, examples_of = passes_over_monolingual_text(data, f"--teacher-path {mgnmt} {flags}")
    first, searches = examples_of(1), search.call_count
    examples_of(2)
    assert (searches < len(first) / 4) == (search.call_count == searches) == is_kept


def test_bulk_translation_pairs_every_line_with_its_own_translation(data, mgnmt):
    flags = f"--teacher-path {mgnmt} --tag-pseudo-source"
    task, examples_of = passes_over_monolingual_text(data, flags)
    state, examples = torch.get_rng_state(), examples_of(1)
    assert torch.get_rng_state().equal(state)  # or a resumed run would draw other dropout
    lines = set()
    for example in examples:
        (real,) = {term.language for term in example.terms}
        alone = task.examples.complete({real: example.sentences[real]})
        torch.testing.assert_close(example.sentences, alone.sentences)
        lines |= {tuple(row.flatten().tolist()) for row in tiny.unpadded(example.sentences[real])}
    texts = [c.sides[name] for name, (c,) in task.training_data.monolingual.items()]
    assert lines == {tuple(line.tolist()) for text in texts for line in text.sentences}


def test_frozen_lms_run_without_dropout_or_gradients(data):
    task, model, criterion = build(data, "mgnmt_tiny --gated-fusion")
    example = task.examples.complete({"de": tiny.batch(3), "en": tiny.batch(2)})
    criterion(model, Batch([example]))[0].backward()
    network = model.train().network
    assert network.translators.training
    assert not any(module.training for module in network.language_models.modules())
    assert all(parameter.grad is None for parameter in network.language_models.parameters())
    assert all(parameter.grad.any() for parameter in network.gates.parameters())
