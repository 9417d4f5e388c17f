"""What the criterion logs. Every batch reports every key, as summing over ranks requires."""

import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from fairseq import utils
from fairseq.logging import metrics
from torch import Tensor

from mgnmt_fairseq.networks.posterior import Gaussian
from mgnmt_fairseq.plugin.patches import observe_log_lines
from mgnmt_fairseq.store.progress import Event, append_event

_ACTIVE_VARIANCE = 0.01  # of a unit's posterior mean over sentences (Burda et al. 2016)
_BITS_PER_NAT = 1 / math.log(2)


def latent_statistics(posteriors: Sequence[Gaussian]) -> dict[str, Tensor]:
    means = torch.cat([q.mean.detach() for q in posteriors])
    return {
        "kl": torch.cat([q.kl_from_prior().detach() for q in posteriors]).sum(),
        "latent_moments": torch.stack([means.sum(0), means.square().sum(0)]),
    }


def log_metrics(logging_outputs: Sequence[Mapping[str, Any]]) -> None:
    """Likelihoods in bits a token, as fairseq has them; the KL in nats a sentence."""
    sums: dict[str, Any] = {
        key: sum(output[key] for output in logging_outputs) for key in logging_outputs[0]
    }

    def log_bits(name: str, nats: Any, count: Any) -> None:
        if count > 0:
            metrics.log_scalar(name, float(nats / count) * _BITS_PER_NAT, float(count), round=3)

    log_bits("loss", sums["loss"], sums["sample_size"])
    log_bits("nll_loss", sums["nll_loss"], sums["nll_tokens"])
    if sums["nll_tokens"] > 0:
        metrics.log_derived("ppl", lambda meters: utils.get_perplexity(meters["nll_loss"].avg))
    if sums.get("bad_batches"):
        metrics.log_scalar_sum("bad_batches", float(sums["bad_batches"]), round=0)
    for key in sums:
        if key.startswith("term:"):
            name = key.removeprefix("term:")
            log_bits(f"nll_{name}", sums[key], sums[f"tokens:{name}"])

    if "gates" in sums and (tokens := float(sums["nll_tokens"])) > 0:
        for name, total in zip(("gate_translator", "gate_lm"), sums["gates"], strict=True):
            metrics.log_scalar(name, float(total) / tokens, tokens, round=3)

    sentences = float(sums["nsentences"])
    if "kl" in sums and sentences > 0:
        metrics.log_scalar("kl", float(sums["kl"]) / sentences, sentences, round=3)
        metrics.log_scalar("kl_weight", float(sums["kl_weight"]) / sentences, sentences, round=3)
        metrics.log_scalar("_latent_moments", sums["latent_moments"].cpu() / sentences, sentences)
        metrics.log_derived("active_units", _active_units)


def _active_units(meters: Mapping[str, Any]) -> int:
    mean, mean_square = meters["_latent_moments"].avg
    return int((mean_square - mean.square() > _ACTIVE_VARIANCE).sum())


def report_progress(path: Path) -> None:
    """--progress-file: from now on, append the logged figures and our warnings to `path`."""

    def append_figures(tag: str, figures: Mapping[str, Any]) -> None:
        if tag != "train":  # the summary of an epoch
            values = {key: float(value) for key, value in figures.items() if value is not None}
            append_event(path, Event("train" if tag == "train_inner" else "valid", values))

    class AppendWarnings(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            append_event(path, Event("warning", message=record.getMessage()))

    path.parent.mkdir(parents=True, exist_ok=True)
    observe_log_lines(append_figures)
    logging.getLogger("mgnmt_fairseq").addHandler(AppendWarnings(logging.WARNING))
