"""--eval-bleu: sacreBLEU on detokenised text, in every direction."""

import json
import logging
from argparse import Namespace
from collections.abc import Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from fairseq.data import encoders
from fairseq.logging import metrics
from sacrebleu import BLEU
from torch import Tensor

from mgnmt_fairseq.decoding.config import build_decoder
from mgnmt_fairseq.flags import flag_name, refuse_if_set
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.tokens import PAD
from mgnmt_fairseq.plugin.data.corpus import BinarisedCorpus, Side, dictionary_of
from mgnmt_fairseq.plugin.generator import GENERATE_ONLY, decoding_config
from mgnmt_fairseq.plugin.task_config import MirrorTaskConfig
from mgnmt_fairseq.store.vocabulary import Vocabulary
from mgnmt_fairseq.text.scoring import bleu_for

logger = logging.getLogger(__name__)

_PREFIX = "_bleu_"  # fairseq prints no meter that starts with an underscore


class BleuValidator:
    def __init__(
        self, cfg: MirrorTaskConfig, network: MirrorNetwork, vocabularies: Mapping[str, Vocabulary]
    ):
        if not network.translators:
            raise ValueError("--eval-bleu cannot be honoured: the model has no translator")
        given = _json_flag(cfg, "eval_bleu_args")
        config = decoding_config(cfg, given)
        refuse_if_set(SimpleNamespace(**given), GENERATE_ONLY, "use fairseq-generate for that")
        refuse_if_set(config, ["print_gates"], "use fairseq-generate for that")
        for direction in network.translators:  # a wrong flag is refused before any training
            build_decoder([network], direction, config)
        self.network, self.config = network, config
        self.cfg = cfg
        self.vocabularies = vocabularies
        self.languages: dict[str, _Language] = {}

    def prepare_for(self, valid: BinarisedCorpus) -> None:
        for name, side in valid.sides.items():
            if name not in self.languages:
                self.languages[name] = _Language(self.cfg, name, self.vocabularies[name], side)

    def statistics(
        self, sentences: Mapping[str, Tensor], translators_only: bool
    ) -> dict[str, Tensor]:
        """Counts that can be summed over batches and ranks."""
        counts = {}
        for direction in self.network.translators:
            if not sentences.keys() >= set(direction):
                continue
            target = self.languages[direction.target]
            decoder = build_decoder(
                [self.network], direction, self.config, translators_only=translators_only
            )
            translations = decoder(sentences[direction.source])
            outputs = [target.text(each.candidates[0].tokens, "<unk>") for each in translations]
            # Spelled differently, so that two unknown words do not count as a match.
            references = [target.text(row, "<<unknown>>") for row in sentences[direction.target]]
            if self.cfg.eval_bleu_print_samples:
                logger.info(f"{direction}: {outputs[0]} | reference: {references[0]}")
            totals = target.bleu.counts(outputs, references).sum(0)
            counts[f"{_PREFIX}{direction}"] = torch.tensor(totals, dtype=torch.float64)
        return counts


def log_bleu(logging_outputs: Sequence[Mapping[str, Any]]) -> None:
    """Log `bleu_de-en` and so on, and their mean as `bleu`."""
    keys = [key for key in logging_outputs[0] if key.startswith(_PREFIX)]
    for key in keys:
        metrics.log_scalar(
            key, torch.stack([output[key] for output in logging_outputs]).sum(0).cpu()
        )
        metrics.log_derived(key[1:], partial(_mean_bleu, [key]))
    if keys:
        metrics.log_derived("bleu", partial(_mean_bleu, keys))


def _mean_bleu(keys: Sequence[str], meters: Mapping[str, Any]) -> float:
    def bleu(key: str) -> float:
        output_length, reference_length, *ngrams = meters[key].sum.long().tolist()
        return BLEU.compute_bleu(
            ngrams[:4], ngrams[4:], output_length, reference_length, smooth_method="exp"
        ).score

    return round(sum(map(bleu, keys)) / len(keys), 2)


class _Language:
    def __init__(
        self, cfg: MirrorTaskConfig, name: str, vocabulary: Vocabulary, sample: Side
    ) -> None:
        """`sample` is text of the language, whose script decides how BLEU tokenises it."""
        self.dictionary = dictionary_of(vocabulary)
        self.subwords = cfg.eval_bleu_remove_bpe or _subword_scheme(self.dictionary.symbols)
        self.detokenizer = None
        if cfg.eval_bleu_detok:
            flags = {"target_lang": name, **_json_flag(cfg, "eval_bleu_detok_args")}
            self.detokenizer = encoders.build_tokenizer(
                Namespace(tokenizer=cfg.eval_bleu_detok, **flags)
            )
        self.bleu = bleu_for(
            name, (self.text(sample.sentences[line], "") for line in sample.sample())
        )

    def text(self, tokens: Tensor, unknown: str) -> str:
        line = self.dictionary.string(
            tokens.cpu(), self.subwords, unk_string=unknown, extra_symbols_to_ignore=[PAD]
        )
        return line if self.detokenizer is None else self.detokenizer.decode(line)


def _subword_scheme(symbols: Sequence[str]) -> str | None:
    marked = {
        "sentencepiece": sum(symbol.startswith("▁") for symbol in symbols),
        "subword_nmt": sum(symbol.endswith("@@") for symbol in symbols),
    }
    scheme = max(marked, key=marked.__getitem__)
    return scheme if marked[scheme] else None


def _json_flag(cfg: MirrorTaskConfig, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(getattr(cfg, name) or "{}"))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{flag_name(name)} must be a JSON object: {error}") from None
