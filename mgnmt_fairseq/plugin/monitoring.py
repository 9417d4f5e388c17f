"""What a run logs, and its watch for batches that are not finite and for a collapsed posterior.

Every batch reports every key of the log, because the sum over ranks needs that.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from fairseq import utils
from fairseq.logging import metrics
from torch import Tensor, nn

from mgnmt_fairseq.networks.posterior import Gaussian
from mgnmt_fairseq.plugin.patches import observe_log_lines
from mgnmt_fairseq.store.progress import Event, append_event

logger = logging.getLogger(__name__)

_ACTIVE_VARIANCE = 0.01  # of a unit's posterior mean over sentences (Burda et al. 2016)
_BITS_PER_NAT = 1 / math.log(2)

_MOST_BAD_IN_A_ROW = 50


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


def _active_units(meters: Mapping[str, Any]) -> int | None:
    """It is None if --elbo-share has left z out of every update since the last log line."""
    if (moments := meters["_latent_moments"].avg) is None:
        return None
    mean, mean_square = moments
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


def drop_bad_gradients(model: nn.Module, loss: Tensor, log: dict[str, Tensor]) -> dict[str, Tensor]:
    """Zero this update's gradients if they are not finite, and return the log to keep.

    It acts between the backward pass and the sum over ranks, so that no rank waits for another.
    """
    gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
    norm = nn.utils.get_total_norm(gradients)
    is_bad = ~(loss.detach() + norm).isfinite()
    if is_bad:
        for gradient in () if norm.isfinite() else gradients:  # ranks that have summed will agree
            gradient.zero_()
        log = {name: torch.zeros_like(value) for name, value in log.items()}
    return {**log, "bad_batches": is_bad.long()}


class TrainingMonitor:
    def __init__(self) -> None:
        self.bad_in_a_row = 0
        self.collapse = CollapseAlarm()

    def observe(self, log: Mapping[str, Tensor]) -> None:
        """Take note of one training batch."""
        if not log.get("bad_batches"):
            self.bad_in_a_row = 0
            if "kl" in log:
                self.collapse.observe(float(log["kl"] / log["nsentences"]))
            return
        self.bad_in_a_row += 1
        if self.bad_in_a_row >= _MOST_BAD_IN_A_ROW:
            raise RuntimeError(
                f"training has diverged: {self.bad_in_a_row} batches in a row had no finite loss "
                "or gradient. Resume from an earlier checkpoint with a lower --lr"
            )
        logger.warning("skipping a batch whose loss or gradient is not finite")


class CollapseAlarm:
    """Warns, once for each collapse, when z has carried next to nothing for a while."""

    WINDOW = 50  # batches
    THRESHOLD = 0.1  # nats a sentence

    def __init__(self) -> None:
        self.recent: list[float] = []
        self.collapsed = False
        self.grace = self.WINDOW  # a new posterior begins at the prior

    def observe(self, kl: float) -> None:
        if self.grace:
            self.grace -= 1
            return
        self.recent.append(kl)
        if len(self.recent) < self.WINDOW:
            return
        mean = fmean(self.recent)
        self.recent.clear()
        if mean < self.THRESHOLD and not self.collapsed:
            logger.warning(
                f"the posterior has collapsed: KL is {mean:.3f} nats a sentence, so z is unused. "
                "Raise --free-bits, --kl-anneal-updates or --word-dropout"
            )
        self.collapsed = mean < self.THRESHOLD
