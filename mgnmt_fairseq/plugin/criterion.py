"""The criterion `mirror_elbo`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Optional

import torch
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from omegaconf import II
from torch import Tensor

from mgnmt_fairseq.flags import flag, or_default, refuse_given, refuse_if_set, require_range
from mgnmt_fairseq.networks.dropout import scaled_dropout
from mgnmt_fairseq.networks.mirror import MirrorNetwork
from mgnmt_fairseq.networks.tokens import lengths
from mgnmt_fairseq.plugin.training_log import CollapseAlarm, latent_statistics, log_metrics
from mgnmt_fairseq.training.elbo import Elbo, KlPenalty, Loss, annealed_weight
from mgnmt_fairseq.training.terms import joint_terms

KL_FLAGS = ("kl_anneal_updates", "free_bits")

_KL_ANNEAL_UPDATES = 1000
_FREE_BITS = 3.0
_WORD_DROPOUT = 0.1


@dataclass
class MirrorElboConfig(FairseqDataclass):
    kl_anneal_updates: Optional[int] = flag(None, "updates over which the KL weight rises to 1")
    free_bits: Optional[float] = flag(None, "nats of KL a sentence that cost nothing")
    word_dropout: Optional[float] = flag(None, "share of input words replaced by <unk>")
    translators_only: bool = flag(False, "train at z = 0, and without the language models")
    label_smoothing: float = flag(0.0, "probability mass given to the other tokens")
    sentence_avg: bool = II("optimization.sentence_avg")


@register_criterion("mirror_elbo", dataclass=MirrorElboConfig)
class MirrorElbo(FairseqCriterion):
    """Eq. 2 of Zheng et al. 2020 on parallel batches, and Eq. 4-6 on monolingual ones.

    Validation reports the bound itself: at KL weight 1, without free bits.
    """

    def __init__(self, cfg: Any, task: Any) -> None:
        super().__init__(task)
        require_range(cfg, KL_FLAGS, 0)
        require_range(cfg, ("word_dropout", "label_smoothing"), 0, 1)
        has_latent = task.network.posterior is not None
        if not has_latent:
            refuse_given(cfg, KL_FLAGS, "the model has no latent")
        if cfg.translators_only:
            refuse_given(cfg, KL_FLAGS, "--translators-only leaves z out")
        if not task.network.translators:
            refuse_if_set(cfg, ["translators_only"], "the model has no translator")
        self.translators_only = cfg.translators_only
        self.mono_dropout_scale = or_default(task.cfg.mono_dropout_scale, 1)
        self.anneal_updates = or_default(cfg.kl_anneal_updates, _KL_ANNEAL_UPDATES)
        self.free_bits = or_default(cfg.free_bits, _FREE_BITS)
        self.word_dropout = or_default(cfg.word_dropout, _WORD_DROPOUT if has_latent else 0.0)
        self.label_smoothing = cfg.label_smoothing
        self.sentence_avg = cfg.sentence_avg
        self.alarm = CollapseAlarm()

    def forward(self, model: Any, sample: dict[str, Any]) -> tuple[Tensor, Any, dict[str, Any]]:
        network, parts = model.network, sample["parts"]
        penalty = KlPenalty()
        if network.training:
            weight = annealed_weight(int(model.version.updates), self.anneal_updates)
            penalty = KlPenalty(weight, self.free_bits)
        elbo = Elbo(penalty, self.word_dropout, self.label_smoothing, self.translators_only)

        is_monolingual = network.training and len(parts[0]) == 1
        with scaled_dropout(network, self.mono_dropout_scale if is_monolingual else 1):
            losses = self._losses(model, sample, elbo, is_monolingual)
        total = torch.stack([loss.total for loss in losses]).sum()

        log = _likelihood_statistics(network, parts, losses)
        log["loss"] = total.detach().clone()
        log["sample_size"] = log["nsentences" if self.sentence_avg else "ntokens"]
        if network.gates:
            log["gates"] = sum(loss.gates for loss in losses)
        if posteriors := [loss.posterior for loss in losses if loss.posterior is not None]:
            log |= latent_statistics(posteriors, penalty.weight)
            if network.training:
                self.alarm.observe(log["kl"] / log["nsentences"])
        return total, log["sample_size"], log

    def _losses(
        self, model: Any, sample: Mapping[str, Any], elbo: Elbo, is_monolingual: bool
    ) -> list[Loss]:
        dual, teacher = self.task.dual_learning, self.task.teacher
        if dual is not None and is_monolingual:
            return model(lambda net: [dual.loss(net, real, elbo) for real in sample["parts"]])
        teacher.notice(sample.get("begun_pass"))
        if is_monolingual:
            teacher.read_ahead(sample, self.task.training_data)
        lessons = [teacher.lesson(real) for real in sample["parts"]]
        return model(lambda net: [elbo(net, *lesson) for lesson in lessons])

    @classmethod
    def reduce_metrics(cls, logging_outputs: Sequence[Mapping[str, Any]]) -> None:
        log_metrics(logging_outputs)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def _likelihood_statistics(
    network: MirrorNetwork, parts: Sequence[Mapping[str, Tensor]], losses: Sequence[Loss]
) -> dict[str, Any]:
    """`ntokens` counts each real token that is predicted once, in every kind of batch."""
    zero = torch.zeros_like(losses[0].total)
    log: dict[str, Any] = {"nsentences": 0, "ntokens": 0, "nll_loss": zero, "nll_tokens": 0}
    for term in joint_terms(network):
        log |= {f"term:{term.name}": zero, f"tokens:{term.name}": 0}
    for real, loss in zip(parts, losses, strict=True):
        tokens = {term.language: int(lengths(real[term.language]).sum()) for term in loss.nll}
        log["nsentences"] += len(next(iter(real.values())))
        log["ntokens"] += sum(tokens.values())
        for term, nll in loss.nll.items():
            log[f"term:{term.name}"] = log[f"term:{term.name}"] + nll
            log[f"tokens:{term.name}"] += tokens[term.language]
            if term.given is not None or not network.translators:
                log["nll_loss"] = log["nll_loss"] + nll
                log["nll_tokens"] += tokens[term.language]
    return log
