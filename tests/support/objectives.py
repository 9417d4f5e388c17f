"""The objectives written out one sentence at a time, as the papers have them."""

import torch
from torch.distributions import Normal, kl_divergence

from mgnmt_fairseq.networks.dropout import Dropout
from tests.support import tiny


def training_without_dropout(network):
    for module in network.train().modules():
        if isinstance(module, Dropout):
            module.rate = 0
    return network


def has_gradient(module):
    """Embeddings aside, which a language's networks share."""
    own = [p for name, p in module.named_parameters() if "embedding" not in name]
    return any(p.grad is not None and p.grad.any() for p in own)


def expected_loss(network, batch, terms, weight, seed=0, kl_weight=1.0, smoothing=0.0):
    """`terms` are pairs (predicted language, given language or None)."""
    count = len(next(iter(batch.values())))
    torch.manual_seed(seed)
    noise = torch.randn(count, network.posterior.latent_dim) if network.posterior else None
    total = 0
    for row in range(count):
        sentence = {language: tiny.unpadded(tokens)[row] for language, tokens in batch.items()}
        z = None
        if network.posterior:
            mean, log_variance = network.posterior(sentence)
            q = Normal(mean, log_variance.exp().sqrt())
            z = q.loc + q.scale * noise[row]
            total += kl_weight * kl_divergence(q, Normal(0, 1)).sum()
        for language, given in terms:
            target, predictor = sentence[language], network.predictor(language, given)
            log_probs = tiny.naive_log_probs(predictor, target, sentence.get(given), z)
            labels = torch.full_like(log_probs, smoothing / (log_probs.size(1) - 1))
            total -= weight * (labels.scatter(1, target.T, 1 - smoothing) * log_probs).sum()
    return total
