"""--eval-bleu: sacreBLEU on detokenised text, in every direction."""

import json
import logging
from argparse import Namespace
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from fairseq.data import encoders
from fairseq.logging import metrics
from sacrebleu import BLEU
from torch import Tensor

from mgnmt_fairseq.decoding.em import EmDecoder
from mgnmt_fairseq.networks.keyed import Direction
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.tokens import PAD
from mgnmt_fairseq.plugin.decoders import build_decoder
from mgnmt_fairseq.plugin.flags import refuse_if_set, spelled
from mgnmt_fairseq.plugin.generation_options import GENERATE_ONLY, generation_options
from mgnmt_fairseq.plugin.vocabulary import Vocabulary
from mgnmt_fairseq.text.scoring import bleu_for

logger = logging.getLogger(__name__)

_PREFIX = "_bleu_"  # fairseq prints no meter that starts with an underscore


class BleuValidator:
    def __init__(self, cfg: Any, network: MirrorNetwork, vocabularies: Mapping[str, Vocabulary]):
        if not network.translators:
            raise ValueError("--eval-bleu cannot be honoured: the model has no translator")
        options = generation_options(cfg, _json_flag(cfg, "eval_bleu_args"))
        refuse_if_set(options, [*GENERATE_ONLY, "print_gates"], "use fairseq-generate for that")
        self.decoders: dict[Direction, EmDecoder] = {
            direction: build_decoder([network], direction, options, seed=1)
            for direction in network.translators
        }
        self.languages = {
            language: _Language(cfg, language, vocabularies[language])
            for _, language in self.decoders
        }
        self.print_samples = cfg.eval_bleu_print_samples

    def statistics(self, sentences: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Counts that can be summed over batches and ranks."""
        counts = {}
        for direction, decoder in self.decoders.items():
            if not sentences.keys() >= set(direction):
                continue
            target = self.languages[direction.target]
            translations = decoder(sentences[direction.source])
            outputs = [target.text(each.candidates[0].tokens, "<unk>") for each in translations]
            # Spelled differently, so that two unknown words do not count as a match.
            references = [target.text(row, "<<unknown>>") for row in sentences[direction.target]]
            if self.print_samples:
                logger.info(f"{direction}: {outputs[0]} | reference: {references[0]}")
            score = target.bleu.corpus_score(outputs, [references])
            counts[f"{_PREFIX}{direction}"] = torch.tensor(
                [score.sys_len, score.ref_len, *score.counts, *score.totals], dtype=torch.float64
            )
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
    def __init__(self, cfg: Any, name: str, vocabulary: Vocabulary) -> None:
        self.dictionary = vocabulary.dictionary
        self.subwords = cfg.eval_bleu_remove_bpe or _subword_scheme(self.dictionary.symbols)
        self.bleu = bleu_for(name)
        self.detokenizer = None
        if cfg.eval_bleu_detok:
            flags = {"target_lang": name, **_json_flag(cfg, "eval_bleu_detok_args")}
            self.detokenizer = encoders.build_tokenizer(
                Namespace(tokenizer=cfg.eval_bleu_detok, **flags)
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


def _json_flag(cfg: Any, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(getattr(cfg, name) or "{}"))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{spelled(name)} must be a JSON object: {error}") from None
