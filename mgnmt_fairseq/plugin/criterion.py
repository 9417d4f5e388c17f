"""The criterion `mirror_elbo`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Optional

import torch
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.tasks import FairseqTask
from omegaconf import II
from torch import Tensor

from mgnmt_fairseq.flags import flag, or_default, refuse_given, refuse_if_set, require_range
from mgnmt_fairseq.networks.dropout import scaled_dropout
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.tokens import PAD, count_sentences
from mgnmt_fairseq.plugin.launch import is_on_cpu
from mgnmt_fairseq.plugin.model import MirrorModel
from mgnmt_fairseq.plugin.monitoring import latent_statistics, log_metrics
from mgnmt_fairseq.store.checkpoints import CRITERION
from mgnmt_fairseq.training.dual import RoundTrips
from mgnmt_fairseq.training.elbo import Elbo, Example, KlPenalty, Loss, annealed_weight, joint_terms

LATENT_FLAGS = ("kl_anneal_updates", "free_bits", "elbo_share")

_KL_ANNEAL_UPDATES = 1000
_FREE_BITS = 3.0
_WORD_DROPOUT = 0.1
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass
class MirrorElboConfig(FairseqDataclass):
    kl_anneal_updates: Optional[int] = flag(None, "updates over which the KL weight rises to 1")
    free_bits: Optional[float] = flag(None, "nats of KL a sentence that cost nothing")
    word_dropout: Optional[float] = flag(None, "share of input words replaced by <unk>")
    translators_only: bool = flag(False, "train at z = 0, and without the language models")
    elbo_share: Optional[float] = flag(None, "share of updates that train z and the LMs too")
    label_smoothing: float = flag(0.0, "probability mass given to the other tokens")
    softmax_samples: int = flag(0, "on a CPU, estimate the softmax's gradient from this many draws")
    sentence_avg: bool = II("optimization.sentence_avg")


@dataclass(frozen=True)
class Batch:
    """What the criterion scores. Any translations in it have been made already."""

    examples: Sequence[Example | RoundTrips]
    dropout_scale: float = 1.0


@register_criterion(CRITERION, dataclass=MirrorElboConfig)
class MirrorElbo(FairseqCriterion):
    """Eq. 2 of Zheng et al. 2020 on parallel batches, and Eq. 4-6 on monolingual ones.

    Validation reports the bound itself: at KL weight 1, without free bits.
    """

    def __init__(self, cfg: MirrorElboConfig, task: FairseqTask) -> None:
        super().__init__(task)
        require_range(cfg, ("kl_anneal_updates", "free_bits", "softmax_samples"), 0)
        require_range(cfg, ("word_dropout", "label_smoothing"), 0, 1)
        self.elbo_share = or_default(cfg.elbo_share, 1.0)
        if not 0 < self.elbo_share <= 1:
            raise ValueError(f"--elbo-share must be above 0 and at most 1, not {self.elbo_share}")
        has_latent = task.network.posterior is not None
        if not has_latent:
            refuse_given(cfg, LATENT_FLAGS, "the model has no latent")
        if cfg.translators_only:
            refuse_given(cfg, LATENT_FLAGS, "--translators-only leaves z out")
        if not task.network.translators:
            refuse_if_set(cfg, ["translators_only"], "the model has no translator")
            refuse_given(cfg, ["elbo_share"], "the model has no translator")
        if not is_on_cpu(task.run.common) and not task.run.common_eval.path:
            refuse_if_set(cfg, ["softmax_samples"], "it is for training on a CPU")
        self.translators_only = cfg.translators_only
        self.softmax_samples = cfg.softmax_samples
        self.anneal_updates = or_default(cfg.kl_anneal_updates, _KL_ANNEAL_UPDATES)
        self.free_bits = or_default(cfg.free_bits, _FREE_BITS)
        self.word_dropout = or_default(cfg.word_dropout, _WORD_DROPOUT if has_latent else 0.0)
        self.label_smoothing = cfg.label_smoothing
        self.sentence_avg = cfg.sentence_avg

    def forward(self, model: MirrorModel, batch: Batch) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        network, examples = model.network, batch.examples
        penalty = KlPenalty()
        if network.training:
            weight = annealed_weight(model.version.updates, self.anneal_updates)
            penalty = KlPenalty(weight, self.free_bits)
        elbo = Elbo(
            penalty,
            self.word_dropout,
            self.label_smoothing,
            self.translators_only or (network.training and self._skips_z(model.version.updates)),
            self.softmax_samples,
        )
        with scaled_dropout(network, batch.dropout_scale):
            losses = model(lambda network: [example.loss(network, elbo) for example in examples])
        total = torch.stack([loss.total for loss in losses]).sum()

        log = _likelihood_statistics(network, [each.sentences for each in examples], losses)
        log["loss"] = total.detach().clone()
        log["sample_size"] = log["nsentences" if self.sentence_avg else "ntokens"]
        if network.gates:
            log["gates"] = torch.stack([loss.gates for loss in losses]).sum(0)
        if posteriors := [loss.posterior for loss in losses if loss.posterior is not None]:
            log |= latent_statistics(posteriors)
            log["kl_weight"] = penalty.weight * log["nsentences"]
        # A copy, since fairseq may zero it in place.
        return total, log["sample_size"].clone(), log

    def _skips_z(self, update: Tensor) -> bool:
        """Steps of the golden ratio spread the share evenly, and never fall in step with the
        alternation of parallel and monolingual updates.
        """
        return self.elbo_share < 1 and int(update) * _GOLDEN_RATIO % 1 >= self.elbo_share

    @classmethod
    def reduce_metrics(cls, logging_outputs: Sequence[Mapping[str, Any]]) -> None:
        log_metrics(logging_outputs)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def _likelihood_statistics(
    network: MirrorNetwork, batches: Sequence[Mapping[str, Tensor]], losses: Sequence[Loss]
) -> dict[str, Tensor]:
    """`ntokens` counts each real token that is predicted once, in every kind of batch."""
    of_terms = [
        f"{kind}:{term.name}" for term in joint_terms(network) for kind in ("term", "tokens")
    ]
    names = ["nsentences", "ntokens", "nll_loss", "nll_tokens", *of_terms]
    log = dict.fromkeys(names, torch.zeros_like(losses[0].total))

    def add(name: str, value: Tensor) -> None:
        log[name] = log[name] + value

    for sentences, loss in zip(batches, losses, strict=True):
        tokens = {term.language: sentences[term.language].ne(PAD).sum() for term in loss.nll}
        add("nsentences", count_sentences(next(iter(sentences.values()))))
        for count in tokens.values():
            add("ntokens", count)
        for term, nll in loss.nll.items():
            add(f"term:{term.name}", nll)
            add(f"tokens:{term.name}", tokens[term.language])
            if term.given is not None or not network.translators:
                add("nll_loss", nll)
                add("nll_tokens", tokens[term.language])
    return log
